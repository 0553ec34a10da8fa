//! How far a storage migration has got, as its CRD records it.

use super::definition::Definition;
use crate::model::Key;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const MIGRATION_ANNOTATION: &str = "evenkeel.dev/migration";
const FORMAT: u32 = 1;

/// Every object up to this one, in the order of their keys, has been rewritten.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    /// The CRD's. Under another, objects may have been stored in any version since.
    uid: String,
    generation: i64,
    namespace: String,
    name: String,
}

impl Checkpoint {
    pub fn after(key: &Key, crd: Definition<'_>) -> Self {
        let metadata = &crd.0["metadata"];
        Self {
            version: FORMAT,
            uid: metadata["uid"].as_str().unwrap_or_default().into(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            namespace: key.namespace().unwrap_or_default().into(),
            name: key.name().into(),
        }
    }

    /// The last key that is done. A record that cannot be believed counts as none, which only costs work.
    pub fn of(crd: Definition<'_>) -> Option<Key> {
        let recorded: Self =
            serde_json::from_str(crd.0["metadata"]["annotations"][MIGRATION_ANNOTATION].as_str()?).ok()?;
        let key = Key::from_parts(&recorded.namespace, &recorded.name);
        (recorded == Self::after(&key, crd)).then_some(key)
    }

    pub fn to_annotation(&self) -> Value {
        serde_json::to_string(self).unwrap_or_default().into()
    }
}

/// The path of a value that an object no longer has after a conversion there and back. One that is respelt is not lost.
pub fn first_lost_field(before: &Value, after: &Value) -> Option<String> {
    let mut members = before.as_object()?.iter().filter(|(name, _)| *name != "metadata");
    members.find_map(|(name, value)| Some(format!("{}{}", name.escape_debug(), lost_within(value, &after[name])?)))
}

fn lost_within(before: &Value, after: &Value) -> Option<String> {
    match before {
        Value::Object(members) => members
            .iter()
            .find_map(|(name, value)| Some(format!(".{}{}", name.escape_debug(), lost_within(value, &after[name])?))),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, item)| Some(format!("[{at}]{}", lost_within(item, &after[at])?)))
        }
        // Types often leave out their zero values.
        _ if before.is_null() || before == "" || before == 0 || before == false => None,
        _ => after.is_null().then(String::new),
    }
}
