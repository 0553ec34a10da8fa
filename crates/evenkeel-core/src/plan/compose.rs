//! Laying one dry run over another.
//!
//! The server answers each from the stored object, as if the run had planned nothing before it.

use super::fields::{as_list, item_names};
use crate::{
    model::{HashMap, json::is_empty_collection},
    object::difference::entries,
};
use serde_json::{Map, Value};

/// One place in three states of an object. `None` is its absence.
#[derive(Clone, Copy)]
pub(super) struct States<'a> {
    pub planned: Option<&'a Value>,
    pub stored: Option<&'a Value>,
    pub answer: Option<&'a Value>,
    /// The write merges a list item by item, and does not replace it.
    pub merges_lists: bool,
}

impl<'a> States<'a> {
    fn member(self, name: &str) -> Self {
        let [planned, stored, answer] = [self.planned, self.stored, self.answer].map(|it| it?.get(name));
        Self { planned, stored, answer, ..self }
    }

    /// The answer wherever it differs from what is stored, or a body has `named` the place. Elsewhere, what was planned.
    pub fn compose(self, named: &[&Value]) -> Option<Value> {
        let Self { planned, stored, answer, merges_lists } = self;
        if named.is_empty() && answer == stored {
            return planned.cloned();
        }
        if merges_lists
            && planned != stored
            && let Some(items) = self.compose_items(named)
        {
            return Some(items.into());
        }
        let is_map = |value: Option<&Value>| value.is_none_or(Value::is_object);
        if planned.is_none() && stored.is_none()
            || ![planned, stored, answer].into_iter().all(is_map)
            || !named.iter().all(|body| body.is_object())
        {
            return answer.cloned();
        }
        let mut members = Map::new();
        for name in [planned, answer].into_iter().flatten().filter_map(Value::as_object).flat_map(Map::keys) {
            if !members.contains_key(name) {
                let named: Vec<&Value> = named.iter().filter_map(|body| body.get(name)).collect();
                members.extend(self.member(name).compose(&named).map(|value| (name.clone(), value)));
            }
        }
        Some(Value::Object(members)).filter(|composed| answer.is_some() || !is_empty_collection(composed))
    }

    /// `None` unless all are lists whose items have names.
    fn compose_items(self, named: &[&Value]) -> Option<Vec<Value>> {
        let all = [self.planned, self.answer, self.stored].into_iter().chain(named.iter().copied().map(Some));
        let lists: Vec<&[Value]> = all.map(as_list).collect::<Option<_>>()?;
        let names = item_names(&lists).filter(|_| self.answer.is_some())?;
        let by_name: Vec<HashMap<&String, &Value>> =
            names.iter().zip(&lists).map(|(names, items)| names.iter().zip(*items).collect()).collect();
        let ([planned, answer, stored], named) = by_name.split_first_chunk()?;
        let item = |name: &String| {
            let [planned, stored, answer] = [planned, stored, answer].map(|items| items.get(name).copied());
            let named: Vec<&Value> = named.iter().filter_map(|items| items.get(name).copied()).collect();
            States { planned, stored, answer, ..self }.compose(&named)
        };
        Some(
            names[0]
                .iter()
                .chain(names[1].iter().filter(|name| !planned.contains_key(name)))
                .filter_map(item)
                .collect(),
        )
    }
}

/// The `managedFields` of what was planned, with one author's entries as the answer has them.
pub(super) fn managed_fields(planned: &Value, answer: &Value, manager: &str, subresource: Option<&str>) -> Value {
    let is_authors = |entry: &&Value| entry["manager"] == manager && entry["subresource"].as_str() == subresource;
    let authors: Vec<&Value> = entries(answer).filter(is_authors).collect();
    let is_replaced =
        |entry: &&Value| is_authors(entry) && authors.iter().any(|it| it["operation"] == entry["operation"]);
    entries(planned).filter(|entry| !is_replaced(entry)).chain(authors.iter().copied()).cloned().collect()
}

/// Applies a JSON merge patch.
pub(super) fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(members) = patch else { return target.clone_from(patch) };
    let mut merged = if let Value::Object(present) = target.take() { present } else { Map::new() };
    for (name, member) in members {
        match member {
            Value::Null => drop(merged.remove(name)),
            _ => merge(merged.entry(name).or_insert(Value::Null), member),
        }
    }
    *target = Value::Object(merged);
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn compose(planned: Value, stored: Value, answer: Value, named: &[&Value]) -> Value {
        States { planned: Some(&planned), stored: Some(&stored), answer: Some(&answer), merges_lists: true }
            .compose(named)
            .unwrap()
    }

    #[test]
    fn each_write_keeps_what_the_other_has_changed() {
        let (planned, answer) = (json!({"spec": {"a": 2}, "labels": {"x": "1"}}), json!({"spec": {"a": 1, "b": 3}}));
        let composed = compose(planned, json!({"spec": {"a": 1}}), answer, &[&json!({"spec": {"b": 3}})]);
        assert_eq!(composed, json!({"spec": {"a": 2, "b": 3}, "labels": {"x": "1"}}));
    }

    #[test]
    fn a_write_that_restores_the_stored_value_undoes_the_planned_one() {
        let stored = json!({"spec": {"a": 1}});
        let planned = json!({"spec": {"a": 2, "b": 2}, "data": {"k": "v"}});
        let named = json!({"spec": {"a": 1}, "data": {"k": null}});
        assert_eq!(compose(planned, stored.clone(), stored, &[&named]), json!({"spec": {"a": 1, "b": 2}}));
    }

    #[test]
    fn a_write_to_one_item_keeps_what_was_planned_for_another() {
        let list =
            |web: &str, side: &str| json!({"c": [{"name": "web", "image": web}, {"name": "side", "image": side}]});
        let named = json!({"c": [{"name": "side", "image": "2"}]});
        assert_eq!(compose(list("2", "1"), list("1", "1"), list("1", "2"), &[&named]), list("2", "2"));
    }

    #[test]
    fn what_was_planned_away_stays_away() {
        let stored = json!({"data": {"old": "1"}});
        let answer = json!({"data": {"old": "1", "new": "2"}});
        assert_eq!(
            compose(json!({}), stored, answer, &[&json!({"data": {"new": "2"}})]),
            json!({"data": {"new": "2"}})
        );
    }
}
