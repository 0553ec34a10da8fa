//! Reading `managedFields`: what a manager owns in an object, and whether an apply would change any of it.
//!
//! No schema is needed, because the entry itself shows which lists have keys and which values are atomic.

use super::typed::{Path, QuantityPaths};
use crate::{
    model::{HashMap, json::same_scalar, quantity::same_quantity},
    object::difference::entries,
};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};

/// The fields that one manager owns, with their stored values.
#[derive(Debug, Hash)]
pub(crate) enum Owned<'a> {
    /// A scalar or an atomic value. `None` if the server dropped it, as it does empty ones.
    Whole(Option<&'a Value>),
    /// Some members of an object, and the object.
    Members(BTreeMap<&'a str, Owned<'a>>, Unhashed<'a>),
    /// Some items of a list, in their stored order.
    Items(Vec<Owned<'a>>),
}

/// Other managers' fields, which must not move the digest.
#[derive(Debug)]
pub(crate) struct Unhashed<'a>(&'a Value);

impl std::hash::Hash for Unhashed<'_> {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

/// The entry of this manager's applies.
pub(super) fn applied_entry<'a>(object: &'a Value, manager: &str, is_status: bool) -> Option<&'a Value> {
    let subresource = if is_status { "status" } else { "" };
    entries(object).find(|entry| {
        entry["manager"] == manager
            && entry["operation"] == "Apply"
            && entry["subresource"].as_str().unwrap_or_default() == subresource
    })
}

impl<'a> Owned<'a> {
    /// `None` if the manager has no entry at this API version, or one that cannot be followed.
    pub fn by(object: &'a Value, manager: &str, is_status: bool, api_version: &str) -> Option<Self> {
        let entry = applied_entry(object, manager, is_status).filter(|entry| entry["apiVersion"] == api_version)?;
        Self::extract(entry.get("fieldsV1")?, Some(object))
    }

