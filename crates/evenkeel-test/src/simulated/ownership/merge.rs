//! What an apply does to the values of an object.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Versions;
use super::entry::Entry;
use super::set::{Set, field_element};
use crate::simulated::model::json::Json;
use crate::simulated::model::webhook::Stop;
use crate::simulated::schema::{ANY, List, Schema};

/// Lays `applied` over `live`.
pub fn merge(schema: &Schema, live: &mut Value, applied: Value) {
    if live.is_void() {
        *live = applied;
    } else if let Some(list) = schema.granular_list() {
        *live = Value::Array(merge_items(list, live.items(), applied.items()));
    } else {
        match (live, applied) {
            (Value::Object(fields), Value::Object(applied)) if schema.is_granular_object() => {
                for (name, value) in applied {
                    match fields.get_mut(&name) {
                        Some(old) => merge(schema.field(&name).unwrap_or(&ANY), old, value),
                        None => drop(fields.insert(name, value)),
                    }
                }
            }
            // A null says nothing about the fields that are there.
            (Value::Object(_), Value::Null) if schema.is_granular_object() => {}
            (live, applied) => *live = applied,
        }
    }
}

/// The applied items keep their order. The others keep their places among those that have not moved.
fn merge_items(list: &List, live: &[Value], applied: &[Value]) -> Vec<Value> {
    let elements = |items: &[Value]| items.iter().map(|item| list.element(item)).collect::<Vec<_>>();
    let (live_elements, applied_elements) = (elements(live), elements(applied));
    let merged_item = |index: usize| {
        let mut twins = live.iter().zip(&live_elements).filter(|(_, element)| **element == applied_elements[index]);
        let mut item = match (twins.next(), twins.next()) {
            (Some((old, _)), None) => old.clone(),
            _ => Value::Null,
        };
        merge(&list.items, &mut item, applied[index].clone());
        item
    };
    let mut merged = Vec::new();
    let mut next = 0;
    for (item, element) in live.iter().zip(&live_elements) {
        let next_shared = (next..applied.len()).find(|index| live_elements.contains(&applied_elements[*index]));
        if !applied_elements.contains(element) {
            merged.push(item.clone());
        } else if let Some(shared) = next_shared.filter(|index| applied_elements[*index] == *element) {
            merged.extend((next..=shared).map(merged_item));
            next = shared + 1;
        } else if next_shared.is_none() && next < applied.len() {
            merged.push(merged_item(next));
            next += 1;
        }
    }
    merged.extend((next..applied.len()).map(merged_item));
    merged
}

/// Removes what the applier owned `before`, unless it is in `owned`: what anybody owns now, by API version.
pub fn prune(
    versions: &dyn Versions,
    merged: &Value,
    before: &Entry,
    owned: BTreeMap<&str, Set>,
) -> Result<Value, Stop> {
    let Some(schema) = versions.schema(&before.api_version) else { return Ok(merged.clone()) };
    let given_up = before.fields.clone().with_structs(schema);
    let original = versions.convert(merged, &before.api_version)?;
    let mut pruned = without(schema, &original, &given_up);

    let mut owned: Vec<_> = owned.into_iter().collect();
    owned.sort_by_key(|(api_version, _)| *api_version != before.api_version);
    for (api_version, fields) in owned {
        let Some(schema) = versions.schema(api_version) else { continue };
        let whole = versions.convert(merged, api_version)?;
        let mut doomed = lost(schema, &whole, &*versions.convert(&pruned, api_version)?);
        doomed.subtract(&fields.with_structs(schema));
        pruned = without(schema, &whole, &doomed);
    }
    // What the applier never owned goes only with its parent.
    let doomed = lost(schema, &original, &*versions.convert(&pruned, &before.api_version)?);
    Ok(without(schema, &original, &doomed.intersection(&given_up)))
}

/// The fields of `whole` that `part` lacks.
fn lost(schema: &Schema, whole: &Value, part: &Value) -> Set {
    let mut fields = Set::of(schema, whole).with_structs(schema);
    fields.subtract(&Set::of(schema, part).with_structs(schema));
    fields
}

/// A list or an object that loses all it had becomes null, as on the real server.
fn without(schema: &Schema, value: &Value, doomed: &Set) -> Value {
    if !doomed.has_children() {
        return value.clone();
    }
    let survivor =
        |schema: &Schema, value: &Value, doomed: &Set| (!doomed.member).then(|| without(schema, value, doomed));
    let rest: Value = if let Some(list) = schema.granular_list() {
        let item = |item| survivor(&list.items, item, doomed.child(&list.element(item).unwrap_or_default()));
        value.items().iter().filter_map(item).collect()
    } else if value.is_object() {
        let field = |(name, value): (&String, &Value)| {
            Some((
                name.clone(),
                survivor(schema.field(name).unwrap_or(&ANY), value, doomed.child(&field_element(name)))?,
            ))
        };
        value.entries().filter_map(field).collect()
    } else {
        return value.clone();
    };
    if rest.is_void() { Value::Null } else { rest }
}
