//! Which fields a write changes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::set::{Set, field_element};
use crate::simulated::model::json::Json;
use crate::simulated::schema::{ANY, List, Schema};

#[derive(Default)]
pub struct Difference {
    /// Added or given another value.
    pub changed: Set,
    pub removed: Set,
}

impl Difference {
    pub fn between(schema: &Schema, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut difference = Self::default();
        if old == new {
            return difference;
        }
        let (before, after) = (old.unwrap_or(&Value::Null), new.unwrap_or(&Value::Null));
        let is_leaf = if before.is_void() && after.is_void() {
            true
        } else if let Some(list) = schema.granular_list() {
            difference.of_items(list, before, after);
            false
        } else if schema.is_granular_object() && (before.is_object() || after.is_object()) {
            difference.of_fields(schema, before, after);
            // Where any JSON may stand, an object can become something else.
            [before, after].iter().any(|side| !side.is_object() && !side.is_null())
        } else {
            true
        };
        difference.changed.member = new.is_some() && (old.is_none() || is_leaf);
        difference.removed.member = new.is_none();
        difference
    }

    fn of_fields(&mut self, schema: &Schema, old: &Value, new: &Value) {
        let added = new.entries().filter(|(name, _)| old.get(name).is_none());
        for (name, _) in old.entries().chain(added) {
            let inner = Self::between(schema.field(name).unwrap_or(&ANY), old.get(name), new.get(name));
            self.put(|| field_element(name), inner);
        }
    }

    fn of_items(&mut self, list: &List, old: &Value, new: &Value) {
        let mut pairs = BTreeMap::<String, [Vec<&Value>; 2]>::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            for item in items.items() {
                pairs.entry(list.element(item).unwrap_or_default()).or_default()[side].push(item);
            }
        }
        pairs.remove("");
        for (element, [old, new]) in pairs.iter().filter(|(_, [old, new])| old != new) {
            let mut inner = Self::between(&list.items, only(old), only(new));
            // Items that share a key count as one, which has no inside.
            inner.changed.member |= new.len() > 1;
            inner.removed.member |= old.len() > 1 && new.len() < 2;
            self.put(|| element.clone(), inner);
        }
    }

    fn put(&mut self, element: impl Fn() -> String, inner: Self) {
        for (set, child) in [(&mut self.changed, inner.changed), (&mut self.removed, inner.removed)] {
            if !child.is_empty() {
                set.put(element(), child);
            }
        }
    }
}

fn only<'a>(items: &[&'a Value]) -> Option<&'a Value> {
    match items {
        [item] => Some(item),
        _ => None,
    }
}
