//! The strategic merge patch.

use serde_json::{Map, Value};

use super::{ANY, List, Schema, Shape};
use crate::simulated::model::failure::Failure;
use crate::simulated::model::json::Json;

const DIRECTIVE: &str = "$patch";
const RETAIN: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE: &str = "$deleteFromPrimitiveList/";

/// Patches the object `target`.
pub fn patch(schema: &Schema, target: &mut Value, changes: &Value) -> Result<(), Failure> {
    if let Some(directive) = changes.get(DIRECTIVE) {
        *target = match directive.text() {
            "replace" => changes.clone(),
            "delete" => Value::Object(Map::new()),
            _ => return Err(Failure::unclassified(format!("unknown patch type: {directive}"))),
        };
        target.remove(&[DIRECTIVE]);
        return Ok(());
    }
    if let (Some(retained), Some(fields)) = (changes.get(RETAIN), target.as_object_mut()) {
        let is_stray =
            |(name, value): (&String, &Value)| !name.starts_with('$') && !value.is_null() && !retained.has(name);
        if changes.entries().any(is_stray) {
            return Err(Failure::bad_request("invalid patch format of retainKeys"));
        }
        fields.retain(|name, _| retained.has(name));
    }
    // Order goes by the lists as they were before the patch.
    let orders = changes.entries().filter_map(|(name, order)| Some((name.strip_prefix(ORDER)?, order)));
    let orders: Vec<_> = orders.map(|(name, order)| (name, order, target[name].clone())).collect();

    for (name, change) in changes.entries().filter(|(name, _)| *name != RETAIN && !name.starts_with(ORDER)) {
        if let Some(name) = name.strip_prefix(DELETE) {
            if let Some(Value::Array(items)) = target.get_mut(name) {
                items.retain(|item| !change.items().contains(item));
            }
            continue;
        }
        let field = schema.field(name).unwrap_or(&ANY);
        match (target.get_mut(name), change, &field.shape) {
            (Some(old @ Value::Object(_)), Value::Object(_), _) => patch(field, old, change)?,
            (Some(Value::Array(old)), Value::Array(new), Shape::List(list @ List { patch_key: Some(key), .. })) => {
                *old = merge_list(&list.items, key, old, new)?;
            }
            (Some(Value::Array(_)), Value::Array(_), _) => target.set(&[name], change.clone()),
            _ => target.set(&[name], without_directives(change).unwrap_or_default()),
        }
    }
    for (name, order, before) in orders {
        if let (Some(Value::Array(items)), Some(Shape::List(list))) =
            (target.get_mut(name), schema.field(name).map(|field| &field.shape))
        {
            let key = list.patch_key.as_deref().unwrap_or_default();
            *items = arrange(std::mem::take(items), key, order.items(), before.items());
        }
    }
    Ok(())
}

/// A value that has nothing to merge with loses its nulls, and each object that holds a directive.
fn without_directives(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Object(fields) if fields.contains_key(DIRECTIVE) => None,
        Value::Object(fields) => {
            Some(fields.iter().filter_map(|(name, value)| Some((name.clone(), without_directives(value)?))).collect())
        }
        Value::Array(items) => Some(items.iter().filter_map(without_directives).collect()),
        scalar => Some(scalar.clone()),
    }
}

fn identity<'a>(item: &'a Value, key: &str) -> &'a Value {
    if key.is_empty() { item } else { &item[key] }
}

fn position(list: &[Value], item: &Value, key: &str) -> Option<usize> {
    list.iter().position(|other| identity(other, key) == identity(item, key))
}

fn merge_list(items: &Schema, key: &str, old: &[Value], changes: &[Value]) -> Result<Vec<Value>, Failure> {
    let (directives, changes): (Vec<_>, Vec<_>) =
        changes.iter().cloned().partition(|item| item.get(DIRECTIVE).is_some());
    let keyless =
        |item: &Value| Failure::unclassified(format!("map: {item} does not contain declared merge key: {key}"));
    let mut old = old.to_vec();
    for item in &directives {
        match item[DIRECTIVE].text() {
            "replace" => return Ok(changes),
            "delete" if item.get(key).is_none() => return Err(keyless(item)),
            "delete" => old.retain(|other| other[key] != item[key]),
            other => return Err(Failure::unclassified(format!("unknown patch type: {other}"))),
        }
    }
    let is_first = |(index, item): &(usize, &Value)| !key.is_empty() || position(&old, item, key) == Some(*index);
    let mut merged: Vec<_> = old.iter().enumerate().filter(is_first).map(|(_, item)| item.clone()).collect();
    for change in &changes {
        if identity(change, key).is_null() {
            return Err(keyless(change));
        }
        match position(&merged, change, key) {
            Some(index) if !key.is_empty() => patch(items, &mut merged[index], change)?,
            Some(_) => {}
            None => merged.push(change.clone()),
        }
    }
    Ok(arrange(merged, key, &changes, &old))
}

/// The items that `order` names take its order. Each other item goes before the first of them that it used to precede.
fn arrange(items: Vec<Value>, key: &str, order: &[Value], old: &[Value]) -> Vec<Value> {
    let (mut named, mut others): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| position(order, item, key).is_some());
    named.sort_by_key(|item| position(order, item, key));
    others.sort_by_key(|item| position(old, item, key));
    let mut others = others.into_iter().peekable();
    let mut arranged = Vec::new();
    for item in named {
        let place = position(old, &item, key);
        let precedes = |other: &Value| position(old, other, key).zip(place).is_some_and(|(other, place)| other < place);
        arranged.extend(std::iter::from_fn(|| others.next_if(precedes)));
        arranged.push(item);
    }
    arranged.extend(others);
    arranged
}
