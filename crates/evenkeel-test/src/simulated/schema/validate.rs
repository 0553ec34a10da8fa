//! Whether a value fits its schema.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Identity, List, Path, Schema, Shape};
use crate::simulated::model::failure::Cause;
use crate::simulated::model::json::Json;

/// Checks a custom resource by its OpenAPI. What is unchanged from `old` passes, as the real server lets it.
pub fn custom(schema: &Schema, value: &Value, old: Option<&Value>, path: Path, causes: &mut Vec<Cause>) {
    let is_root = matches!(path, Path::Root);
    if (!is_root && old == Some(value)) || (value.is_null() && schema.nullable) {
        return;
    }
    if !schema.shape.admits(value) {
        let message = format!("Invalid value: {path} in body must be of type {}", schema.shape.name());
        return causes.push(Cause::new("FieldValueTypeInvalid", path.to_string(), message));
    }
    if !schema.bounds.is_void() {
        bounds(&schema.bounds, value, path, causes);
    }
    match (&schema.shape, value) {
        (Shape::Object(_), Value::Object(fields)) => {
            for (name, value) in fields {
                // The object's own metadata has had its checks, and may hold twins.
                if let Some(field) = schema.field(name).filter(|_| !is_root || name != "metadata") {
                    custom(field, value, old.and_then(|old| old.get(name)), Path::Field(&path, name), causes);
                }
            }
        }
        (Shape::List(list), Value::Array(items)) => list_items(list, items, old.map_or(&[], Json::items), path, causes),
        _ => {}
    }
}

fn list_items(list: &List, items: &[Value], old: &[Value], path: Path, causes: &mut Vec<Cause>) {
    let mut seen = BTreeSet::new();
    for (index, item) in items.iter().enumerate() {
        let (path, element) = (Path::Index(&path, index), list.element(item));
        let is_keyed = matches!(list.identity, Identity::Keys(_));
        let before = old.iter().find(|old| is_keyed && list.element(old) == element);
        custom(&list.items, item, before, path, causes);
        if element.is_some_and(|element| !seen.insert(element)) {
            causes.push(Cause::new("FieldValueDuplicate", path.to_string(), "Duplicate value"));
        }
    }
}

fn bounds(bounds: &Value, value: &Value, path: Path, causes: &mut Vec<Cause>) {
    if bounds["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
        let message = format!("Unsupported value: {value}: supported values: {}", bounds["enum"]);
        causes.push(Cause::new("FieldValueNotSupported", path.to_string(), message));
    }
    let missing = bounds["required"].items().iter().filter(|name| value.get(name.text()).is_none());
    causes.extend(missing.map(|name| Cause::required(Path::Field(&path, name.text()).to_string())));

    let (size, least, most, too_much) = match value {
        Value::Number(number) => (number.as_f64().unwrap_or_default(), "minimum", "maximum", "FieldValueInvalid"),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", "FieldValueTooLong"),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", "FieldValueTooMany"),
        Value::Object(fields) => (fields.len() as f64, "minProperties", "maxProperties", "FieldValueTooMany"),
        _ => return,
    };
    if bounds[least].as_f64().is_some_and(|least| size < least || (size == least && bounds["exclusiveMinimum"] == true))
    {
        causes.push(Cause::invalid(path.to_string(), format_args!("{least} is {}", bounds[least])));
    }
    if bounds[most].as_f64().is_some_and(|most| size > most || (size == most && bounds["exclusiveMaximum"] == true)) {
        causes.push(Cause::new(too_much, path.to_string(), format!("Invalid value: {most} is {}", bounds[most])));
    }
}

/// Checks that the body of an apply can be merged: its fields are known, and its list items are told apart.
pub fn mergeable(schema: &Schema, value: &Value, path: Path) -> Result<(), String> {
    if !fits_for_merging(&schema.shape, value) {
        return Err(format!(".{path}: expected {}", schema.shape.name()));
    }
    for (name, value) in value.entries() {
        let path = Path::Field(&path, name);
        mergeable(schema.field(name).ok_or_else(|| format!(".{path}: field not declared in schema"))?, value, path)?;
    }
    if let Shape::List(list) = &schema.shape {
        let mut seen = BTreeSet::new();
        for (index, item) in value.items().iter().enumerate() {
            if list.identity != Identity::Atomic {
                let element = list.element(item).ok_or_else(|| format!(".{path}: element {index} omits its key"))?;
                if let Some(element) = seen.replace(element) {
                    return Err(format!(".{path}: duplicate entries for key {element}"));
                }
            }
            mergeable(&list.items, item, Path::Index(&path, index))?;
        }
    }
    Ok(())
}

/// Whether each value has its schema's type, without which nobody can be said to own it.
pub fn is_well_typed(schema: &Schema, value: &Value) -> bool {
    fits_for_merging(&schema.shape, value)
        && match &schema.shape {
            Shape::List(list) => value.items().iter().all(|item| is_well_typed(&list.items, item)),
            Shape::Object(_) => {
                value.entries().all(|(name, value)| schema.field(name).is_none_or(|field| is_well_typed(field, value)))
            }
            _ => true,
        }
}

fn fits_for_merging(shape: &Shape, value: &Value) -> bool {
    value.is_null() || shape.admits(value) || (matches!(shape, Shape::Integer) && value.is_number())
}
