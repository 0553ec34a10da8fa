//! The four kinds of patch.

use serde_json::{Value, json};

use super::{Exchange, Result, invalid_option};
use crate::simulated::model::failure::{Cause, Failure};
use crate::simulated::model::json::{self, Json};
use crate::simulated::model::request::unsupported_media_type;
use crate::simulated::model::shared::Shared;
use crate::simulated::schema::{Path, Schema, strategic, validate};

pub(super) const APPLY: &str = "application/apply-patch+yaml";
const JSON: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const MOST_OPERATIONS: usize = 10_000;
/// Bounds on what the `copy` and `move` of a JSON patch build.
const MOST_GROWTH: usize = 3 << 20;
const DEEPEST: usize = 120;

impl Exchange<'_> {
    pub(super) fn patch(&mut self) -> Result<(u16, Shared)> {
        if self.request.content_type == APPLY {
            return self.apply();
        }
        self.check_patch_type()?;
        let old = self.live()?.ok_or_else(|| self.not_found())?;
        let mut new = self.patched(&self.kind.schema, &old)?;
        self.decode(&mut new, |why| Failure::invalid("", "", &[Cause::invalid("patch", why)]))?;
        self.track(&old, &mut new)?;
        self.check_identity(&mut new)?;
        Ok((200, self.replace(&old, new)?))
    }

    pub(super) fn check_patch_type(&self) -> Result<(), Failure> {
        match self.request.content_type.as_str() {
            JSON | MERGE => {}
            STRATEGIC if self.kind.custom.is_none() => {}
            _ => return Err(unsupported_media_type()),
        }
        if self.request.query.contains_key("force") {
            return Err(invalid_option(Cause::forbidden("force", "may not be specified for non-apply patch")));
        }
        Ok(())
    }

    /// `old` after the request's patch, which is not an apply.
    pub(super) fn patched(&self, schema: &Schema, old: &Value) -> Result<Value, Failure> {
        let (patch, mut new) = (self.request.json()?, old.clone());
        match self.request.content_type.as_str() {
            JSON => json_patch(&mut new, patch)?,
            _ if !patch.is_object() => return Err(Failure::bad_request("the patch must be an object")),
            MERGE => json_patch::merge(&mut new, &patch),
            _ => strategic::patch(schema, &mut new, &patch)?,
        }
        Ok(new)
    }

    fn apply(&mut self) -> Result<(u16, Shared)> {
        let kind = self.kind;
        if self.request.param("fieldManager").is_empty() {
            return Err(invalid_option(Cause::required("fieldManager")).into());
        }
        let live = self.live()?;
        if live.is_none() && !self.target.subresource.is_empty() {
            return Err(self.not_found().into());
        }
        let applied = self.applied()?;
        let old = live.as_deref().unwrap_or(&kind.blank);
        let mut new = self.as_author(|author| author.apply(old, &kind.blank, applied, self.request.flag("force")))?;

        let has_void = ["labels", "annotations", "finalizers", "ownerReferences"]
            .iter()
            .any(|field| new["metadata"].get(field).is_some_and(Json::is_void));
        if let Some(definition) = kind.definition().filter(|_| has_void && self.target.subresource.is_empty()) {
            self.looks_changed = true;
            // A conversion on the way to storage would tidy it.
            self.is_untidy = definition.storage == kind.api_version;
        }
        kind.conform_applied(&mut new, &mut Vec::new())
            .map_err(|why| Failure::unclassified(format!("failed to convert new object to proper version: {why}")))?;
        if live.is_none() && new.meta("name").is_null() && kind.custom.is_none() {
            new.set_meta("name", self.target.name.as_str());
        }
        kind.default(&mut new);
        if let (None, Some(uid)) = (&live, new.meta("uid").as_str()) {
            let why =
                format!("uid mismatch: the provided object specified UID {uid}, and no existing object was found");
            return Err(Failure::conflict(&kind.resource, &self.target.name, why).into());
        }
        self.check_identity(&mut new)?;
        match live {
            Some(old) => Ok((200, self.replace(&old, new)?)),
            None => self.insert_instead(new),
        }
    }

    fn applied(&self) -> Result<Value, Failure> {
        let (kind, applied) = (self.kind, self.request.json()?);
        if applied["apiVersion"] != kind.api_version || applied["kind"] != kind.name {
            return Err(Failure::bad_request(format!(
                "invalid object type: it must be {} {}",
                kind.api_version, kind.name
            )));
        }
        if applied.meta("managedFields").is_array() {
            return Err(Failure::bad_request("metadata.managedFields must be nil"));
        }
        if self.request.param("fieldManager") == "kubectl"
            && self
                .stored()
                .is_ok_and(|old| !old.meta("annotations")["kubectl.kubernetes.io/last-applied-configuration"].is_null())
        {
            return Err(Failure::not_modelled("kubectl's move from client-side to server-side apply"));
        }
        validate::mergeable(&kind.schema, &applied, Path::Root).map_err(|why| {
            Failure::unclassified(format!("failed to create typed patch object ({}): {why}", self.place().key))
        })?;
        Ok(applied)
    }
}

pub(super) fn json_patch(object: &mut Value, patch: Value) -> Result<(), Failure> {
    let too_large =
        |what: &str| Failure::new(413, "RequestEntityTooLarge", format!("Request entity too large: {what}"));
    let rejected = |why: String| Failure::new(422, "Invalid", format!("the server rejected our request: {why}"));
    let operations = patch.as_array().filter(|operations| operations.iter().all(Value::is_object));
    let operations = operations.ok_or_else(|| Failure::bad_request("a JSON patch must be a list of operations"))?;
    if operations.len() > MOST_OPERATIONS {
        return Err(too_large("too many operations"));
    }
    let mut growth = 0;
    for operation in operations {
        let path = operation["path"].text();
        let source = operation["from"].as_str().and_then(|from| object.pointer(from)).unwrap_or(&operation["value"]);
        growth += if operation["op"] == "copy" { json::encode(source).len() } else { 0 };
        if growth > MOST_GROWTH {
            return Err(rejected("it copies too much".into()));
        }
        if path.matches('/').count() + json::depth(source) > DEEPEST {
            return Err(Failure::not_modelled(format_args!("an object nested over {DEEPEST} deep")));
        }
        // The real server is laxer than the RFC about a field that its object lacks.
        let lacks = |path: &str| {
            let parent = path.rsplit_once('/').and_then(|(parent, _)| object.pointer(parent));
            parent.is_some_and(Value::is_object) && object.pointer(path).is_none()
        };
        let operation = match operation["op"].text() {
            "test" if lacks(path) && operation["value"].is_null() => continue,
            "replace" if lacks(path) => json!({ "op": "add", "path": path, "value": operation["value"] }),
            "copy" if lacks(operation["from"].text()) => json!({ "op": "add", "path": path, "value": null }),
            _ => operation.clone(),
        };
        let operation = serde_json::from_value(operation).map_err(|error| rejected(error.to_string()))?;
        json_patch::patch_unsafe(object, &[operation]).map_err(|error| rejected(error.to_string()))?;
    }
    Ok(())
}
