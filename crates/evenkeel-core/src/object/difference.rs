//! What changed between two states of an object, and who changed it. It names fields, and never holds out a value.

use super::Record;
use crate::model::{Kind, json::differences};
use serde_json::{Map, Value};

const MOST_FIELDS: usize = 12;

/// Where two states of an object differ, the server's bookkeeping aside.
pub struct Difference {
    before: Value,
    after: Value,
    paths: Vec<Vec<String>>,
}

impl Difference {
    pub fn between(kind: &Kind, before: &Record, after: &Record) -> Self {
        const BOOKKEEPING: [&str; 3] = ["resourceVersion", "generation", "managedFields"];
        let [before, after]: [Value; 2] =
            [before, after].map(|state| state.decode_with_managed_fields(kind).unwrap_or_default());
        let mut paths = differences(&after, &before);
        paths.extend(differences(&before, &after));
        paths.retain(|path| match &path[..] {
            // List items of built-in kinds lack these.
            [first] => first != "apiVersion" && first != "kind",
            [first, second, ..] => first != "metadata" || !BOOKKEEPING.contains(&second.as_str()),
            [] => false,
        });
        paths.sort();
        // A new object's members are named one by one from its own side, and as a whole from the other.
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        Self { before, after, paths }
    }

    pub fn fields(&self) -> Vec<String> {
        self.paths.iter().take(MOST_FIELDS).map(|path| path.join(".")).collect()
    }

    /// The manager other than `us` that had written the first of the fields before.
    pub fn rival(&self, us: &str) -> Option<&str> {
        other_manager(&self.before, us, self.paths.first().map_or(&[], Vec::as_slice))
    }

    /// The manager that made the change, as far as `managedFields` tell.
    pub fn author(&self) -> Option<&str> {
        author(&self.before, &self.after, self.paths.first().map_or(&[], Vec::as_slice))
    }
}

/// The entries of an object's `managedFields`.
pub fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten().filter(|entry| entry.is_object())
}

/// How many steps of the path an entry's fields follow.
fn depth(entry: &Value, path: &[String]) -> usize {
    path.iter()
        .scan(&entry["fieldsV1"], |fields, step| fields.get(format!("f:{step}")).map(|next| *fields = next))
        .count()
}

/// The manager, other than `us`, that last wrote this field, or failing that anything.
pub(crate) fn other_manager<'a>(object: &'a Value, us: &str, path: &[String]) -> Option<&'a str> {
    let others = entries(object).filter(|entry| entry["manager"] != us);
    others.max_by_key(|entry| (depth(entry, path), entry["time"].as_str()))?["manager"].as_str()
}

/// The manager that changed this field between two states: the one whose entry gained something, or else the field's
/// owner. Times have whole seconds, so an entry need not move.
fn author<'a>(before: &Value, after: &'a Value, path: &[String]) -> Option<&'a str> {
    let identity = |entry: &Value| ["manager", "operation", "subresource", "time"].map(|name| entry[name].clone());
    let is_new = |entry: &Value| entries(before).all(|earlier| identity(earlier) != identity(entry));
    let owns = |entry: &Value| {
        let (steps, mut fields) = (depth(entry, path), &entry["fieldsV1"]);
        path[..steps].iter().for_each(|step| fields = &fields[format!("f:{step}")]);
        // An entry names list items by key, where a path has their places.
        steps == path.len() || path[steps].parse::<usize>().is_ok() || fields.as_object().is_some_and(Map::is_empty)
    };
    let suspects = entries(after).filter(|entry| is_new(entry) || owns(entry));
    suspects.max_by_key(|entry| (is_new(entry), depth(entry, path), entry["time"].as_str()))?["manager"].as_str()
}
