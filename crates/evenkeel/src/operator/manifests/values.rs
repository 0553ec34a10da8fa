//! A chart's values, with their schema. Their names are part of the API.

use super::yaml;
use serde_json::{Value, json};

/// The top-level values, in the order in which a reader meets them.
pub(super) struct Values {
    about: Vec<(&'static str, &'static str)>,
    defaults: Value,
    schema: Value,
}

impl Values {
    pub fn new() -> Self {
        // A parent chart passes `global` down, and by custom switches a dependency by `enabled`.
        let properties = json!({"global": {}, "enabled": {"type": "boolean"}});
        Self { about: Vec::new(), defaults: json!({}), schema: closed(properties) }
    }

    /// Adds a value that has the type of its default. Returns its schema, to be narrowed.
    pub fn add(&mut self, name: &'static str, default: Value, about: &'static str) -> &mut Value {
        self.about.push((name, about));
        self.schema["properties"][name] = type_of(&default);
        self.defaults[name] = default;
        &mut self.schema["properties"][name]
    }

    /// Adds a value that has only the members that [`add_to`](Self::add_to) gives it.
    pub fn add_section(&mut self, name: &'static str, about: &'static str) {
        *self.add(name, json!({}), about) = closed(json!({}));
    }

    /// Returns the value's name in a template.
    pub fn add_to(&mut self, section: &str, name: &str, default: Value) -> String {
        self.schema["properties"][section]["properties"][name] = type_of(&default);
        self.defaults[section][name] = default;
        format!(".Values.{section}.{name}")
    }

    pub fn defaults(&self) -> String {
        let entry = |(name, about): &(&str, &str)| {
            format!("\n# {about}\n{}", yaml::document(&json!({*name: self.defaults[name]})))
        };
        self.about.iter().map(entry).collect()
    }

    pub fn schema(&self) -> String {
        format!("{:#}\n", self.schema)
    }
}

/// Helm then refuses a misspelt value, which it would otherwise ignore.
fn closed(properties: Value) -> Value {
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn type_of(default: &Value) -> Value {
    json!({"type": match default {
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Null | Value::Object(_) => "object",
    }})
}
