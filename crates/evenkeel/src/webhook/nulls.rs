//! Telling a `null` that is data, as in a chart's values, from one that only stands for a field's `None`.

use crate::model::json::without_nulls;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// `object` as JSON, without the nulls that its type writes for absent fields, unless `original` has them too.
///
/// A conversion must give back what was stored. `to_sparse_json`, which is for writes, would not: it drops every `None`,
/// even one that stands for a stored null or is a map's value, and keeps a `Value::Null` that stands for an absent field.
pub(super) fn to_lossless_json<T: Serialize + DeserializeOwned>(
    object: &T,
    original: &Value,
) -> serde_json::Result<Value> {
    let mut json = serde_json::to_value(object)?;
    let bare = without_nulls(json.clone());
    if bare == json {
        return Ok(json);
    }
    // A null that comes back after all have been left out is the type's own.
    let echo = match serde_json::from_value::<T>(bare) {
        Ok(decoded) => serde_json::to_value(decoded)?,
        // The type needs one of them.
        Err(_) if T::deserialize(&json).is_ok() => Value::Null,
        // It cannot read what it writes, so there is no telling. Most nulls are a `None`.
        Err(_) => json.clone(),
    };
    drop_echoed(&mut json, &echo, original);
    Ok(json)
}

fn drop_echoed(json: &mut Value, echo: &Value, original: &Value) {
    match json {
        Value::Object(members) => members.retain(|name, value| {
            drop_echoed(value, &echo[name], &original[name]);
            let is_null_in = |other: &Value| other.get(name).is_some_and(Value::is_null);
            !value.is_null() || !is_null_in(echo) || is_null_in(original)
        }),
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, item)| drop_echoed(item, &echo[at], &original[at]));
        }
        _ => {}
    }
}
