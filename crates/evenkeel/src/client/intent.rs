//! An object that is about to be sent.

use super::quantities::QuantityPaths;
use crate::{
    cache::Record,
    model::{Error, Key, Kind, Result, Version, json::without_nulls},
    wire::decode,
};
use base64::Engine;
use serde::Serialize;
use serde_json::{Map, Value};

/// The conditions of a write.
#[derive(Clone, Debug, Default)]
pub(super) struct Preconditions {
    pub uid: Option<String>,
    pub version: Option<Version>,
}

impl Preconditions {
    pub fn of(record: &Record) -> Self {
        Self { uid: Some(record.uid().into()), version: Some(record.version.clone()) }
    }

    /// Takes out those that the caller put in an object's metadata.
    pub fn take_from(object: &mut Value) -> Self {
        let mut take = |name| match metadata(object)?.remove(name)? {
            Value::String(text) if !text.is_empty() => Some(text),
            _ => None,
        };
        Self { uid: take("uid"), version: take("resourceVersion").as_deref().map(Version::parse) }
    }

    /// The metadata fields that state them.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        let uid = self.uid.clone().filter(|uid| !uid.is_empty()).map(|uid| ("uid", uid));
        uid.into_iter().chain(self.version.as_ref().map(|version| ("resourceVersion", version.to_string())))
    }

    pub fn put_in(&self, mut object: Value) -> Value {
        if self.uid.is_some() || self.version.is_some() {
            ensure_metadata(&mut object)
                .into_iter()
                .for_each(|meta| meta.extend(self.fields().map(|(name, text)| (name.into(), text.into()))));
        }
        object
    }
}

pub(super) fn metadata(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object.get_mut("metadata")?.as_object_mut()
}

/// `None` if `object` or its metadata is something other than a JSON object.
fn ensure_metadata(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object.as_object_mut()?.entry("metadata").or_insert_with(|| Map::new().into()).as_object_mut()
}

pub(super) fn to_json(value: &impl Serialize) -> Result<Value> {
    serde_json::to_value(value)
        .map_err(|error| Error::invalid(format!("the object cannot be written as JSON: {error}")))
}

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
pub(super) struct Intent {
    pub object: Value,
    /// Those that the caller stated.
    pub stated: Preconditions,
    /// `None` for a custom resource.
    pub quantities: Option<QuantityPaths>,
}

impl Intent {
    /// Leaves out what the server would refuse, ignore, or store with a new version each time.
    pub fn new(object: Value, quantities: QuantityPaths, (kind, key): (&Kind, &Key), is_status: bool) -> Result<Self> {
        const NOT_OURS: [&str; 6] = [
            "managedFields",
            "creationTimestamp",
            "generation",
            "selfLink",
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
        ];
        let is_empty =
            |value: &Value| value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty);
        let is_built_in = decode::message(kind, false).is_some();

        let mut object = address(without_nulls(object), kind, key)?;
        let stated = Preconditions::take_from(&mut object);
        if let Some(meta) = metadata(&mut object) {
            meta.retain(|name, value| match is_status {
                true => name == "name" || name == "namespace",
                false => !NOT_OURS.contains(&name.as_str()) && !is_empty(value),
            });
        }
        if let Some(members) = object.as_object_mut() {
            members.retain(|name, value| match name.as_str() {
                "apiVersion" | "kind" | "metadata" => true,
                // A custom resource may have no status subresource, and then its status is a field like any other.
                "status" => is_status || !(is_built_in || is_empty(value)),
                _ => !is_status,
            });
            if kind.is_core("secrets") {
                encode_string_data(members);
            }
        }
        Ok(Self { object, stated, quantities: is_built_in.then_some(quantities) })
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
