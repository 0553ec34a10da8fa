//! The shape of a kind's objects: what fields there are, and how they merge.

pub mod builtin;
pub mod conform;
pub mod custom;
pub mod strategic;
pub mod validate;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::Serializer;
use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Schema {
    pub shape: Shape,
    /// Whether an object is owned and replaced as a whole.
    pub atomic: bool,
    pub nullable: bool,
    /// Stored for a custom resource. A built-in kind uses it only to complete a list's key.
    pub default: Option<Value>,
    pub zero: Zero,
    /// The OpenAPI keywords that bound a custom resource's value, such as `enum` and `required`.
    pub bounds: Value,
}

#[derive(Clone, Debug, Default)]
pub enum Shape {
    /// Any JSON. Its objects merge by field, and its lists are atomic.
    #[default]
    Any,
    Boolean,
    Integer,
    Number,
    String,
    Bytes,
    Time,
    IntOrString,
    Quantity,
    List(List),
    Object(Object),
}

#[derive(Clone, Debug)]
pub struct List {
    pub items: Arc<Schema>,
    pub identity: Identity,
    /// The key by which a strategic patch merges it, which is empty for scalars. Without one, it is replaced.
    pub patch_key: Option<String>,
}

/// What tells the items of a list apart in an apply.
#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    Atomic,
    Value,
    /// Sorted.
    Keys(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Object {
    pub fields: BTreeMap<String, Arc<Schema>>,
    /// The schema of every other field. Without one, they are unknown.
    pub others: Option<Arc<Schema>>,
}

/// What becomes of a zero or absent field on its way through a Go struct.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Zero {
    /// Kept if it was sent, except for an empty list or map.
    #[default]
    Keep,
    Omit,
    /// Shown as its zero value.
    Always,
    /// Shown as null.
    Null,
}

pub static ANY: LazyLock<Arc<Schema>> = LazyLock::new(|| Arc::new(Schema { nullable: true, ..Schema::default() }));

impl Schema {
    pub fn of(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }

    /// The schema of a field, if an object may have it.
    pub fn field(&self, name: &str) -> Option<&Schema> {
        match &self.shape {
            Shape::Object(object) => object.fields.get(name).or(object.others.as_ref()).map(Arc::as_ref),
            Shape::Any => Some(&ANY),
            _ => None,
        }
    }

    /// The schema of a field, or else of any JSON, and whether it is [declared](Self::declares).
    pub fn member(&self, name: &str) -> (&Schema, bool) {
        let Shape::Object(object) = &self.shape else { return (&ANY, false) };
        object
            .fields
            .get(name)
            .map_or_else(|| (&**object.others.as_ref().unwrap_or(&ANY), false), |field| (field, true))
    }

    /// Whether `name` is a field of its own, and not a key of a map.
    pub fn declares(&self, name: &str) -> bool {
        matches!(&self.shape, Shape::Object(object) if object.fields.contains_key(name))
    }

    /// The list, if its items are owned one by one.
    pub fn granular_list(&self) -> Option<&List> {
        match &self.shape {
            Shape::List(list) if list.identity != Identity::Atomic => Some(list),
            _ => None,
        }
    }

    /// Whether the fields of an object here are owned one by one.
    pub fn is_granular_object(&self) -> bool {
        !self.atomic && matches!(self.shape, Shape::Any | Shape::Object(_))
    }
}

impl Shape {
    /// Looks at `value` alone, and not inside it.
    pub fn admits(&self, value: &Value) -> bool {
        match self {
            Self::Any => true,
            Self::Boolean => value.is_boolean(),
            Self::Integer => value.is_i64(),
            Self::Number => value.is_number(),
            Self::String | Self::Bytes | Self::Time => value.is_string(),
            Self::IntOrString => value.is_string() || value.is_i64(),
            Self::Quantity => value.is_string() || value.is_number(),
            Self::List(_) => value.is_array(),
            Self::Object(_) => value.is_object(),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::String | Self::Bytes | Self::Time => "string",
            Self::IntOrString | Self::Quantity => "integer or string",
            Self::List(_) => "array",
            Self::Object(_) => "object",
        }
    }
}

impl List {
    /// What identifies `item`, as `managedFields` writes it. `None` if it lacks a key, or the list has none.
    pub fn element(&self, item: &Value) -> Option<String> {
        match &self.identity {
            Identity::Atomic => None,
            Identity::Value => (!item.is_null()).then(|| format!("v:{item}")),
            Identity::Keys(keys) => {
                let fields = item.as_object()?;
                let value = |key: &String| fields.get(key).or_else(|| self.items.field(key)?.default.as_ref());
                let mut present = keys.iter().filter_map(|key| Some((key, value(key)?))).peekable();
                present.peek()?;
                let mut element = Vec::with_capacity(64);
                element.extend(b"k:");
                serde_json::Serializer::new(&mut element).collect_map(present).ok()?;
                String::from_utf8(element).ok()
            }
        }
    }
}

/// Where a value is in its object. It costs nothing until it is printed.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl std::fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Self::Root, name) => f.write_str(name),
            Self::Field(parent, name) => write!(f, "{parent}.{name}"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
