//! Where one schema takes less than another.

use super::hazard::{Hazard, Loss, Step};
use crate::model::json::same_scalar;
use serde_json::{Map, Value, json};

pub(super) const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";
const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const LOWER_BOUNDS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
/// Whether one of these takes more or less than another cannot be told, so any new one counts.
const OPAQUE: [&str; 7] = ["pattern", "format", "multipleOf", "allOf", "anyOf", "oneOf", "not"];
/// They decide how an apply merges, each with its default.
const TOPOLOGY: [(&str, &str); 2] = [("x-kubernetes-list-type", "atomic"), ("x-kubernetes-map-type", "granular")];
/// The server has the schema of these, in an object and in one that is embedded.
const OF_EVERY_OBJECT: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// Each schema comes with the name of its version.
pub(super) fn compare((old, before): (&str, &Value), (new, after): (&str, &Value)) -> Vec<Hazard> {
    let mut walk = Walk { versions: (old.into(), new.into()), path: Vec::new(), found: Vec::new() };
    walk.compare(before, after);
    walk.found
}

struct Walk {
    versions: (String, String),
    path: Vec<Step>,
    found: Vec<Hazard>,
}

impl Walk {
    fn note(&mut self, change: impl Into<String>, loss: Option<Loss>) {
        let (versions, path) = (Some(self.versions.clone()), self.path.clone());
        self.found.push(Hazard { versions, path, change: change.into(), loss });
    }

    fn within(&mut self, step: Step, visit: impl FnOnce(&mut Self)) {
        self.path.push(step);
        visit(self);
        self.path.pop();
    }

    fn compare(&mut self, old: &Value, new: &Value) {
        let (before, after) = (type_of(old), type_of(new));
        if !takes_all_of(after, before) {
            let has_members = matches!(before, "object" | "map" | "array" | "anything");
            let loss = if has_members { Loss::Everything(old.clone()) } else { Loss::Scalars(old.clone()) };
            return self.note(format!("changes its type from {before} to {after}"), Some(loss));
        }
        // `true` is no schema, so the server prunes every member of such a value.
        let [had_schema, has_schema] = [old, new].map(|it| it["additionalProperties"].is_object());
        if before == "map" && after == "map" && had_schema != has_schema {
            return self.note("changes the type of its values", Some(Loss::Everything(old.clone())));
        }
        let ends = |name: &str| old[name] == true && new[name] != true;
        if ends(EMBEDDED) && new[PRESERVES] != true {
            return self.note("is no longer an embedded resource", Some(Loss::Everything(old.clone())));
        }
        // On a list, it shields the members of the items.
        if ends(PRESERVES) && after == "array" && new["items"][PRESERVES] != true {
            return self.note("no longer keeps unknown fields", Some(Loss::Everything(old.clone())));
        }
        if old["nullable"] == true && new["nullable"] != true {
            self.note("can no longer be null", Some(Loss::Nulls));
        }
        self.compare_choices(old, new);
        self.compare_bounds(old, new);
        self.compare_rules(old, new);
        if before == after {
            self.compare_topology(old, new);
        }
        self.compare_members(old, new);
        for (name, step) in [("items", Step::Items), ("additionalProperties", Step::MapValues)] {
            if old[name].is_object() && new[name].is_object() {
                self.within(step, |walk| walk.compare(&old[name], &new[name]));
            }
        }
    }

    fn compare_choices(&mut self, old: &Value, new: &Value) {
        let Some(choices) = new["enum"].as_array() else { return };
        let loss = Some(Loss::Choices { old: old["enum"].as_array().cloned(), new: choices.clone() });
        match old["enum"].as_array() {
            None => self.note(format!("is now limited to {}", new["enum"]), loss),
            Some(earlier) => {
                let gone: Vec<&Value> = earlier.iter().filter(|it| !it.is_null() && !is_among(it, choices)).collect();
                if !gone.is_empty() {
                    self.note(format!("no longer takes {}", json!(gone)), loss);
                }
            }
        }
    }

    fn compare_bounds(&mut self, old: &Value, new: &Value) {
        for (names, sign, exclusive) in
            [(LOWER_BOUNDS, 1.0, "exclusiveMinimum"), (UPPER_BOUNDS, -1.0, "exclusiveMaximum")]
        {
            for name in names {
                let is_of_a_number = name == names[0];
                // A tighter bound is the greater one.
                let bound =
                    |schema: &Value| Some((schema[name].as_f64()? * sign, is_of_a_number && schema[exclusive] == true));
                let implied = (sign > 0.0 && !is_of_a_number).then_some((0.0, false));
                if bound(new) > bound(old).or(implied) {
                    let earlier = old[name].as_f64().map_or("none".into(), |bound| bound.to_string());
                    let later = new[name].as_f64().unwrap_or_default();
                    let but = if is_of_a_number && new[exclusive] == true { ", exclusive," } else { "" };
                    self.note(format!("has the {name} {later}{but} in place of {earlier}"), None);
                }
            }
        }
    }

