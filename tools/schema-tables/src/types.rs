//! OpenAPI schemas as lines of the table. A type is written after all that it refers to.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::zeros::Zeros;
use crate::{entries, items, text};

pub struct Types<'a> {
    pub lines: String,
    written: BTreeSet<String>,
    zeros: Zeros<'a>,
}

impl<'a> Types<'a> {
    pub fn new(zeros: Zeros<'a>) -> Self {
        Self { lines: String::new(), written: BTreeSet::new(), zeros }
    }

    /// What the table calls the schema `name`, whose line is written first if need be.
    pub fn reference(&mut self, name: &str, schemas: &Value) -> Result<String> {
        let schema = &schemas[name];
        let parts: Vec<&str> = name.split('.').collect();
        let short = parts[parts.len().saturating_sub(3)..].join("_");
        match parts.last().copied() {
            Some("Quantity") => return Ok("quantity".into()),
            Some("IntOrString") => return Ok("int-or-string".into()),
            Some("Time" | "MicroTime") => return Ok("time".into()),
            // The one type that contains itself. It lies in an atomic list, so nothing merges inside it.
            Some("JSONSchemaProps") => return Ok("any".into()),
            _ if schema["properties"].is_null() => return Ok("any".into()),
            _ => {}
        }
        if self.written.insert(short.clone()) {
            let mut line = format!("type {short} {}", schema["x-kubernetes-map-type"].as_str().unwrap_or("granular"));
            for (field, property) in entries(&schema["properties"]) {
                write!(line, " {field}:{}{}", self.type_of(property, schemas)?, merge_flags(property))?;
                line += &self.zero_flag(&short, field, property);
            }
            writeln!(self.lines, "{line}")?;
        }
        Ok(short)
    }

    fn type_of(&mut self, schema: &Value, schemas: &Value) -> Result<String> {
        if let Some(path) = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
            return self.reference(path.trim_start_matches("#/components/schemas/"), schemas);
        }
        Ok(match text(&schema["type"]) {
            "array" => format!("[{}", self.type_of(&schema["items"], schemas)?),
            "object" => format!("{{{}", self.type_of(&schema["additionalProperties"], schemas)?),
            "string" if schema["format"] == "byte" => "bytes".into(),
            scalar @ ("string" | "integer" | "number" | "boolean") => scalar.into(),
            _ => bail!("cannot describe {schema}"),
        })
    }

    fn zero_flag(&self, message: &str, field: &str, property: &Value) -> String {
        let default = &property["default"];
        let is_zero = [json!({}), json!(""), json!(0), json!(false)].contains(default);
        let mut flags = match self.zeros.rule(message, field) {
            Some("OmitZero") => ";omit",
            Some("OrNull") => ";null",
            Some("OrEmpty") => ";always",
            _ if is_zero => ";always",
            // Neither source says whether a time is a pointer. Those of a condition are not.
            _ if message.ends_with("Condition") && field.ends_with("Time") => ";null",
            _ => "",
        }
        .to_owned();
        // Only a list's key needs its default, and those are words.
        if let Some(word) = default.as_str().filter(|word| word.chars().all(char::is_alphanumeric)) {
            flags += &if flags == ";always" && is_zero { String::new() } else { format!(";default={word}") };
        }
        flags
    }
}

fn merge_flags(property: &Value) -> String {
    let mut flags = String::new();
    let patch_key = text(&property["x-kubernetes-patch-merge-key"]);
    let patches_merge = text(&property["x-kubernetes-patch-strategy"]).contains("merge");
    match text(&property["x-kubernetes-list-type"]) {
        "map" => {
            let mut keys: Vec<_> = items(&property["x-kubernetes-list-map-keys"]).map(text).collect();
            keys.sort_unstable();
            flags += &format!(";keys={}", keys.join(","));
        }
        "set" => flags += ";set",
        // Without a list type, an apply goes by the patch strategy.
        "" if patches_merge && patch_key.is_empty() => flags += ";set",
        "" if patches_merge => flags += &format!(";keys={patch_key}"),
        _ => {}
    }
    if patches_merge {
        flags += &format!(";merge={patch_key}");
    }
    if let Some(map_type) = property["x-kubernetes-map-type"].as_str() {
        flags += &format!(";{map_type}");
    }
    flags
}