    fn extract(fields: &'a Value, stored: Option<&'a Value>) -> Option<Self> {
        let fields = fields.as_object()?;
        let children = || fields.iter().filter(|(name, _)| *name != ".");
        if fields.is_empty() {
            return Some(Self::Whole(stored));
        }
        if children().all(|(name, _)| name.starts_with("f:")) {
            let stored = stored.unwrap_or(&Value::Null);
            let member =
                |(name, fields): (&'a String, _)| Some((&name[2..], Self::extract(fields, stored.get(&name[2..]))?));
            return Some(Self::Members(children().map(member).collect::<Option<_>>()?, Unhashed(stored)));
        }

        // An item is named by its key fields (`k:`) or, in a set, by its value (`v:`).
        let (mut wanted, mut key_names) = (HashMap::<Value, &Value>::default(), BTreeSet::new());
        for (name, fields) in children() {
            let identity: Value = serde_json::from_str(name.strip_prefix("k:").or(name.strip_prefix("v:"))?).ok()?;
            if name.starts_with("k:") {
                key_names.extend(identity.as_object()?.keys().cloned());
            }
            wanted.insert(identity, fields);
        }
        let mut items = Vec::new();
        for item in stored?.as_array()? {
            let key_fields = key_names.iter().filter_map(|name| Some((name.clone(), item.get(name)?.clone())));
            let identity = if key_names.is_empty() { item.clone() } else { Value::Object(key_fields.collect()) };
            if let Some(fields) = wanted.get(&identity) {
                items.push(Self::extract(fields, Some(item))?);
            }
        }
        (items.len() == wanted.len()).then_some(Self::Items(items))
    }

    /// The fields, as an apply would send them.
    pub fn to_value(&self) -> Option<Value> {
        match self {
            Self::Whole(value) => value.cloned(),
            Self::Items(items) => Some(items.iter().filter_map(Self::to_value).collect()),
            Self::Members(members, _) => {
                let members =
                    members.iter().filter_map(|(name, member)| Some(((*name).to_owned(), member.to_value()?)));
                Some(Value::Object(members.collect()))
            }
        }
    }

    /// Whether applying `intent` would certainly leave these fields, and their ownership, as they are.
    /// `quantities` is `None` for a custom resource, which is stored as it is spelled.
    pub fn satisfies(&self, intent: &Value, quantities: Option<&QuantityPaths>) -> bool {
        self.holds(intent, Path::default(), quantities)
    }

    fn holds(&self, intent: &Value, path: Path, quantities: Option<&QuantityPaths>) -> bool {
        match (self, intent) {
            (Self::Whole(Some(stored)), _) => equal(intent, stored, path, quantities),
            (Self::Whole(None), _) => is_zero(intent),
            (Self::Items(items), Value::Array(wanted)) => {
                items.len() == wanted.len()
                    && items
                        .iter()
                        .zip(wanted)
                        .enumerate()
                        .all(|(at, (item, wanted))| item.holds(wanted, path.item(at), quantities))
            }
            (Self::Members(members, Unhashed(stored)), Value::Object(wanted)) => {
                members.keys().all(|name| wanted.contains_key(*name))
                    && wanted.iter().all(|(name, wanted)| match members.get(name.as_str()) {
                        Some(member) => member.holds(wanted, path.field(name), quantities),
                        None => needs_no_owner(wanted, &stored[name], path.field(name), quantities.is_some()),
                    })
            }
            _ => false,
        }
    }
}

/// What the server never records an owner for: an object's identity, and an empty list with keys.
fn needs_no_owner(wanted: &Value, stored: &Value, path: Path, built_in: bool) -> bool {
    let (root, metadata) = (Path::default(), Path::default().field("metadata"));
    match wanted {
        Value::Object(members) if path == metadata => {
            members.iter().all(|(name, wanted)| needs_no_owner(wanted, &stored[name], path.field(name), built_in))
        }
        // A custom resource keeps an empty list, and a built-in kind drops it.
        Value::Array(items) => items.is_empty() && (stored == wanted || (stored.is_null() && built_in)),
        _ => [root.field("apiVersion"), root.field("kind"), metadata.field("name"), metadata.field("namespace")]
            .contains(&path),
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => Map::is_empty(members),
    }
}

/// Inside an atomic value nothing says who set a field, so a stored default cannot be told from a field that the
/// intent has dropped. Only equality will do.
fn equal(intent: &Value, stored: &Value, path: Path, quantities: Option<&QuantityPaths>) -> bool {
    match (intent, stored) {
        (Value::Object(intent), Value::Object(stored)) => {
            stored.keys().all(|name| intent.contains_key(name))
                && intent.iter().all(|(name, value)| {
                    stored.get(name).is_some_and(|stored| equal(value, stored, path.field(name), quantities))
                })
        }
        (Value::Array(intent), Value::Array(stored)) => {
            intent.len() == stored.len()
                && intent.iter().zip(stored).enumerate().all(|(at, (a, b))| equal(a, b, path.item(at), quantities))
        }
        (Value::String(a), Value::String(b)) => {
            a == b || (same_quantity(a, b) && quantities.is_some_and(|paths| paths.contains(path)))
        }
        _ => same_scalar(intent, stored),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn fuzzing_never_panics_and_never_skips_a_changed_value() {
        let intent = |size| json!({"spec": {"size": size, "ports": [{"port": 80}], "tags": ["a"]}});
        let ports = json!({r#"k:{"port":80}"#: {".": {}, "f:port": {}}});
        let fields = json!({"f:spec": {"f:size": {}, "f:tags": {r#"v:"a""#: {}}, "f:ports": ports}});
        let mut stored = intent(1);
        let entry = json!({"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields});
        stored["metadata"] = json!({"managedFields": [entry]});
        assert!(Owned::by(&stored, "m", false, "v1").unwrap().satisfies(&intent(1), None));
        crate::testing::seeds::fuzz(&[stored.to_string().as_bytes()], |bytes| {
            let Ok(stored) = serde_json::from_slice::<Value>(bytes) else { return };
            crate::object::difference::other_manager(&stored, "us", &["spec".into(), "size".into()]);
            for size in [1, 2] {
                let skipped =
                    Owned::by(&stored, "m", false, "v1").is_some_and(|owned| owned.satisfies(&intent(size), None));
                assert!(!skipped || stored["spec"]["size"].as_f64() == Some(size.into()), "{stored}");
            }
        });
    }
}
