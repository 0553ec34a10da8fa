//! An object that is about to be sent.

use super::{
    preconditions::{Preconditions, ensure_metadata, metadata},
    typed::QuantityPaths,
};
use crate::{
    model::{
        Error, Key, Kind, Result,
        json::{is_empty_collection, without_nulls},
    },
    object::decode::is_built_in,
};
use base64::Engine;
use serde_json::{Map, Value};
use std::sync::Arc;

/// Sets the type fields and the key, which a dynamic or partial object may lack.
pub(super) fn address(mut object: Value, kind: &Kind, key: &Key) -> Result<Value> {
    let not_an_object = || Error::invalid(format!("{kind} {key} must be a JSON object, and so must its metadata"));
    let meta = ensure_metadata(&mut object).ok_or_else(not_an_object)?;
    for (field, text) in [("name", key.name()), ("namespace", key.namespace().unwrap_or_default())] {
        if !text.is_empty() {
            meta.insert(field.into(), text.into());
        }
    }
    object["apiVersion"] = kind.api_version().into();
    object["kind"] = kind.name().into();
    Ok(object)
}

/// The body of an apply.
#[derive(Clone)]
pub struct Intent {
    pub(super) object: Value,
    /// Those that the caller stated.
    pub(super) stated: Preconditions,
    /// `None` for a custom resource.
    pub(super) quantities: Option<Arc<QuantityPaths>>,
    /// It holds nulls, and no schema has said whether they are values.
    pub(super) has_unchecked_nulls: bool,
}

impl Intent {
    /// Leaves out what the server would refuse, ignore, or store with a new version each time.
    pub fn new(object: Value, quantities: QuantityPaths, kind: &Kind, key: &Key) -> Result<Self> {
        const NOT_OURS: [&str; 6] = [
            "managedFields",
            "creationTimestamp",
            "generation",
            "selfLink",
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
        ];
        let mut intent = Self::addressed(object, quantities, kind, key)?;
        if let Some(meta) = metadata(&mut intent.object) {
            meta.retain(|name, value| !NOT_OURS.contains(&name.as_str()) && !is_empty_collection(value));
        }
        if let Some(members) = intent.object.as_object_mut() {
            // A custom resource may have no status subresource, and then its status is a field like any other.
            members.retain(|name, value| name != "status" || !(is_built_in(kind) || is_empty_collection(value)));
            if kind.is_core("secrets") {
                encode_string_data(members);
            }
        }
        Ok(intent)
    }

    /// As [`Intent::new`], for the status subresource.
    pub fn of_status(object: Value, quantities: QuantityPaths, kind: &Kind, key: &Key) -> Result<Self> {
        let mut intent = Self::addressed(object, quantities, kind, key)?;
        if let Some(meta) = metadata(&mut intent.object) {
            meta.retain(|name, _| name == "name" || name == "namespace");
        }
        if let Some(members) = intent.object.as_object_mut() {
            members.retain(|name, _| ["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()));
        }
        Ok(intent)
    }

    /// For evenkeel's own objects, which are sent as they are.
    pub fn verbatim(object: Value, stated: Preconditions, kind: &Kind, key: &Key) -> Result<Self> {
        Ok(Self { object: address(object, kind, key)?, stated, quantities: None, has_unchecked_nulls: false })
    }

    fn addressed(mut object: Value, quantities: QuantityPaths, kind: &Kind, key: &Key) -> Result<Self> {
        if let Some(members) = object.as_object_mut()
            && let Some(meta) = members.remove("metadata").filter(|meta| !meta.is_null())
        {
            members.insert("metadata".into(), without_nulls(meta));
        }
        let built_in = is_built_in(kind);
        let mut object = address(if built_in { without_nulls(object) } else { object }, kind, key)?;
        let stated = Preconditions::take_from(&mut object);
        Ok(Self { object, stated, quantities: built_in.then(|| Arc::new(quantities)), has_unchecked_nulls: false })
    }
}

/// `stringData` never reads back, and a key that is dropped from it stays in the Secret.
fn encode_string_data(secret: &mut Map<String, Value>) {
    let Some(Value::Object(strings)) = secret.get("stringData").cloned() else { return };
    secret.remove("stringData");
    for (name, value) in strings {
        let encoded = value.as_str().map(|text| base64::engine::general_purpose::STANDARD.encode(text));
        if let Some(data) = secret.entry("data").or_insert_with(|| Map::new().into()).as_object_mut() {
            data.insert(name, encoded.map_or(value, Value::String));
        }
    }
}
