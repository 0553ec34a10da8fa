//! A set of fields, as `fieldsV1` writes it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::simulated::model::json::Json;
use crate::simulated::schema::{ANY, Schema, Shape};

/// A tree of paths. An element is `f:` and a field's name, `k:` and an item's keys, or `v:` and an item.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    /// Whether the path to here is in the set.
    pub member: bool,
    /// None is empty.
    children: BTreeMap<String, Set>,
}

pub static EMPTY: Set = Set { member: false, children: BTreeMap::new() };

pub fn field_element(name: &str) -> String {
    ["f:", name].concat()
}

impl Set {
    pub fn leaf() -> Self {
        Self { member: true, children: BTreeMap::new() }
    }

    /// The one field at `path`.
    pub fn only(path: &[&str]) -> Self {
        path.iter()
            .rfold(Self::leaf(), |child, name| Self { member: false, children: [(field_element(name), child)].into() })
    }

    /// The fields that an apply of `value` claims.
    pub fn of(schema: &Schema, value: &Value) -> Self {
        let mut set = Self::default();
        if let Some(list) = schema.granular_list() {
            for item in value.items() {
                let Some(element) = list.element(item) else { continue };
                // Twins are owned together, and only as a whole.
                let is_twin = set.children.contains_key(&element);
                set.put(
                    element,
                    if is_twin { Self::leaf() } else { Self { member: true, ..Self::of(&list.items, item) } },
                );
            }
        } else if schema.is_granular_object() && value.is_object() {
            for (name, value) in value.entries() {
                let mut child = Self::of(schema.field(name).unwrap_or(&ANY), value);
                child.member |= !schema.declares(name) || (value.is_void() && !value.is_array());
                set.put(field_element(name), child);
            }
        } else {
            set.member = true;
        }
        set
    }

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub fn child(&self, element: &str) -> &Self {
        self.children.get(element).unwrap_or(&EMPTY)
    }

    pub fn put(&mut self, element: String, child: Self) {
        if !child.is_empty() {
            self.children.insert(element, child);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.member |= other.member;
        for (element, child) in &other.children {
            self.children.entry(element.clone()).or_default().add(child);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        for (element, theirs) in &other.children {
            self.change_child(element, |child| child.subtract(theirs));
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut common = Self { member: self.member && other.member, ..Self::default() };
        for (element, child) in &self.children {
            if let Some(theirs) = other.children.get(element) {
                common.put(element.clone(), child.intersection(theirs));
            }
        }
        common
    }

    /// Removes the field at `path`, and all below it.
    pub fn remove_tree(&mut self, path: &[&str]) {
        match path {
            [] => *self = Self::default(),
            [name, rest @ ..] => self.change_child(&field_element(name), |child| child.remove_tree(rest)),
        }
    }

    pub fn change_child(&mut self, element: &str, change: impl FnOnce(&mut Self)) {
        if let Some(child) = self.children.get_mut(element) {
            change(child);
            if child.is_empty() {
                self.children.remove(element);
            }
        }
    }

    /// Adds each declared field that has a member below it. Nobody owns a struct, but it goes with its last field.
    pub fn with_structs(mut self, schema: &Schema) -> Self {
        for (element, child) in &mut self.children {
            let inner = match (element.strip_prefix("f:"), &schema.shape) {
                (Some(name), _) => {
                    child.member |= schema.declares(name);
                    schema.field(name).unwrap_or(&ANY)
                }
                (None, Shape::List(list)) => &list.items,
                (None, _) => &ANY,
            };
            *child = std::mem::take(child).with_structs(inner);
        }
        self
    }

    /// Each member, as a conflict names it: `.spec.ports[name="web"].port`.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = if self.member { vec![String::new()] } else { Vec::new() };
        for (element, child) in &self.children {
            let step = match element.split_at_checked(2).unwrap_or_default() {
                ("k:", keys) => {
                    let keys: Value = serde_json::from_str(keys).unwrap_or_default();
                    let keys: Vec<_> = keys.entries().map(|(key, value)| format!("{key}={value}")).collect();
                    format!("[{}]", keys.join(","))
                }
                ("v:", value) => format!("[={value}]"),
                (_, name) => format!(".{name}"),
            };
            paths.extend(child.paths().iter().map(|rest| format!("{step}{rest}")));
        }
        paths
    }

    pub fn decode(fields: &Value) -> Option<Self> {
        let mut set = Self::default();
        for (element, value) in fields.as_object()? {
            match element.as_bytes() {
                b"." => set.member = true,
                [b'f' | b'k' | b'v' | b'i', b':', ..] => {
                    let mut child = Self::decode(value)?;
                    child.member |= child.children.is_empty();
                    set.put(element.clone(), child);
                }
                // A later release may have other kinds of element.
                [_, b':', ..] => {}
                _ => return None,
            }
        }
        Some(set)
    }

    pub fn encode(&self) -> Value {
        let mut fields = Map::new();
        if self.member && self.has_children() {
            fields.insert(".".into(), Value::Object(Map::new()));
        }
        fields.extend(self.children.iter().map(|(element, child)| (element.clone(), child.encode())));
        Value::Object(fields)
    }
}
