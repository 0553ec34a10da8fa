//! Reading and changing JSON of any shape. `value[key] = ..` panics on the wrong shape, and these never do.

use serde::Serialize;
use serde_json::{Map, Value};

pub trait Json {
    /// The string, or an empty one.
    fn text(&self) -> &str;
    /// The items, or none.
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Whether this is a list that holds the string `wanted`.
    fn has(&self, wanted: &str) -> bool;
    /// A field of `metadata`, or null.
    fn meta(&self, field: &str) -> &Value;
    fn at(&self, path: &[&str]) -> &Value;
    /// Makes the objects on the way. Null removes the field instead.
    fn set(&mut self, path: &[&str], value: impl Into<Value>);
    fn set_meta(&mut self, field: &str, value: impl Into<Value>);
    /// Removes a field, and returns it or null.
    fn remove(&mut self, path: &[&str]) -> Value;
    /// Makes a field what it is in `other`, absent included.
    fn copy_from(&mut self, other: &Value, path: &[&str]);
    /// Whether this is null, or an empty list or object.
    fn is_void(&self) -> bool;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn has(&self, wanted: &str) -> bool {
        self.items().iter().any(|item| item == wanted)
    }

    fn meta(&self, field: &str) -> &Value {
        &self["metadata"][field]
    }

    fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(self, |value, field| &value[field])
    }

    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let value = value.into();
        if value.is_null() && !path.is_empty() {
            self.remove(path);
            return;
        }
        put(self, path, value);
    }

    fn set_meta(&mut self, field: &str, value: impl Into<Value>) {
        self.set(&["metadata", field], value);
    }

    fn remove(&mut self, path: &[&str]) -> Value {
        let removed = path.split_last().and_then(|(last, parents)| {
            parents.iter().try_fold(self, |value, field| value.get_mut(field))?.as_object_mut()?.remove(*last)
        });
        removed.unwrap_or_default()
    }

    fn copy_from(&mut self, other: &Value, path: &[&str]) {
        let theirs = other.at(path);
        if theirs.is_null() || self.at(path) != theirs {
            self.set(path, theirs.clone());
        }
    }

    fn is_void(&self) -> bool {
        match self {
            Value::Null => true,
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            _ => false,
        }
    }
}

fn put(place: &mut Value, path: &[&str], value: Value) {
    match (path, place) {
        ([], place) => *place = value,
        ([field, rest @ ..], Value::Object(fields)) => match fields.get_mut(*field) {
            Some(inner) => put(inner, rest, value),
            None => put(fields.entry(*field).or_insert(Value::Null), rest, value),
        },
        (_, place) => {
            *place = Value::Object(Map::new());
            put(place, path, value);
        }
    }
}

/// Whether two objects are equal but for the fields named in `ignored`.
pub fn equal_but_for(left: &Value, right: &Value, ignored: &[&str]) -> bool {
    let counts = |(field, _): &(&String, &Value)| !ignored.contains(&field.as_str());
    let is_there = |(field, value): (&String, &Value)| right.get(field) == Some(value);
    left.entries().filter(counts).all(is_there)
        && left.entries().filter(counts).count() == right.entries().filter(counts).count()
}

/// How many lists and objects lie inside each other.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// `value` must be made of `Value`s and strings.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // Room for a usual object.
    let mut bytes = Vec::with_capacity(1000);
    write(&mut bytes, value);
    bytes
}

/// As [`encode`], at the end of `bytes`.
pub fn write(bytes: &mut Vec<u8>, value: &impl Serialize) {
    // Its keys are all strings, so this cannot fail.
    let _ = serde_json::to_writer(bytes, value);
}
