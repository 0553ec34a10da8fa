//! Reads from the server, past every cache.

use crate::{
    model::{CacheSpec, ErrorKind, Freshness, Key, Kind, Result, Shape, backoff::Retries},
    wire::{
        pages,
        request::Request,
        transport::{Repeat, Transport},
    },
};
use evenkeel_core::{
    object::{Record, malformed},
    reflector::Listed,
};
use std::sync::Arc;

/// One object, and how it is to be read.
pub(crate) struct Fetch<'a> {
    pub kind: &'a Kind,
    pub key: &'a Key,
    pub freshness: &'a Freshness,
    pub shape: Shape,
    pub repeat: Repeat,
}

impl<'a> Fetch<'a> {
    /// The whole object, as it is now.
    pub fn latest(kind: &'a Kind, key: &'a Key) -> Self {
        Self { kind, key, freshness: &Freshness::Latest, shape: Shape::Whole, repeat: Repeat::EvenIfItMayHaveLanded }
    }

    pub async fn from(self, transport: &Transport) -> Result<Option<Arc<Record>>> {
        let Self { kind, key, freshness, shape, repeat } = self;
        // A create may have no name, and without one the URL is that of the whole collection.
        key.check()?;
        let request = Request::object("get", kind, key).get_freshness(freshness).accepting_json(shape);
        let reply = match transport.call(&request, repeat, None).await.result {
            Err(error) if error.is(ErrorKind::NotFound) => return Ok(None),
            reply => reply?,
        };
        match Record::from_json(reply.body, kind) {
            Ok(record) if record.key.name().is_empty() => Err(malformed("it is not an object").during(request)),
            record => record.map(Some).map_err(|error| error.during(request)),
        }
    }
}

/// Lists what a feed of this spec would hold. A list that fails half way starts again.
pub(crate) async fn list(transport: &Transport, spec: &CacheSpec, freshness: &Freshness) -> Result<Listed> {
    let request = Request::selected("list", spec).accepting_json(Shape::of_list(spec.metadata_only));
    let mut retries = Retries::new(transport.timeout);
    loop {
        let mut records = Vec::new();
        let collect = |item: &[u8], _| Record::from_json(item.to_vec(), &spec.kind).map(|record| records.push(record));
        match pages::list(transport, &request, freshness, collect).await {
            Ok(version) => {
                records.retain(|record| !record.is_surplus_to(spec));
                return Ok(Listed { records, version });
            }
            Err(error) if transport.wait_to_retry(&mut retries, &request, &error).await => {}
            Err(error) => return Err(error),
        }
    }
}

/// Lists one name under a spec's selectors, which gives a presence or an absence with a version.
pub(crate) async fn list_name(
    transport: &Transport,
    spec: &CacheSpec,
    key: &Key,
    freshness: &Freshness,
) -> Result<Listed> {
    let mut listed = list(transport, &spec.of_one(key), freshness).await?;
    listed.records.retain(|record| record.key == *key);
    Ok(listed)
}