    fn compare_rules(&mut self, old: &Value, new: &Value) {
        for name in OPAQUE.into_iter().filter(|name| !new[name].is_null() && new[name] != old[name]) {
            let is_harmless = match name {
                "format" => is_wider_format(&old[name], &new[name]),
                // That is how a schema spells an integer or a string.
                "anyOf" if new["x-kubernetes-int-or-string"] == true => {
                    new[name].as_array().is_some_and(|it| it.len() == 2)
                }
                "anyOf" | "oneOf" => has_only_gained_variants(&old[name], &new[name]),
                _ => false,
            };
            if !is_harmless {
                let value = if new[name].is_string() || new[name].is_number() {
                    format!(" {}", new[name])
                } else {
                    String::new()
                };
                self.note(format!("has the new {name}{value}"), None);
            }
        }
        let rules = |schema: &Value| -> Vec<String> {
            let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten();
            rules
                .filter_map(|it| it["rule"].as_str())
                .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
                .collect()
        };
        let earlier = rules(old);
        for rule in rules(new).into_iter().filter(|rule| !earlier.contains(rule)) {
            self.note(format!("has the new rule {rule:?}"), None);
        }
    }

    fn compare_topology(&mut self, old: &Value, new: &Value) {
        for (name, default) in TOPOLOGY {
            let [before, after] = [old, new].map(|schema| schema[name].as_str().unwrap_or(default));
            if before != after {
                return self.note(format!("changes its {name} from {before} to {after}"), None);
            }
        }
        let name = "x-kubernetes-list-map-keys";
        if old[name] != new[name] {
            self.note(format!("changes its {name} from {} to {}", old[name], new[name]), None);
        }
    }

    fn compare_members(&mut self, old: &Value, new: &Value) {
        let none = Map::new();
        let [before, after] = [old, new].map(|schema| schema["properties"].as_object().unwrap_or(&none));
        let is_an_object = self.path.is_empty() || new[EMBEDDED] == true;
        let is_the_servers = |name: &str| is_an_object && OF_EVERY_OBJECT.contains(&name);
        if old[PRESERVES] == true && new[PRESERVES] != true && matches!(type_of(new), "object") {
            let known = after
                .keys()
                .cloned()
                .chain(OF_EVERY_OBJECT.into_iter().filter(|it| is_the_servers(it)).map(Into::into));
            self.note("no longer keeps unknown fields", Some(Loss::UnknownMembers(known.collect())));
        }
        for (name, schema) in before {
            self.within(Step::Field(name.clone()), |walk| match after.get(name) {
                Some(later) if !is_the_servers(name) || name == "metadata" => walk.compare(schema, later),
                None if !is_the_servers(name) && new[PRESERVES] != true && !walk.is_in_metadata() => {
                    walk.note("goes, and its values with it", Some(Loss::Everything(schema.clone())));
                }
                _ => {}
            });
        }
        let anything = json!({PRESERVES: true, "nullable": true});
        for (name, schema) in after.iter().filter(|(name, _)| !before.contains_key(*name) && !is_the_servers(name)) {
            if old[PRESERVES] == true {
                self.within(Step::Field(name.clone()), |walk| walk.compare(&anything, schema));
            }
        }
        let was_required = |name: &Value| old["required"].as_array().is_some_and(|names| names.contains(name));
        for name in new["required"].as_array().into_iter().flatten() {
            let Some(field) = name.as_str() else { continue };
            // The server fills in a default before it validates.
            let has_default =
                |members: &Map<_, _>| members.get(field).is_some_and(|it: &Value| it.get("default").is_some());
            if !has_default(after) && (!was_required(name) || has_default(before)) {
                self.within(Step::Field(field.into()), |walk| walk.note("is now required, and has no default", None));
            }
        }
    }

    fn is_in_metadata(&self) -> bool {
        matches!(&self.path[..], [Step::Field(first), _, ..] if first == "metadata")
    }
}

fn type_of(schema: &Value) -> &str {
    match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => "integer or string",
        Some("object") if schema.get("additionalProperties").is_some_and(|it| *it != false) => "map",
        Some(name) if !name.is_empty() => name,
        _ => "anything",
    }
}

fn takes_all_of(new: &str, old: &str) -> bool {
    new == old
        || matches!((new, old), ("anything", _) | ("number", "integer") | ("integer or string", "integer" | "string"))
}

fn has_only_gained_variants(old: &Value, new: &Value) -> bool {
    old.as_array().zip(new.as_array()).is_some_and(|(old, new)| old.iter().all(|variant| new.contains(variant)))
}

/// Whether every number of the old format is one of the new.
fn is_wider_format(old: &Value, new: &Value) -> bool {
    let width = |format: &Value| {
        let format = format.as_str()?;
        let bits: u32 = format.strip_prefix("int").or(format.strip_prefix("uint"))?.parse().ok()?;
        Some((bits, format.starts_with('u')))
    };
    match (width(old), width(new)) {
        (Some((before, was_unsigned)), Some((after, is_unsigned))) => after > before && (was_unsigned || !is_unsigned),
        _ => matches!(new.as_str(), Some("int64" | "double")),
    }
}

pub(super) fn is_among(value: &Value, choices: &[Value]) -> bool {
    choices.iter().any(|choice| same_scalar(choice, value))
}
