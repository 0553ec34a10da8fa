//! Gets and lists.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};

use super::filter::Filter;
use super::{Exchange, Result, convert, invalid_option};
use crate::simulated::model::failure::{Cause, Failure};
use crate::simulated::model::json::{self, Json};
use crate::simulated::model::request::Form;
use crate::simulated::model::shared::Shared;

/// Where a list starts.
struct Cursor {
    revision: u64,
    after: String,
}

impl Exchange<'_> {
    pub(super) fn get(&self) -> Result<Shared> {
        if self.kind.comes_with(&self.target.namespace, &self.target.name) && self.stored().is_err() {
            let (resource, name) = (&self.kind.resource, &self.target.name);
            return Err(Failure::not_modelled(format_args!("{name}, one of a real server's own {resource}")).into());
        }
        let stored = match self.version()? {
            None => self.stored()?,
            Some(version) => {
                let (kind, revision) = (self.kind, self.cached_since(version)?);
                let objects = self.state.store.list_at(kind.storage(), &self.target.namespace, revision);
                Shared::clone(objects.get(&*self.place().key).ok_or_else(|| self.not_found())?)
            }
        };
        convert::view(self.kind, &stored, self.replies)
    }

    pub(super) fn list(&self, form: Form) -> Result<Bytes> {
        let filter = Filter::new(self.kind, self.request)?;
        // The watch cache answers for version 0, and knows nothing of pages.
        let limit =
            self.request.number("limit")?.filter(|limit| *limit > 0 && self.request.param("resourceVersion") != "0");
        let cursor = self.cursor(limit.is_some())?;
        let (keys, objects) = self.snapshot(&cursor)?;

        let mut metadata = json!({ "resourceVersion": cursor.revision.to_string() });
        let mut items = Vec::new();
        for (index, object) in objects.into_iter().enumerate().filter(|(_, object)| filter.matches(object)) {
            items.push(object);
            let remaining = keys.len() - index - 1;
            if limit.is_some_and(|limit| items.len() as i64 == limit) && remaining > 0 {
                metadata.set(&["continue"], Cursor { after: keys[index].into(), ..cursor }.encode());
                if ["labelSelector", "fieldSelector"].iter().all(|name| self.request.param(name).is_empty()) {
                    metadata.set(&["remainingItemCount"], remaining);
                }
                break;
            }
        }
        Ok(self.list_of(&items, metadata, form))
    }

    /// The objects after the cursor, in the request's version, and their keys.
    fn snapshot(&self, cursor: &Cursor) -> Result<(Vec<&str>, Vec<Shared>)> {
        let stored = self.state.store.list_at(self.kind.storage(), &self.target.namespace, cursor.revision);
        let rest = stored.into_iter().filter(|(key, _)| *key > cursor.after.as_str());
        let (keys, mut objects): (Vec<_>, Vec<_>) = rest.map(|(key, object)| (key, object.clone())).unzip();
        convert::view_all(self.kind, &mut objects, self.replies)?;
        Ok((keys, objects))
    }

    pub(super) fn list_of(&self, items: &[Shared], mut metadata: Value, form: Form) -> Bytes {
        let (api_version, kind) = match (form, self.kind.definition()) {
            (Form::Metadata, _) => (json!("meta.k8s.io/v1"), json!("PartialObjectMetadataList")),
            (Form::Whole, Some(definition)) => {
                (json!(self.kind.api_version), definition.spec["names"]["listKind"].clone())
            }
            (Form::Whole, None) => (json!(self.kind.api_version), json!(format!("{}List", self.kind.name))),
        };
        if form == Form::Whole && self.kind.custom.is_some() && metadata["continue"].is_null() {
            metadata.set(&["continue"], "");
        }
        // A real server would answer in protobuf, where an item has the same bytes as the object's event.
        let stands_for_protobuf = self.request.accept.contains("protobuf");
        let omits_types = form == Form::Whole && self.kind.custom.is_none() && !stands_for_protobuf;
        let encode = |item: &Shared| {
            if !omits_types {
                return form.encode(item);
            }
            let fields = item.entries().filter(|(name, _)| !matches!(name.as_str(), "apiVersion" | "kind"));
            json::encode(&fields.collect::<BTreeMap<_, _>>()).into()
        };
        let items = items.iter().map(encode).collect::<Vec<_>>().join(&b',');
        let (open, close) = if form == Form::Metadata && items.is_empty() { ("null", "") } else { ("[", "]") };
        let head = format!(r#"{{"apiVersion":{api_version},"items":{open}"#);
        let tail = format!(r#"{close},"kind":{kind},"metadata":{metadata}}}"#);
        [head.as_bytes(), &items, tail.as_bytes()].concat().into()
    }

    /// The `resourceVersion` of the request.
    pub(super) fn version(&self) -> Result<Option<u64>, Failure> {
        let text = self.request.param("resourceVersion");
        let refuse = |_| Failure::unclassified(format!("resourceVersion: Invalid value: {text:?}"));
        (!text.is_empty()).then(|| text.parse().map_err(refuse)).transpose()
    }

    /// The revision of the watch cache, which must have reached `version`.
    pub(super) fn cached_since(&self, version: u64) -> Result<u64, Failure> {
        let cached = self.state.cached_revision().max(self.state.store.oldest(self.kind.storage()));
        if version > cached { Err(Failure::version_too_large(version, cached)) } else { Ok(cached) }
    }

    fn cursor(&self, is_paged: bool) -> Result<Cursor, Failure> {
        let (store, token) = (&self.state.store, self.request.param("continue"));
        let (version, matching) = (self.version()?, self.request.param("resourceVersionMatch"));
        let is_allowed = match matching {
            "" => true,
            "Exact" => token.is_empty() && version.is_some_and(|version| version > 0),
            "NotOlderThan" => token.is_empty() && version.is_some(),
            _ => false,
        };
        if !is_allowed || self.request.query.contains_key("sendInitialEvents") {
            return Err(invalid_option(Cause::forbidden("resourceVersionMatch", "it does not suit the other options")));
        }
        let at = |revision| Cursor { revision, after: String::new() };
        let mut cursor = match version {
            Some(1..) if !token.is_empty() => {
                return Err(Failure::bad_request("specifying resource version is not allowed when using continue"));
            }
            _ if !token.is_empty() => {
                Cursor::decode(token).ok_or_else(|| Failure::bad_request("invalid continue token"))?
            }
            None => at(store.revision()),
            Some(version) if matching == "Exact" || (matching.is_empty() && is_paged) => at(version),
            Some(version) => return self.cached_since(version).map(at),
        };
        let oldest = store.oldest_named(self.kind.storage());
        match cursor.revision {
            0 => cursor.revision = store.revision(),
            future if future > store.revision() => return Err(Failure::version_too_large(future, store.revision())),
            past if past < oldest => {
                let mut failure = Failure::expired(past, oldest);
                failure.carry_on = (!token.is_empty()).then(|| Cursor { revision: 0, ..cursor }.encode());
                return Err(failure);
            }
            _ => {}
        }
        Ok(cursor)
    }
}

impl Cursor {
    /// Revision 0 stands for the newest.
    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(format!("{} {}", self.revision, self.after))
    }

    fn decode(token: &str) -> Option<Self> {
        let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (revision, after) = text.split_once(' ')?;
        Some(Self { revision: revision.parse().ok()?, after: after.into() })
    }
}
