//! The fields in which two states of an object differ, under the names that a person would look for.

use crate::model::{HashMap, json::same_scalar};
use serde_json::{Map, Value};
use std::collections::BTreeSet;

/// The members that name the items of a list, in the order in which they are tried.
const ITEM_NAMES: [&str; 6] = ["name", "type", "mountPath", "containerPort", "port", "key"];

#[derive(Clone, Debug, PartialEq)]
pub struct FieldChange {
    /// Such as `spec.template.spec.containers[name=web].image`.
    pub path: String,
    pub before: Shown,
    pub after: Shown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shown {
    Absent,
    Value(Value),
    /// It is a Secret's, or holds a value of one.
    Hidden,
}

pub(super) fn between(before: &Value, after: &Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    walk(Some(before), Some(after), "", &mut changes);
    changes
}

fn walk(before: Option<&Value>, after: Option<&Value>, path: &str, changes: &mut Vec<FieldChange>) {
    if before == after || before.zip(after).is_some_and(|(before, after)| same_scalar(before, after)) {
        return;
    }
    match members(before, after).or_else(|| items(before, after)).filter(|parts| !parts.is_empty()) {
        Some(parts) => {
            for Part { step, before, after } in parts {
                walk(before, after, [path, &step].concat().trim_start_matches('.'), changes);
            }
        }
        None => {
            let [before, after] = [before, after].map(|value| value.cloned().map_or(Shown::Absent, Shown::Value));
            changes.push(FieldChange { path: path.into(), before, after });
        }
    }
}

struct Part<'a> {
    step: String,
    before: Option<&'a Value>,
    after: Option<&'a Value>,
}

fn members<'a>(before: Option<&'a Value>, after: Option<&'a Value>) -> Option<Vec<Part<'a>>> {
    let maps: Vec<&Map<_, _>> = [before, after].into_iter().flatten().map(Value::as_object).collect::<Option<_>>()?;
    let part = |name: &String| {
        let is_plain = !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
        let step = if is_plain { format!(".{name}") } else { format!("[{}]", Value::from(name.as_str())) };
        Part { step, before: before.and_then(|it| it.get(name)), after: after.and_then(|it| it.get(name)) }
    };
    Some(maps.into_iter().flat_map(Map::keys).collect::<BTreeSet<_>>().into_iter().map(part).collect())
}

/// `None` for a list that is best shown whole: one of scalars, or one whose order has changed.
fn items<'a>(before: Option<&'a Value>, after: Option<&'a Value>) -> Option<Vec<Part<'a>>> {
    let (before, after) = (as_list(before)?, as_list(after)?);
    if !before.iter().chain(after).all(Value::is_object) {
        return None;
    }
    let Some([old, new]) = item_names(&[before, after]).and_then(|names| <[_; 2]>::try_from(names).ok()) else {
        let by_position = |at| Part { step: format!("[{at}]"), before: before.get(at), after: after.get(at) };
        return Some((0..before.len().max(after.len())).map(by_position).collect());
    };
    let mut old_places: HashMap<&String, usize> = old.iter().zip(0..).collect();
    let places: Vec<Option<usize>> = new.iter().map(|step| old_places.remove(step)).collect();
    let gone = old.iter().zip(before).filter(|(step, _)| old_places.contains_key(step));
    let gone = gone.map(|(step, item)| Part { step: step.clone(), before: Some(item), after: None });
    let present = new.iter().zip(after).zip(&places);
    let present = present.map(|((step, item), at)| Part {
        step: step.clone(),
        before: at.map(|at| &before[at]),
        after: Some(item),
    });
    places.iter().flatten().is_sorted().then(|| gone.chain(present).collect())
}

/// An absent list is an empty one.
pub(super) fn as_list(value: Option<&Value>) -> Option<&[Value]> {
    value.map_or(Some(&[]), |value| value.as_array().map(Vec::as_slice))
}

/// For each list, the steps to its items, by the first member that tells them apart in all.
pub(super) fn item_names(lists: &[&[Value]]) -> Option<Vec<Vec<String>>> {
    ITEM_NAMES.iter().find_map(|name| lists.iter().map(|items| steps(items, name)).collect())
}

/// A step to each item, if this member tells them apart.
fn steps(items: &[Value], name: &str) -> Option<Vec<String>> {
    let step = |item: &Value| match &item[name] {
        Value::String(text) => Some(format!("[{name}={}]", text.escape_debug())),
        Value::Number(number) => Some(format!("[{name}={number}]")),
        _ => None,
    };
    let steps: Vec<String> = items.iter().map(step).collect::<Option<_>>()?;
    (steps.iter().collect::<BTreeSet<_>>().len() == steps.len()).then_some(steps)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn paths(before: Value, after: Value) -> Vec<String> {
        between(&before, &after).into_iter().map(|change| change.path).collect()
    }

    #[test]
    fn an_item_is_followed_by_its_name_when_others_come_and_go() {
        let before = json!({"env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]});
        let after = json!({"env": [{"name": "B", "value": "3"}, {"name": "C"}]});
        assert_eq!(
            paths(before, after),
            ["env[name=A].name", "env[name=A].value", "env[name=B].value", "env[name=C].name"]
        );
    }

    #[test]
    fn a_new_order_is_a_change_and_so_is_an_empty_map() {
        let list = |names: [&str; 2]| json!({"env": names.map(|name| json!({"name": name}))});
        assert_eq!(paths(list(["A", "B"]), list(["B", "A"])), ["env"]);
        assert_eq!(paths(json!({"a": 1.0}), json!({"a": 1, "emptyDir": {}})), ["emptyDir"]);
        assert_eq!(paths(json!({}), json!({"labels": {"a.b/c\n": ""}})), [r#"labels["a.b/c\n"]"#]);
    }
}
