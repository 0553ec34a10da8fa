//! What decoding does to an object: a built-in kind goes through Go structs, and a custom one is pruned and defaulted.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::{Identity, Object, Path, Schema, Shape, Zero};
use crate::simulated::model::json::Json;
use crate::simulated::model::time;

/// Makes `value` what a Go struct would encode after it had decoded it. Unknown fields are dropped, and noted.
pub fn through_struct(schema: &Schema, value: &mut Value, path: Path, unknown: &mut Vec<String>) -> Result<(), String> {
    if value.is_null() {
        *value = zero(&schema.shape);
    } else if !schema.shape.admits(value) {
        return Err(format!("cannot unmarshal the field {path} as {}", schema.shape.name()));
    }
    match (&schema.shape, &mut *value) {
        (Shape::Object(object), Value::Object(fields)) => return struct_fields(object, fields, path, unknown),
        (Shape::List(list), Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                through_struct(&list.items, item, Path::Index(&path, index), unknown)?;
            }
        }
        (Shape::Bytes, Value::String(text)) if BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).is_err() => {
            return Err(format!("illegal base64 data in the field {path}"));
        }
        (Shape::Time, Value::String(text)) if time::parse(text).is_none() => {
            return Err(format!("cannot parse the field {path} as a time"));
        }
        (Shape::Quantity, Value::Number(number)) => *value = number.to_string().into(),
        _ => {}
    }
    Ok(())
}

fn struct_fields(
    object: &Object,
    fields: &mut Map<String, Value>,
    path: Path,
    unknown: &mut Vec<String>,
) -> Result<(), String> {
    let mut result = Ok(());
    fields.retain(|name, value| {
        let path = Path::Field(&path, name);
        let declared = object.fields.get(name);
        let Some(schema) = declared.or(object.others.as_ref()) else {
            unknown.push(path.to_string());
            return false;
        };
        if declared.is_some() && value.is_null() {
            return false;
        }
        if let Err(error) = through_struct(schema, value, path, unknown) {
            result = Err(error);
        }
        declared.is_none() || !is_omitted(schema, value)
    });
    for (name, schema) in &object.fields {
        let is_always_shown = match schema.zero {
            Zero::Always | Zero::Null => true,
            Zero::Keep | Zero::Omit => false,
        };
        if is_always_shown && !fields.contains_key(name) {
            let mut value = Value::Null;
            if schema.zero == Zero::Always {
                through_struct(schema, &mut value, path, unknown)?;
            }
            fields.insert(name.clone(), value);
        }
    }
    result
}

fn is_omitted(schema: &Schema, value: &Value) -> bool {
    match &schema.shape {
        Shape::List(_) | Shape::Object(Object { others: Some(_), .. }) => value.is_void(),
        shape => schema.zero == Zero::Omit && *value == zero(shape),
    }
}

fn zero(shape: &Shape) -> Value {
    match shape {
        Shape::Any | Shape::Time => Value::Null,
        Shape::Boolean => false.into(),
        Shape::Integer | Shape::Number | Shape::IntOrString => 0.into(),
        Shape::String | Shape::Bytes => "".into(),
        Shape::Quantity => "0".into(),
        Shape::List(_) => Value::Array(Vec::new()),
        Shape::Object(_) => Value::Object(Map::new()),
    }
}

/// Drops and notes the unknown fields of a custom resource, and drops the nulls that mean nothing.
pub fn prune(schema: &Schema, value: &mut Value, path: Path, unknown: &mut Vec<String>) {
    match (&schema.shape, value) {
        (Shape::Object(_), Value::Object(fields)) => fields.retain(|name, value| {
            let path = Path::Field(&path, name);
            let Some(field) = schema.field(name) else {
                unknown.push(path.to_string());
                return false;
            };
            prune(field, value, path, unknown);
            !value.is_null() || field.nullable || field.default.is_some()
        }),
        (Shape::List(list), Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                prune(&list.items, item, Path::Index(&path, index), unknown);
            }
        }
        _ => {}
    }
}

/// Fills in the defaults of a built-in kind's list keys, such as a port's protocol, since `managedFields` has them.
pub fn default_keys(schema: &Schema, value: &mut Value) {
    match (&schema.shape, value) {
        (Shape::Object(object), Value::Object(fields)) => {
            for (name, value) in fields.iter_mut().filter(|(_, value)| value.is_object() || value.is_array()) {
                if let Some(field) = object.fields.get(name) {
                    default_keys(field, value);
                }
            }
        }
        (Shape::List(list), Value::Array(items)) => {
            let keys = if let Identity::Keys(keys) = &list.identity { &keys[..] } else { &[] };
            for item in items {
                for key in keys {
                    let default = list.items.field(key).and_then(|field| field.default.as_ref());
                    if let Some(default) = default.filter(|default| *default != "" && item[key].is_null()) {
                        item.set(&[key], default.clone());
                    }
                }
                default_keys(&list.items, item);
            }
        }
        _ => {}
    }
}

/// Fills in the defaults of a custom resource.
pub fn default(schema: &Schema, value: &mut Value) {
    if let (true, false, Some(default)) = (value.is_null(), schema.nullable, &schema.default) {
        *value = default.clone();
    }
    match (&schema.shape, value) {
        (Shape::Object(object), Value::Object(fields)) => {
            for (name, field) in &object.fields {
                if let Some(default) = &field.default {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            for (name, value) in fields {
                if let Some(field) = schema.field(name) {
                    default(field, value);
                }
            }
        }
        (Shape::List(list), Value::Array(items)) => items.iter_mut().for_each(|item| default(&list.items, item)),
        _ => {}
    }
}

/// Writes `1.0` as `1`, as Go does.
pub fn whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15) {
                *value = (whole as i64).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers),
        _ => {}
    }
}
