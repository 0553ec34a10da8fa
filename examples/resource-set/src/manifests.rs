//! Reading manifests. A message says where a fault is and never quotes it, since the source may be a Secret.

use crate::{Source, SourceKind};
use evenkeel::{
    Error,
    kube::core::{DynamicObject, TypeMeta},
};
use std::collections::BTreeMap;

/// By group, kind and name.
#[derive(Default)]
pub struct Manifests(BTreeMap<(String, String, String), Manifest>);

pub struct Manifest {
    pub types: TypeMeta,
    object: DynamicObject,
    origin: String,
    is_secret: bool,
}

impl Manifests {
    pub fn add(&mut self, source: &Source, files: &[(String, Vec<u8>)]) -> Result<(), String> {
        for (file, bytes) in files {
            let text = str::from_utf8(bytes).map_err(|_| format!("{file} of {source} is not UTF-8"))?;
            let objects = serde_saphyr::from_multiple::<DynamicObject>(text).map_err(|error| {
                let line = error.location().map(|at| format!(", at line {}", at.line())).unwrap_or_default();
                format!("{file} of {source} is not a list of Kubernetes objects{line}")
            })?;
            for (object, number) in objects.into_iter().zip(1..) {
                self.insert(object, format!("document {number} in {file} of {source}"), source.kind)?;
            }
        }
        Ok(())
    }

    fn insert(&mut self, object: DynamicObject, origin: String, from: SourceKind) -> Result<(), String> {
        let types = object.types.clone().filter(|types| !types.api_version.is_empty() && !types.kind.is_empty());
        let types = types.ok_or_else(|| format!("{origin} needs an apiVersion and a kind"))?;
        let group = types.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let name = object.metadata.name.clone().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| format!("{origin} has no name"))?;
        let key = (group.into(), types.kind.clone(), name);
        let manifest = Manifest { types, object, origin: origin.clone(), is_secret: from == SourceKind::Secret };
        match self.0.insert(key, manifest) {
            Some(earlier) => Err(format!("{origin} names the same object as {}", earlier.origin)),
            None => Ok(()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Manifest> {
        self.0.values()
    }
}

impl Manifest {
    pub fn placed_in(&self, namespace: Option<&str>) -> DynamicObject {
        let mut object = self.object.clone();
        object.metadata.namespace = namespace.map(Into::into);
        object
    }

    pub fn explain(&self, error: &Error, place: &str) -> String {
        let cause = if self.is_secret { format!("{:?}", error.kind()) } else { error.to_string() };
        format!("{} was refused in {place}: {cause}", self.origin)
    }
}
