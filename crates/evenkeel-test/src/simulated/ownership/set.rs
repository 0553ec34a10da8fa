//! A set of fields, as `fieldsV1` writes it.

use serde_json::{Map, Value};

use crate::simulated::model::json::Json;
use crate::simulated::schema::{ANY, Schema, Shape};

/// A tree of paths. An element is `f:` and a field's name, `k:` and an item's keys, or `v:` and an item.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    /// Whether the path to here is in the set.
    pub member: bool,
    /// Sorted by element, and none is empty. Most sets have very few, for which a map costs much more.
    children: Vec<(String, Set)>,
}

pub static EMPTY: Set = Set { member: false, children: Vec::new() };

pub fn field_element(name: &str) -> String {
    ["f:", name].concat()
}

impl Set {
    pub fn leaf() -> Self {
        Self { member: true, children: Vec::new() }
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
                let is_twin = set.find(&element).is_ok();
                set.put(
                    element,
                    if is_twin { Self::leaf() } else { Self { member: true, ..Self::of(&list.items, item) } },
                );
            }
        } else if schema.is_granular_object() && value.is_object() {
            for (name, value) in value.entries() {
                let (field, is_declared) = schema.member(name);
                let mut child = Self::of(field, value);
                child.member |= !is_declared || (value.is_void() && !value.is_array());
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

    /// Whether each member of `other` is a member here.
    pub fn includes(&self, other: &Self) -> bool {
        (self.member || !other.member)
            && other.children.iter().all(|(element, theirs)| self.child(element).includes(theirs))
    }

    pub fn child(&self, element: &str) -> &Self {
        self.find(element).map_or(&EMPTY, |at| &self.children[at].1)
    }

    /// Where the child is, or would be.
    fn find(&self, element: &str) -> Result<usize, usize> {
        match self.children.last() {
            // Children mostly come in order.
            Some((last, _)) if last.as_str() < element => Err(self.children.len()),
            _ => self.children.binary_search_by(|(other, _)| other.as_str().cmp(element)),
        }
    }

    pub fn put(&mut self, element: String, child: Self) {
        match self.find(&element) {
            _ if child.is_empty() => {}
            Ok(at) => self.children[at].1 = child,
            Err(at) => self.children.insert(at, (element, child)),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.member |= other.member;
        for (element, child) in &other.children {
            match self.find(element) {
                Ok(at) => self.children[at].1.add(child),
                Err(at) => self.children.insert(at, (element.clone(), child.clone())),
            }
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        if other.has_children() {
            self.children.retain_mut(|(element, child)| {
                child.subtract(other.child(element));
                !child.is_empty()
            });
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut common = Self { member: self.member && other.member, ..Self::default() };
        for (element, child) in &self.children {
            if let Ok(at) = other.find(element) {
                common.put(element.clone(), child.intersection(&other.children[at].1));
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

    /// Removes the fields with these names, and all below them.
    pub fn remove_fields(&mut self, names: &[&str]) {
        self.children.retain(|(element, _)| element.strip_prefix("f:").is_none_or(|name| !names.contains(&name)));
    }

    pub fn change_child(&mut self, element: &str, change: impl FnOnce(&mut Self)) {
        if let Ok(at) = self.find(element) {
            change(&mut self.children[at].1);
            if self.children[at].1.is_empty() {
                self.children.remove(at);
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

    pub fn encode(self) -> Value {
        let mut fields = Map::new();
        if self.member && self.has_children() {
            fields.insert(".".into(), Value::Object(Map::new()));
        }
        fields.extend(self.children.into_iter().map(|(element, child)| (element, child.encode())));
        Value::Object(fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzing_what_is_encoded_decodes_the_same() {
        let sample = br#"{"f:spec":{".":{},"f:ports":{"k:{\"port\":80}":{"f:port":{}},"v:1":{},"x:":{}}}}"#;
        evenkeel_core::testing::seeds::fuzz(&[sample], |bytes| {
            let Some(set) = serde_json::from_slice(bytes).ok().and_then(|fields| Set::decode(&fields)) else { return };
            if set.has_children() {
                assert_eq!(Set::decode(&set.clone().encode()).map(|again| again.paths()), Some(set.paths()));
            }
        });
    }
}
