//! Patches, edits and replacements.

use super::{
    intent::{Preconditions, address, to_json},
    writer::{Attempt, Writer},
};
use crate::{
    cache::Record,
    model::{
        Error, ErrorKind, Result, Version,
        json::{merge_patch, rebase, unordered_digest},
        upstream::meta::ObjectMeta,
    },
    wire::request::{JSON, MERGE_PATCH},
};
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use std::{fmt, sync::Arc};

/// The body of a patch. One that cannot be serialized is reported by the call that sends it.
#[derive(Clone)]
pub struct Patch(pub(super) Result<Body>);

#[derive(Clone)]
pub(super) enum Body {
    Merge(Value),
    Strategic(Value),
    Json(Vec<Value>),
    Apply(Value),
}

impl Patch {
    /// A JSON merge patch (RFC 7386). `null` removes a field, and a list replaces the whole list.
    pub fn merge(body: impl Serialize) -> Self {
        Self(object(&body).map(Body::Merge))
    }

    /// A JSON patch (RFC 6902): a list of operations. It is never sent twice unless a version makes that safe.
    pub fn json(operations: impl Serialize) -> Self {
        Self(to_json(&operations).and_then(|operations| match operations {
            Value::Array(operations) => Ok(Body::Json(operations)),
            _ => Err(Error::invalid("a JSON patch must be a list of operations; for an object, use `Patch::merge`")),
        }))
    }

    /// A strategic merge patch, which only built-in kinds take.
    pub fn strategic(body: impl Serialize) -> Self {
        Self(object(&body).map(Body::Strategic))
    }

    /// A server-side apply of just these fields. The type fields and the key are filled in. Use it where a
    /// `k8s-openapi` struct would send required fields that you do not mean to own.
    pub fn apply(body: impl Serialize) -> Self {
        Self(object(&body).map(Body::Apply))
    }
}

fn object(body: &impl Serialize) -> Result<Value> {
    let not_an_object =
        || Error::invalid("this patch must be a JSON object; for a list of operations, use `Patch::json`");
    Some(to_json(body)?).filter(Value::is_object).ok_or_else(not_an_object)
}

impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Patch").finish_non_exhaustive()
    }
}

impl Writer {
    pub async fn patch(&self, body: Body) -> Result<Arc<Record>> {
        let (content_type, mut body) = match body {
            Body::Merge(body) | Body::Apply(body) => (MERGE_PATCH, body),
            Body::Strategic(body) => ("application/strategic-merge-patch+json", body),
            Body::Json(operations) => ("application/json-patch+json", operations.into()),
        };
        let stated = Preconditions::take_from(&mut body);
        let basis = self.basis().await?;
        let (body, basis) = (&body, basis.as_ref());
        let send = |conditions| async move { self.send_patch(content_type, body, &conditions, basis).await };
        self.send_past_conflicts(self.conditions(&stated, basis)?, send).await
    }

    /// A merge patch on condition of this very record.
    pub async fn merge_locked(&self, patch: &Value, basis: &Arc<Record>) -> Result<Arc<Record>> {
        self.send_patch(MERGE_PATCH, patch, &Preconditions::of(basis), Some(basis)).await
    }

    async fn send_patch(
        &self,
        content_type: &'static str,
        body: &Value,
        conditions: &Preconditions,
        basis: Option<&Arc<Record>>,
    ) -> Result<Arc<Record>> {
        let conditional = match body {
            // Setting the version makes the server compare it, and answer 409. A failed `test` would look like any 422.
            Value::Array(operations) => {
                let set = |(name, text)| json!({"op": "add", "path": format!("/metadata/{name}"), "value": text});
                operations.iter().cloned().chain(conditions.fields().map(set)).collect()
            }
            object => conditions.put_in(object.clone()),
        };
        let request = self.request("patch").send(Method::PATCH, content_type, &conditional);
        self.send(Attempt { request, conditions, basis, intent: unordered_digest(body), idempotent: false }).await
    }

    pub async fn edit(&self, seen: &ObjectMeta, before: &Value, after: &Value) -> Result<Arc<Record>> {
        let (kind, key) = (&self.kind, &self.key);
        let version = seen.resource_version.as_deref().map(Version::parse).ok_or_else(|| {
            Error::misuse(format!(
                "`edit` needs {kind} {key} as it was read, with its version; for a new object, use `apply`"
            ))
        })?;
        let is_seen = |record: &Arc<Record>| record.version == version;
        let mut basis = self.cached().await?.filter(is_seen);
        let mut patch = merge_patch(before, after);
        // A merge patch replaces a list whole, so its items must come from the stored object and not from `T`.
        if has_list_of_objects(&patch) {
            if basis.is_none() || self.cache().is_some_and(|cache| cache.spec.metadata_only) {
                basis = self.live().await?.filter(is_seen);
            }
            let changed =
                || Error::new(ErrorKind::Conflict, format!("cannot edit {kind} {key}: it has changed; read it again"));
            let stored: Value = basis.as_ref().ok_or_else(changed)?.decode(kind)?;
            patch = merge_patch(&stored, &rebase(&stored, before, after));
        }
        let conditions = Preconditions { uid: seen.uid.clone(), version: Some(version) };
        self.send_patch(MERGE_PATCH, &patch, &conditions, basis.as_ref()).await
    }

    pub async fn replace(&self, object: Value) -> Result<Arc<Record>> {
        let mut object = address(object, &self.kind, &self.key)?;
        let stated = Preconditions::take_from(&mut object);
        let believed = self.scope.run.as_ref().and_then(|run| run.believed(&self.kind, &self.key));
        let basis = if believed.is_some() { believed } else { self.basis().await? };
        let (conditions, intent) = (self.conditions(&stated, basis.as_ref())?.0, unordered_digest(&object));
        let request = self.request("replace").send(Method::PUT, JSON, &conditions.put_in(object));
        self.send(Attempt { request, conditions: &conditions, basis: basis.as_ref(), intent, idempotent: false }).await
    }
}

fn has_list_of_objects(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.values().any(has_list_of_objects),
        Value::Array(items) => items.iter().any(Value::is_object),
        _ => false,
    }
}
