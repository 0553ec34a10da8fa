//! Converting an object that lacks required fields, through types that cannot lack them.
//!
//! For a server-side apply, the API server takes an applier's earlier fields out of the object, and converts the rest to
//! learn which fields remain at the other version. So the gaps are filled with stand-ins, twice and differently, and only
//! what both conversions agree on is kept. That is the part which did not come from a stand-in.

use serde_json::{Map, Value, json};

/// One way to fill the gaps.
#[derive(Clone, Copy)]
struct StandIn {
    /// Chooses the boolean, the variant, and whether a collection has a member.
    first: bool,
    number: i64,
    text: &'static str,
}

/// Each side has a second try, for a conversion that refuses the first. No value is on both sides.
const SIDES: [[StandIn; 2]; 2] = [
    [StandIn { first: true, number: 1, text: "1" }, StandIn { first: true, number: 3600, text: "1s" }],
    [StandIn { first: false, number: 2, text: "2" }, StandIn { first: false, number: 0, text: "" }],
];

/// The schemas are those of the two versions. `None` if nothing required is missing, or `convert` takes no stand-ins.
pub(super) fn convert(
    object: &Value,
    [from, to]: [&Value; 2],
    convert: impl Fn(&Value) -> Option<Value>,
) -> Option<Value> {
    let attempt = |stand_in: StandIn| {
        let mut filled = object.clone();
        stand_in.fill(&mut filled, from);
        if filled == *object { None } else { convert(&filled) }
    };
    let agreed = || {
        let [one, other] = SIDES.map(|side| side.into_iter().find_map(&attempt));
        common(one?, &other?)
    };
    let lacks_spec = object.get("spec").is_none() && required(from).any(|name| name == "spec");
    let Some(mut converted) = agreed() else {
        // Mostly the whole spec is gone, and both versions have one status.
        let is_shared = |name: &String| from["properties"][name] == to["properties"][name];
        let mut rest =
            object.as_object()?.keys().filter(|name| !["apiVersion", "kind", "metadata"].contains(&name.as_str()));
        return (lacks_spec && rest.all(is_shared)).then(|| object.clone());
    };
    if lacks_spec {
        converted.as_object_mut()?.remove("spec");
    }
    Some(converted)
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl StandIn {
    fn fill(self, value: &mut Value, schema: &Value) {
        match value {
            Value::Object(members) if schema.is_object() => {
                for (name, member) in members.iter_mut() {
                    self.fill(member, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]));
                }
                // A Rust enum: one of several sets of fields is required. The set that is begun is completed.
                let variants = schema["oneOf"].as_array().map_or(&[][..], Vec::as_slice);
                let present = |variant: &&Value| required(variant).filter(|name| members.contains_key(*name)).count();
                let begun = variants.iter().filter(|variant| present(variant) > 0).max_by_key(present);
                for name in required(schema).chain(begun.or(self.pick(variants)).into_iter().flat_map(required)) {
                    members.entry(name).or_insert_with(|| self.make(&schema["properties"][name]));
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill(item, &schema["items"])),
            _ => {}
        }
    }

    fn make(self, schema: &Value) -> Value {
        if let Some(choice) = schema["enum"].as_array().and_then(|choices| self.pick(choices)) {
            return choice.clone();
        }
        match schema["type"].as_str() {
            Some("boolean") => self.first.into(),
            Some("string") if schema["format"] == "date-time" => {
                format!("{}-01-01T00:00:00Z", 2000 + self.number).into()
            }
            Some("integer" | "number") => self.number.into(),
            Some("array") => Value::from_iter(self.first.then(|| self.make(&schema["items"]))),
            Some("object") => {
                let mut object = json!({});
                if self.first && schema.get("properties").is_none() {
                    object[self.text] = self.make(&schema["additionalProperties"]);
                }
                self.fill(&mut object, schema);
                object
            }
            _ => self.text.into(),
        }
    }

    fn pick(self, choices: &[Value]) -> Option<&Value> {
        if self.first { choices.first() } else { choices.iter().rfind(|choice| !choice.is_null()) }
    }
}

/// What both hold. `None` if that is nothing.
fn common(one: Value, other: &Value) -> Option<Value> {
    match (one, other) {
        (one, other) if one == *other => Some(one),
        (Value::Object(one), Value::Object(other)) => {
            let shared = |(name, value): (String, Value)| common(value, other.get(&name)?).map(|value| (name, value));
            let members: Map<_, _> = one.into_iter().filter_map(shared).collect();
            (!members.is_empty()).then_some(members.into())
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            one.into_iter().zip(other).map(|(one, other)| common(one, other)).collect()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_stand_in_of_any_type_is_left_in_the_result() {
        let text = json!({"type": "string"});
        let port = json!({"type": "object", "required": ["name", "port"], "properties": {"port": {"type": "integer"}}});
        let fields = json!({
            "on": {"type": "boolean"},
            "mode": {"type": "string", "enum": ["a", "b"]},
            "since": {"type": "string", "format": "date-time"},
            "list": {"type": "array", "items": text},
            "map": {"type": "object", "additionalProperties": text},
            "source": {"type": "object", "oneOf": [{"required": ["git"]}, {"required": ["image"]}]},
            "nested": port,
            "ports": {"type": "array", "items": port},
        });
        let names: Vec<_> = fields.as_object().unwrap().keys().collect();
        let schema = json!({"properties": {"spec": {"type": "object", "required": names, "properties": fields}}});
        let object = json!({"spec": {"ports": [{"name": "http"}]}});
        let whole = |filled: &Value| (filled["spec"].as_object()?.len() == names.len()).then(|| filled.clone());
        assert_eq!(convert(&object, [&schema; 2], whole), Some(object));
    }
}
