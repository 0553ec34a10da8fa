//! The marks on a child that an owner reference cannot hold.
//!
//! The label is for finding it. Anybody can copy a label, so it is a child only if our manager has applied it and
//! has set a mark itself, and the annotation, which names the owner, does not name some other object as the child.

use super::{managed::applied_entry, typed::to_json};
use crate::{
    model::{Key, Kind, Labels, Result, Selector},
    object::{Record, difference::entries},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const OWNER_LABEL: &str = "evenkeel.dev/owner-uid";
const OWNER_ANNOTATION: &str = "evenkeel.dev/owner";
const FORMAT: u32 = 1;

/// The annotation.
#[derive(Deserialize, Serialize)]
pub struct OwnerMark {
    format: u32,
    group: String,
    pub kind: String,
    namespace: String,
    name: String,
    pub uid: String,
    child: String,
    /// The owner is in another cluster. So the same operator, if it runs beside the child, takes it for no stray.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remote: bool,
}

impl OwnerMark {
    pub(super) fn new(kind: &Kind, key: &Key, uid: &str, child: &Key) -> Self {
        Self {
            format: FORMAT,
            group: kind.group().into(),
            kind: kind.name().into(),
            namespace: key.namespace().unwrap_or_default().into(),
            name: key.name().into(),
            uid: uid.into(),
            child: child.to_string(),
            remote: false,
        }
    }

    pub(super) fn in_another_cluster(self, remote: bool) -> Self {
        Self { remote, ..self }
    }

    /// The label and the annotation, as a part of an object's metadata.
    pub(super) fn to_metadata(&self) -> Value {
        json!({"labels": {OWNER_LABEL: self.uid}, "annotations": {OWNER_ANNOTATION: json!(self).to_string()}})
    }

    pub fn key(&self) -> Key {
        Key::from_parts(&self.namespace, &self.name)
    }

    pub fn is_of(&self, kind: &Kind) -> bool {
        self.kind == kind.name() && self.group == kind.group()
    }
}

/// What an object's metadata says of an owner by label.
pub struct Marks {
    /// It names this very object.
    pub owner: Option<OwnerMark>,
    /// The UID that it claims, if our manager has applied it. One mark will do, so that an edit of the other is mended.
    pub proven_uid: Option<String>,
}

impl Marks {
    pub fn on(record: &Record, kind: &Kind, manager: &str) -> Result<Self> {
        let object = to_json(&record.decode_metadata_with_managed_fields(kind)?)?;
        let annotation = object["metadata"]["annotations"][OWNER_ANNOTATION].as_str();
        let mark = annotation.and_then(|text| serde_json::from_str::<OwnerMark>(text).ok());
        let is_a_copy = mark.as_ref().is_some_and(|mark| mark.child != record.key.to_string());
        let owner = mark.filter(|mark| mark.format == FORMAT && !is_a_copy);
        let has_set = |map: &str, name: &str| {
            let mut ours = entries(&object).filter(|entry| entry["manager"] == manager);
            ours.any(|entry| !entry["fieldsV1"]["f:metadata"][format!("f:{map}")][format!("f:{name}")].is_null())
        };
        let by_annotation = owner.as_ref().filter(|_| has_set("annotations", OWNER_ANNOTATION)).map(|it| &*it.uid);
        let claimed = by_annotation.or(record.label(OWNER_LABEL).filter(|_| has_set("labels", OWNER_LABEL)));
        let is_proven = !is_a_copy && record.controller().is_none() && applied_entry(&object, manager, false).is_some();
        Ok(Self { proven_uid: claimed.filter(|_| is_proven).map(Into::into), owner })
    }
}

/// Selects what claims this owner, or any.
pub fn labelled_for(uid: Option<&str>) -> Result<Selector> {
    uid.map_or_else(|| Labels::from(OWNER_LABEL), |uid| Labels::from([(OWNER_LABEL, uid)])).into_selector()
}
