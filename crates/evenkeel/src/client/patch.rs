use crate::model::{Error, Result};
use evenkeel_core::write::{PatchBody, to_json, to_sparse_json};
use serde::Serialize;
use serde_json::Value;
use std::fmt;

/// The body of a patch. One that cannot be serialized is reported by the call that sends it.
#[derive(Clone)]
pub struct Patch(pub(super) Result<Body>);

#[derive(Clone)]
pub(super) enum Body {
    Patch(PatchBody),
    Apply(Value),
}

impl Patch {
    /// A JSON merge patch (RFC 7386). `null` removes a field, and a list replaces the whole list.
    pub fn merge(body: impl Serialize) -> Self {
        Self(to_json(&body).and_then(object).map(|body| Body::Patch(PatchBody::Merge(body))))
    }

    /// A JSON patch (RFC 6902): a list of operations. It is never sent twice unless a version makes that safe.
    pub fn json(operations: impl Serialize) -> Self {
        Self(to_json(&operations).and_then(|operations| match operations {
            Value::Array(operations) => Ok(Body::Patch(PatchBody::Json(operations))),
            _ => Err(Error::invalid("a JSON patch must be a list of operations; for an object, use `Patch::merge`")),
        }))
    }

    /// A strategic merge patch, which only built-in kinds take.
    pub fn strategic(body: impl Serialize) -> Self {
        Self(to_json(&body).and_then(object).map(|body| Body::Patch(PatchBody::Strategic(body))))
    }

    /// A server-side apply of just these fields. The type fields and the key are filled in. Use it where a
    /// `k8s-openapi` struct would send required fields that you do not mean to own.
    pub fn apply(body: impl Serialize) -> Self {
        Self(to_sparse_json(&body).and_then(object).map(Body::Apply))
    }
}

fn object(body: Value) -> Result<Value> {
    let not_an_object =
        || Error::invalid("this patch must be a JSON object; for a list of operations, use `Patch::json`");
    Some(body).filter(Value::is_object).ok_or_else(not_an_object)
}

impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Patch").finish_non_exhaustive()
    }
}
