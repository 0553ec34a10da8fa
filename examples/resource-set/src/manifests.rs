//! Reading manifests. A message says where a fault is and never quotes it, since the source may be a Secret.

use crate::{Source, SourceKind};
use evenkeel::{Error, Kind, kube::core::DynamicObject};
use k8s_openapi::api::{
    core::v1::{ConfigMap, LimitRange, ResourceQuota, Secret, ServiceAccount},
    networking::v1::NetworkPolicy,
};
use std::collections::BTreeMap;

/// The kinds that a manifest may have. They give the operator its caches and its permissions.
pub fn kinds() -> [Kind; 6] {
    [
        Kind::of::<ConfigMap>(),
        Kind::of::<LimitRange>(),
        Kind::of::<NetworkPolicy>(),
        Kind::of::<ResourceQuota>(),
        Kind::of::<Secret>(),
        Kind::of::<ServiceAccount>(),
    ]
}

/// By kind and name.
#[derive(Default)]
pub struct Manifests(BTreeMap<(String, String), Manifest>);

pub struct Manifest {
    pub kind: Kind,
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
        let types = object.types.clone().unwrap_or_default();
        let kind =
            kinds().into_iter().find(|kind| kind.api_version() == types.api_version && kind.name() == types.kind);
        let allowed = || kinds().map(|kind| format!("{kind:?}")).join(", ");
        let kind = kind.ok_or_else(|| format!("{origin} must be one of {}", allowed()))?;
        let name = object.metadata.name.clone().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| format!("{origin} has no name"))?;
        let manifest = Manifest { kind, object, origin: origin.clone(), is_secret: from == SourceKind::Secret };
        match self.0.insert((types.kind, name), manifest) {
            Some(earlier) => Err(format!("{origin} names the same object as {}", earlier.origin)),
            None => Ok(()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Manifest> {
        self.0.values()
    }
}

impl Manifest {
    pub fn placed_in(&self, namespace: &str) -> DynamicObject {
        self.object.clone().within(namespace)
    }

    pub fn explain(&self, error: &Error, namespace: &str) -> String {
        let cause = if self.is_secret { format!("{:?}", error.kind()) } else { error.to_string() };
        format!("{} was refused in {namespace}: {cause}", self.origin)
    }
}
