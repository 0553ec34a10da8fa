//! The entries of `managedFields`.

use serde_json::{Value, json};

use super::set::Set;
use crate::simulated::model::failure::Cause;
use crate::simulated::model::json::{Json, equal_but_for};

pub const MANAGED_FIELDS: [&str; 2] = ["metadata", "managedFields"];
const MOST_UPDATERS: usize = 10;
/// Takes over the oldest entries when there are too many.
const ANCIENT: &str = "ancient-changes";

#[derive(Clone)]
pub struct Entry {
    pub manager: String,
    pub applied: bool,
    pub api_version: String,
    pub subresource: String,
    pub time: String,
    pub fields: Set,
}

impl Entry {
    /// An applier is the same in every API version, and an updater is not.
    pub fn is(&self, other: &Self) -> bool {
        (&self.manager, self.applied, &self.subresource) == (&other.manager, other.applied, &other.subresource)
            && (self.applied || self.api_version == other.api_version)
    }

    fn order(&self) -> impl Ord {
        (!self.applied, &self.time, &self.manager, &self.api_version, &self.subresource)
    }

    pub fn conflicts(&self, changed: &Set) -> Vec<Cause> {
        let cause = |path| {
            let mut message = format!("conflict with {:?}", self.manager);
            if !self.subresource.is_empty() {
                message += &format!(" with subresource {:?}", self.subresource);
            }
            if !self.applied {
                message += &format!(" using {}", self.api_version);
            }
            Cause::new("FieldManagerConflict", path, message)
        };
        self.fields.intersection(changed).paths().into_iter().map(cause).collect()
    }
}

/// `None` if any entry is malformed.
pub fn decode(list: &Value) -> Option<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    for item in list.items() {
        let operation = item["operation"].text();
        let is_known = matches!(operation, "Apply" | "Update") && item["fieldsType"] == "FieldsV1";
        if !is_known || item["apiVersion"].text().is_empty() {
            return None;
        }
        let entry = Entry {
            manager: item["manager"].text().into(),
            applied: operation == "Apply",
            api_version: item["apiVersion"].text().into(),
            subresource: item["subresource"].text().into(),
            time: item["time"].text().into(),
            fields: item.get("fieldsV1").map_or(Some(Set::default()), Set::decode)?,
        };
        entries.retain(|other| !other.is(&entry));
        entries.push(entry);
    }
    Some(entries)
}

/// Null if nobody owns anything.
pub fn encode(mut entries: Vec<Entry>) -> Value {
    entries.retain(|entry| !entry.fields.is_empty());
    entries.sort_by(|a, b| a.order().cmp(&b.order()));
    let encode = |entry: Entry| {
        let mut item = json!({ "operation": if entry.applied { "Apply" } else { "Update" }, "fieldsType": "FieldsV1" });
        item.set(&["fieldsV1"], entry.fields.encode());
        let texts = [entry.manager, entry.api_version, entry.time, entry.subresource];
        for (name, text) in ["manager", "apiVersion", "time", "subresource"].into_iter().zip(texts) {
            item.set(&[name], Some(text).filter(|text| !text.is_empty()));
        }
        item
    };
    if entries.is_empty() { Value::Null } else { entries.into_iter().map(encode).collect() }
}

/// Does to the entries what their way to a Scale and back does, and returns whether the field at `path` has an owner.
///
/// The real server does not know an updater again on the way back, and gives it a second entry for that field.
pub fn through_scale(object: &mut Value, path: &[&str], is_changed: bool) -> bool {
    let (mut entries, replicas) = (decode(object.at(&MANAGED_FIELDS)).unwrap_or_default(), Set::only(path));
    let owns = |entry: &Entry| !entry.fields.intersection(&replicas).is_empty();
    let is_owned = entries.iter().any(owns);
    let mut seconds = Vec::new();
    for entry in entries.iter_mut().filter(|entry| !is_changed && !entry.applied && owns(entry)) {
        entry.fields.subtract(&replicas);
        let api_version = object["apiVersion"].text().into();
        seconds.push(Entry { api_version, time: String::new(), fields: replicas.clone(), ..entry.clone() });
    }
    entries.extend(seconds);
    object.set(&MANAGED_FIELDS, encode(entries));
    is_owned
}

/// A copy of `object` that has no entries, which are often the larger part.
pub fn without_entries(object: &Value) -> Value {
    let copy = |(name, value): (&String, &Value)| (name.clone(), value.clone());
    let field = |(name, value): (&String, &Value)| match value {
        Value::Object(metadata) if name == "metadata" => {
            (name.clone(), metadata.iter().filter(|(name, _)| *name != "managedFields").map(copy).collect())
        }
        _ => copy((name, value)),
    };
    object.entries().map(field).collect()
}

pub fn equal_but_for_entries(old: &Value, new: &Value) -> bool {
    equal_but_for(old, new, &["metadata"]) && equal_but_for(&old["metadata"], &new["metadata"], &["managedFields"])
}

/// Whether two objects differ at most in the times of their entries, which is not worth a write.
pub fn equal_but_for_times(old: &Value, new: &Value) -> bool {
    let (before, after) = (old.at(&MANAGED_FIELDS).items(), new.at(&MANAGED_FIELDS).items());
    equal_but_for_entries(old, new)
        && before.len() == after.len()
        && before.iter().zip(after).all(|(before, after)| equal_but_for(before, after, &["time"]))
}

/// Merges the oldest updates of each API version until few enough are left.
pub fn fold_oldest(entries: &mut Vec<Entry>) {
    while entries.iter().filter(|entry| !entry.applied).count() > MOST_UPDATERS {
        entries.sort_by(|a, b| a.order().cmp(&b.order()));
        let same_version = |a: &Entry, b: &Entry| !a.applied && !b.applied && a.api_version == b.api_version;
        let mut pairs = (0..entries.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let Some((first, second)) = pairs.find(|(first, second)| same_version(&entries[*first], &entries[*second]))
        else {
            return;
        };
        let mut bucket = Entry { manager: ANCIENT.into(), subresource: String::new(), ..entries.remove(second) };
        bucket.fields.add(&entries.remove(first).fields);
        if let Some(index) = entries.iter().position(|entry| entry.is(&bucket)) {
            bucket.fields.add(&entries.remove(index).fields);
        }
        entries.push(bucket);
    }
}
