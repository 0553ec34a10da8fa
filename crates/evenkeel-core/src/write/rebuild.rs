//! The object that a skipped apply returns, where the cache has only its metadata.
//!
//! If the server stored the intent as it was, then the intent and the metadata are the object, and it need not be fetched.

use crate::{
    model::{Kind, upstream::meta::ObjectMeta},
    object::{Record, decode::LAST_APPLIED},
};
use serde_json::{Map, Value};
use std::sync::Arc;

/// Enough for a default such as a Secret's `type`.
const LARGEST_ADDITIONS: usize = 256;

/// The members that a stored object has beside its metadata and those of its intent.
#[derive(Clone)]
pub(super) struct Additions(Arc<Map<String, Value>>);

impl Additions {
    /// `None` if the stored object differs in any other way.
    pub fn between(intent: &Value, stored: &Value) -> Option<Self> {
        let (intent, members) = (intent.as_object()?, stored.as_object()?);
        let is_kept = intent.iter().all(|(name, value)| name == "metadata" || members.get(name) == Some(value));
        // The cache drops this annotation, and somebody else's `data` may be a Secret's.
        let is_rebuildable = stored["metadata"]["annotations"].get(LAST_APPLIED).is_none()
            && (intent.contains_key("data") || !members.contains_key("data"));
        if !is_kept || !is_rebuildable {
            return None;
        }
        let added = members.iter().filter(|(name, _)| *name != "metadata" && !intent.contains_key(*name));
        let added: Map<_, _> = added.map(|(name, value)| (name.clone(), value.clone())).collect();
        (serde_json::to_vec(&added).ok()?.len() <= LARGEST_ADDITIONS).then(|| Self(Arc::new(added)))
    }

    pub fn rebuild(&self, intent: &Value, metadata: &Record, kind: &Kind) -> Option<Arc<Record>> {
        let metadata: ObjectMeta = metadata.decode_metadata_with_managed_fields(kind).ok()?.metadata;
        let mut object = intent.as_object()?.clone();
        object.extend(Map::clone(&self.0));
        object.insert("metadata".into(), serde_json::to_value(metadata).ok()?);
        Record::from_json(serde_json::to_vec(&object).ok()?, kind).ok()
    }
}
