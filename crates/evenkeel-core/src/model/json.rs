//! Differences between JSON values.

use super::digest;
use serde_json::{Map, Value, json};

/// The JSON merge patch (RFC 7386) that turns `before` into `after`.
pub fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (before, after) else { return after.clone() };
    let removed = before.keys().filter(|key| !after.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    let changed =
        changed.map(|(key, value)| (key.clone(), merge_patch(before.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect())
}

/// The JSON patch (RFC 6902) that turns `before` into `after`. Unlike a merge patch, it can set a null.
pub fn json_patch(before: &Value, after: &Value) -> Vec<Value> {
    fn walk(before: &Value, after: &Value, path: &str, operations: &mut Vec<Value>) {
        let (Value::Object(before), Value::Object(after)) = (before, after) else {
            return operations.push(json!({"op": "add", "path": path, "value": after}));
        };
        for name in before.keys().filter(|name| !after.contains_key(*name)) {
            operations.push(json!({"op": "remove", "path": pointer_to(path, name)}));
        }
        for (name, new) in after.iter().filter(|(name, new)| before.get(*name) != Some(new)) {
            walk(before.get(name).unwrap_or(&Value::Null), new, &pointer_to(path, name), operations);
        }
    }
    let mut operations = Vec::new();
    walk(before, after, "", &mut operations);
    operations
}

/// The JSON pointer to a member of what `parent` points to.
pub fn pointer_to(parent: &str, name: &str) -> String {
    format!("{parent}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// Whether `test` holds of the value, or of anything inside it.
pub fn holds_anywhere(value: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    test(value)
        || match value {
            Value::Object(members) => members.values().any(|member| holds_anywhere(member, test)),
            Value::Array(items) => items.iter().any(|item| holds_anywhere(item, test)),
            _ => false,
        }
}

pub fn has_null(value: &Value) -> bool {
    holds_anywhere(value, &Value::is_null)
}

/// Whether it is `{}` or `[]`.
pub fn is_empty_collection(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// Drops the members that are `null`, at any depth.
pub fn without_nulls(mut value: Value) -> Value {
    drop_nulls(&mut value);
    value
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls(member);
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Whether two scalars are equal, taking `1.0` for `1` as the server does.
pub fn same_scalar(a: &Value, b: &Value) -> bool {
    const EXACT: f64 = (1_u64 << 53) as f64;
    a == b || a.as_f64().is_some_and(|a| a.abs() < EXACT && b.as_f64() == Some(a))
}

/// The paths at which `stored` does not hold what `sent` does. They name fields and never values.
pub fn differences(sent: &Value, stored: &Value) -> Vec<Vec<String>> {
    fn walk(sent: &Value, stored: &Value, path: &mut Vec<String>, found: &mut Vec<Vec<String>>) {
        let members: Vec<(String, &Value, &Value)> = match (sent, stored) {
            (Value::Object(sent), _) => sent.iter().map(|(key, value)| (key.clone(), value, &stored[key])).collect(),
            (Value::Array(sent), Value::Array(stored)) if sent.len() == stored.len() => {
                sent.iter().zip(stored).enumerate().map(|(at, (sent, stored))| (at.to_string(), sent, stored)).collect()
            }
            _ if same_scalar(sent, stored) => return,
            _ => return found.push(path.clone()),
        };
        for (step, sent, stored) in members {
            path.push(step);
            walk(sent, stored, path, found);
            path.pop();
        }
    }
    let mut found = Vec::new();
    walk(sent, stored, &mut Vec::new(), &mut found);
    found
}

/// A digest that ignores the order of list items, so that a reshuffled intent counts as the same one.
pub fn digest_ignoring_order(value: &Value) -> u64 {
    match value {
        Value::Object(members) => {
            members.iter().map(|(key, value)| digest((key, digest_ignoring_order(value)))).fold(1, u64::wrapping_add)
        }
        Value::Array(items) => digest(items.iter().map(digest_ignoring_order).fold(2, u64::wrapping_add)),
        scalar => digest(scalar),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_patch_holds_only_the_difference() {
        let (before, after) = (json!({"a": {"b": 1, "c": 2}, "d": 3}), json!({"a": {"b": 1, "e": 4}, "d": 3}));
        assert_eq!(merge_patch(&before, &after), json!({"a": {"c": null, "e": 4}}));
    }
}
