//! Between the version in which an object is stored, and the one that a request names.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Result;
use crate::simulated::model::failure::Failure;
use crate::simulated::model::json::Json;
use crate::simulated::model::names;
use crate::simulated::model::shared::Shared;
use crate::simulated::model::webhook::Replies;
use crate::simulated::ownership::Versions;
use crate::simulated::schema::{Path, Schema, conform, validate};
use crate::simulated::state::kind::Kind;
use crate::simulated::state::store::revision_of;

const TIMEOUT: Duration = Duration::from_secs(30);
/// The fields of an Event that have another name in `events.k8s.io`.
const EVENT_FIELDS: [[&str; 2]; 7] = [
    ["message", "note"],
    ["involvedObject", "regarding"],
    ["reportingComponent", "reportingController"],
    ["source", "deprecatedSource"],
    ["firstTimestamp", "deprecatedFirstTimestamp"],
    ["lastTimestamp", "deprecatedLastTimestamp"],
    ["count", "deprecatedCount"],
];

/// A stored object, as a reader of `kind` sees it.
pub fn view(kind: &Kind, stored: &Shared, replies: &Replies) -> Result<Shared> {
    let mut objects = [stored.clone()];
    view_all(kind, &mut objects, replies)?;
    let [object] = objects;
    Ok(object)
}

/// Copies only the objects that must change, and converts them in one call.
pub fn view_all(kind: &Kind, objects: &mut [Shared], replies: &Replies) -> Result<()> {
    let is_outdated = |object: &Value| kind.custom.is_some() && revision_of(object) <= kind.since();
    let changing = objects.iter_mut().filter(|object| object["apiVersion"] != kind.api_version || is_outdated(object));
    let mut changing: Vec<_> = changing.map(Shared::make_mut).collect();
    // What was stored under an earlier schema is pruned and defaulted each time that it is read.
    for object in changing.iter_mut().filter(|object| is_outdated(object)) {
        if let Some(schema) = schema_of(kind, object) {
            prune(schema, object);
            conform::default(schema, object);
        }
    }
    convert(kind, changing, &kind.api_version, replies)
}

/// What is stored for `object`, as it will be read back.
pub fn for_storage(kind: &Kind, object: Value, replies: &Replies) -> Result<Value> {
    let storage = kind.definition().map_or(&kind.api_version, |definition| &definition.storage);
    let storage = if kind.storage() == "events" { "v1" } else { storage };
    let mut object = to_version(kind, object, storage, replies)?;
    if let Some(schema) = schema_of(kind, &object).filter(|_| storage != kind.api_version) {
        conform::default(schema, &mut object);
    }
    Ok(object)
}

pub fn to_version(kind: &Kind, mut object: Value, api_version: &str, replies: &Replies) -> Result<Value> {
    convert(kind, vec![&mut object], api_version, replies)?;
    Ok(object)
}

/// The versions of a kind, for one request.
pub struct Converter<'a> {
    pub kind: &'a Kind,
    pub replies: &'a Replies,
}

impl Versions for Converter<'_> {
    fn schema(&self, api_version: &str) -> Option<&Schema> {
        match self.kind.definition() {
            Some(definition) => definition.schemas.get(api_version).map(Arc::as_ref),
            // The two forms of an Event merge alike.
            None => {
                (api_version == self.kind.api_version || self.kind.storage() == "events").then_some(&self.kind.schema)
            }
        }
    }

    fn convert<'a>(&self, object: &'a Value, api_version: &str) -> Result<Cow<'a, Value>> {
        if object["apiVersion"] == api_version {
            return Ok(Cow::Borrowed(object));
        }
        // Unlike the way to and from storage, this prunes nothing.
        let mut object = object.clone();
        translate(self.kind, &mut [&mut object], api_version, self.replies)?;
        if let Some(schema) = schema_of(self.kind, &object) {
            validate::mergeable(schema, &object, Path::Root).map_err(Failure::unclassified)?;
        }
        Ok(Cow::Owned(object))
    }
}

fn webhook(kind: &Kind) -> Option<&Value> {
    let conversion = &kind.definition()?.spec["conversion"];
    (conversion["strategy"] == "Webhook").then(|| &conversion["webhook"]["clientConfig"])
}

fn schema_of<'a>(kind: &'a Kind, object: &Value) -> Option<&'a Schema> {
    kind.definition()?.schemas.get(object["apiVersion"].text()).map(Arc::as_ref)
}

fn prune(schema: &Schema, object: &mut Value) {
    let metadata = object.remove(&["metadata"]);
    conform::prune(schema, object, Path::Root, &mut Vec::new());
    object.set(&["metadata"], metadata);
}

fn convert(kind: &Kind, mut objects: Vec<&mut Value>, api_version: &str, replies: &Replies) -> Result<()> {
    objects.retain(|object| object["apiVersion"] != api_version);
    translate(kind, &mut objects, api_version, replies)?;
    for object in objects {
        if let Some(schema) = schema_of(kind, object) {
            prune(schema, object);
        }
    }
    Ok(())
}

fn translate(kind: &Kind, objects: &mut [&mut Value], api_version: &str, replies: &Replies) -> Result<()> {
    if let Some(config) = webhook(kind).filter(|_| !objects.is_empty()) {
        return call(kind, config, objects, api_version, replies);
    }
    for object in objects {
        object.set(&["apiVersion"], api_version);
        if kind.storage() == "events" {
            for [core, new] in EVENT_FIELDS {
                let (from, to) = if api_version == "v1" { (new, core) } else { (core, new) };
                let value = object.remove(&[from]);
                object.set(&[to], value);
            }
        }
    }
    Ok(())
}

fn call(kind: &Kind, config: &Value, objects: &mut [&mut Value], api_version: &str, replies: &Replies) -> Result<()> {
    // The same objects make the same review, so that its reply is found when the request starts again.
    let uid =
        names::uuid(&mut fastrand::Rng::with_seed(objects.iter().map(|object| revision_of(object)).max().unwrap_or(0)));
    let review = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview",
        "request": { "uid": uid, "desiredAPIVersion": api_version, "objects": objects },
    });
    let failed = |why: &str| Failure::unclassified(format!("conversion webhook for {} failed: {why}", kind.resource));
    let response = replies.ask(config, TIMEOUT, &review)?.map_err(|why| failed(&why))?;
    if response["result"]["status"] != "Success" {
        return Err(failed(response["result"]["message"].text()).into());
    }
    let converted = response["convertedObjects"].items();
    let is_faithful = |(old, new): (&&mut Value, &Value)| {
        new["apiVersion"] == api_version
            && new["kind"] == old["kind"]
            && ["name", "namespace", "uid"].iter().all(|field| new.meta(field) == old.meta(field))
    };
    if converted.len() != objects.len() || !objects.iter().zip(converted).all(is_faithful) {
        return Err(failed("it returned other objects, or another version").into());
    }
    for (object, converted) in objects.iter_mut().zip(converted) {
        let metadata = object.remove(&["metadata"]);
        **object = converted.clone();
        object.set(&["metadata"], metadata);
        object.copy_from(converted, &["metadata", "labels"]);
        object.copy_from(converted, &["metadata", "annotations"]);
    }
    Ok(())
}
