//! Asking the server about kinds: their names, whether they exist, and their schemas.

use super::server::Fetch;
use crate::{
    env,
    model::{
        Error, ErrorKind, HashMap, Key, Kind, Result, Shape,
        key::check_segment,
        kind::split_api_version,
        upstream::{
            CustomResourceDefinition,
            meta::{APIGroupList, APIResourceList},
        },
    },
    wire::{
        request::Request,
        transport::{Repeat, Transport},
    },
};
use evenkeel_core::{
    object::malformed,
    reflector::{Definition, Discovery, Served},
    write::schema_of,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// How long a schema is believed, and how long its lack.
const SCHEMA_LIFE: Duration = Duration::from_secs(60);
const LACK_LIFE: Duration = Duration::from_secs(1);
/// A thousand groups take about 300 KiB. Decoded, a document can take a hundred times its size.
const LARGEST_DOCUMENT: usize = 2 << 20;

async fn document<T: DeserializeOwned>(transport: &Transport, request: Request) -> Result<T> {
    let body = transport.read(&request).await?;
    if body.len() > LARGEST_DOCUMENT {
        let fault = format!("a discovery document is over the limit of {} MiB", LARGEST_DOCUMENT >> 20);
        return Err(malformed(fault).during(&request));
    }
    serde_json::from_slice(&body).map_err(|error| malformed(error).during(&request))
}

pub(crate) async fn discover(transport: &Transport, api_version: &str, kind: &str) -> Result<Kind> {
    let (group, version) = split_api_version(api_version);
    check_segment("API version", version)?;
    if api_version.contains('/') {
        check_segment("API group", group)?;
    }
    let list: APIResourceList = match document(transport, Request::discovery(group, version)).await {
        Err(error) if error.is(ErrorKind::UnknownKind) => {
            return Err(error.during(format_args!("there is no kind {kind:?} in {api_version}, which may be misspelt")));
        }
        list => list?,
    };
    let found = list.resources.iter().find(|resource| resource.kind == kind && !resource.name.contains('/'));
    found.map(|resource| Kind::new(api_version, kind, &resource.name, resource.namespaced)).ok_or_else(|| {
        let message = format!("{api_version} has no kind {kind:?}; check the spelling, or install its CRD");
        Error::new(ErrorKind::UnknownKind, message)
    })
}

pub(crate) async fn served(transport: &Transport, kind: &Kind) -> Served {
    let (crds, name) =
        (Kind::of::<CustomResourceDefinition>(), Key::from(format!("{}.{}", kind.plural(), kind.group())));
    let fetch = Fetch { shape: Shape::Metadata, repeat: Repeat::Never, ..Fetch::latest(&crds, &name) };
    let definition = match fetch.from(transport).await {
        Ok(Some(_)) => Definition::Exists,
        Ok(None) => Definition::Missing,
        Err(_) => Definition::Unknown,
    };
    let discovery = match at_any_version(transport, kind).await {
        Ok(Some(_)) => Discovery::Has,
        Ok(None) => Discovery::Lacks,
        Err(_) => Discovery::Unclear,
    };
    Served { definition, discovery }
}

/// It starts from the list of groups, because a 404 for one group could come from anybody.
pub(crate) async fn at_any_version(transport: &Transport, kind: &Kind) -> Result<Option<Kind>> {
    let mut versions = vec!["v1".to_owned()];
    if !kind.group().is_empty() {
        let APIGroupList { groups } = document(transport, Request::groups()).await?;
        if groups.is_empty() {
            return Err(malformed("it is no discovery document"));
        }
        let listed = groups.into_iter().filter(|group| group.name == kind.group()).flat_map(|group| group.versions);
        versions = listed.map(|listed| listed.version).collect();
    }
    for version in versions {
        let list: APIResourceList = document(transport, Request::discovery(kind.group(), &version)).await?;
        // Any JSON object decodes as a list that is empty.
        if list.group_version.is_empty() {
            return Err(malformed("it is no discovery document"));
        }
        if list.resources.iter().any(|resource| resource.name == kind.plural()) {
            return Ok(Some(Kind::new(&list.group_version, kind.name(), kind.plural(), kind.is_namespaced())));
        }
    }
    Ok(None)
}

/// The schemas of the custom resources that have been written with a null in them.
#[derive(Default)]
pub(crate) struct Schemas(Mutex<HashMap<Kind, Known>>);

struct Known {
    schema: Option<Arc<Value>>,
    until: Instant,
}

impl Schemas {
    /// `None` if the server has not published it, or will not show it.
    pub async fn of(&self, transport: &Transport, kind: &Kind) -> Option<Arc<Value>> {
        if let Some(known) = self.0.lock().get(kind).filter(|known| env::now() < known.until) {
            return known.schema.clone();
        }
        let reply = transport.call(&Request::open_api(kind), Repeat::Never, None).await.result;
        let is_refused = reply.as_ref().is_err_and(|error| error.is(ErrorKind::Forbidden));
        let document = reply.ok().and_then(|reply| serde_json::from_slice(&reply.body).ok());
        let schema = document.and_then(|document| schema_of(&document, kind)).map(Arc::new);
        let until = env::now() + if schema.is_some() || is_refused { SCHEMA_LIFE } else { LACK_LIFE };
        self.0.lock().insert(kind.clone(), Known { schema: schema.clone(), until });
        schema
    }
}
