//! Differences between JSON values.

use super::{HashMap, digest};
use serde_json::{Map, Value};
use std::collections::VecDeque;

/// The JSON merge patch (RFC 7386) that turns `before` into `after`.
pub(crate) fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (before, after) else { return after.clone() };
    let removed = before.keys().filter(|key| !after.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    let changed =
        changed.map(|(key, value)| (key.clone(), merge_patch(before.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect())
}

/// Makes on `whole` the edit that turned `before` into `after`, where those are a Rust type's view of `whole`.
/// What the type does not model survives, inside lists too.
pub(crate) fn rebase(whole: &Value, before: &Value, after: &Value) -> Value {
    match (whole, before, after) {
        _ if before == after => whole.clone(),
        (Value::Object(whole), Value::Object(before), Value::Object(after)) => {
            let mut merged = whole.clone();
            merged.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, new) in after.iter().filter(|(key, new)| before.get(*key) != Some(new)) {
                let nothing = Value::Object(Map::new());
                let old = before.get(key).filter(|old| !old.is_null()).unwrap_or(&nothing);
                match (new, whole.get(key)) {
                    (Value::Null, _) => merged.remove(key),
                    (_, Some(stored)) if old != new => merged.insert(key.clone(), rebase(stored, old, new)),
                    _ => merged.insert(key.clone(), without_nulls(new.clone())),
                };
            }
            Value::Object(merged)
        }
        (Value::Array(whole), Value::Array(before), Value::Array(after)) if whole.len() == before.len() => {
            let items = after.iter().zip(origins(before, after));
            items
                .map(|(new, origin)| origin.map_or_else(|| new.clone(), |at| rebase(&whole[at], &before[at], new)))
                .collect()
        }
        _ => after.clone(),
    }
}

/// For each item of `after`, the item of `before` that it came from: an equal one, else one of the same name, else,
/// for an item without a name in a list that kept its length, the one in its place.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let mut origins = vec![None; after.len()];
    let mut taken = vec![false; before.len()];
    let identities: [fn(&Value) -> Option<&Value>; 2] = [|item| Some(item), |item| item.get("name")];
    for identity in identities {
        let mut free = HashMap::<&Value, VecDeque<usize>>::default();
        for (at, item) in before.iter().enumerate().filter(|(at, _)| !taken[*at]) {
            if let Some(identity) = identity(item) {
                free.entry(identity).or_default().push_back(at);
            }
        }
        for (origin, item) in origins.iter_mut().zip(after).filter(|(origin, _)| origin.is_none()) {
            *origin = identity(item).and_then(|identity| free.get_mut(identity)?.pop_front());
            origin.inspect(|at| taken[*at] = true);
        }
    }
    for (at, origin) in origins.iter_mut().enumerate() {
        if origin.is_none() && before.len() == after.len() && !taken[at] && after[at].get("name").is_none() {
            *origin = Some(at);
        }
    }
    origins
}

/// Drops the members that are `null`, at any depth.
pub(crate) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            let present = members.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(present.map(|(key, value)| (key, without_nulls(value))).collect())
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        scalar => scalar,
    }
}

/// Whether two scalars are equal, taking `1.0` for `1` as the server does.
pub(crate) fn same_scalar(a: &Value, b: &Value) -> bool {
    const EXACT: f64 = (1_u64 << 53) as f64;
    a == b || a.as_f64().is_some_and(|a| a.abs() < EXACT && b.as_f64() == Some(a))
}

/// The paths at which `stored` does not hold what `sent` does. They name fields and never values.
pub(crate) fn differences(sent: &Value, stored: &Value) -> Vec<Vec<String>> {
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
pub(crate) fn unordered_digest(value: &Value) -> u64 {
    match value {
        Value::Object(members) => {
            members.iter().map(|(key, value)| digest((key, unordered_digest(value)))).fold(1, u64::wrapping_add)
        }
        Value::Array(items) => digest(items.iter().map(unordered_digest).fold(2, u64::wrapping_add)),
        scalar => digest(scalar),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_merge_patch_holds_only_the_difference() {
        let (before, after) = (json!({"a": {"b": 1, "c": 2}, "d": 3}), json!({"a": {"b": 1, "e": 4}, "d": 3}));
        assert_eq!(merge_patch(&before, &after), json!({"a": {"c": null, "e": 4}}));
    }

    #[test]
    fn an_edit_through_a_narrow_type_keeps_what_the_type_lacks() {
        let whole =
            json!({"x": 1, "list": [{"name": "a", "image": "1", "port": 80}, {"name": "b", "image": "1", "port": 81}]});
        let before = json!({"unset": null, "list": [{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]});
        let after = json!({"unset": null, "list": [{"name": "new", "image": "3"}, {"name": "b", "image": "2"}]});
        assert_eq!(
            rebase(&whole, &before, &after),
            json!({"x": 1, "list": [{"name": "new", "image": "3"}, {"name": "b", "image": "2", "port": 81}]})
        );
    }
}
