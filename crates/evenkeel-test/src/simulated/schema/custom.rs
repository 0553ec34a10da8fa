//! The schema of a custom resource, from its definition's OpenAPI.

use std::sync::Arc;

use serde_json::Value;

use super::builtin::TABLE;
use super::{ANY, Identity, List, Object, Schema, Shape};
use crate::simulated::model::json::Json;

const BOUNDS: [&str; 12] = [
    "enum",
    "required",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];
const UNCHECKED: [&str; 7] = ["x-kubernetes-validations", "pattern", "multipleOf", "oneOf", "anyOf", "allOf", "not"];

/// The schema of a whole object, with its type and metadata.
pub fn resource(openapi: &Value) -> Schema {
    let mut schema = read(openapi);
    add_head(&mut schema);
    schema
}

fn add_head(schema: &mut Schema) {
    if let Shape::Object(object) = &mut schema.shape {
        let string = Arc::new(Schema::of(Shape::String));
        let head = [("apiVersion", string.clone()), ("kind", string), ("metadata", TABLE.object_meta())];
        object.fields.extend(head.map(|(name, schema)| (name.to_owned(), schema)));
    }
}

fn read(openapi: &Value) -> Schema {
    let shape = match openapi["type"].text() {
        _ if openapi["x-kubernetes-int-or-string"] == true => Shape::IntOrString,
        "boolean" => Shape::Boolean,
        "integer" => Shape::Integer,
        "number" => Shape::Number,
        "string" => Shape::String,
        "array" => Shape::List(list(openapi)),
        "object" => Shape::Object(object(openapi)),
        _ => Shape::Any,
    };
    let bounds = BOUNDS.iter().filter_map(|keyword| Some((*keyword, openapi.get(keyword)?.clone())));
    let mut schema = Schema {
        atomic: openapi["x-kubernetes-map-type"] == "atomic",
        nullable: openapi["nullable"] == true,
        default: openapi.get("default").filter(|default| !default.is_null()).cloned(),
        bounds: bounds.collect(),
        ..Schema::of(shape)
    };
    if openapi["x-kubernetes-embedded-resource"] == true {
        add_head(&mut schema);
    }
    schema
}

fn list(openapi: &Value) -> List {
    let identity = match openapi["x-kubernetes-list-type"].text() {
        "set" => Identity::Value,
        "map" => {
            let mut keys: Vec<String> =
                openapi["x-kubernetes-list-map-keys"].items().iter().map(|key| key.text().into()).collect();
            keys.sort_unstable();
            Identity::Keys(keys)
        }
        _ => Identity::Atomic,
    };
    List { items: Arc::new(read(&openapi["items"])), identity, patch_key: None }
}

fn object(openapi: &Value) -> Object {
    let others = match &openapi["additionalProperties"] {
        values @ Value::Object(_) => Some(Arc::new(read(values))),
        allowed => (*allowed == true || openapi["x-kubernetes-preserve-unknown-fields"] == true).then(|| ANY.clone()),
    };
    let fields = openapi["properties"].entries().map(|(name, field)| (name.clone(), Arc::new(read(field))));
    Object { fields: fields.collect(), others }
}

/// A keyword in `openapi` by which the real server validates, and this one does not.
pub fn unchecked_keyword(openapi: &Value) -> Option<&'static str> {
    let fields = openapi["properties"].entries().map(|(_, field)| field);
    let inner = fields.chain(openapi.get("items")).chain(openapi.get("additionalProperties"));
    let here = UNCHECKED.into_iter().find(|keyword| openapi.get(keyword).is_some());
    here.or_else(|| inner.filter_map(unchecked_keyword).next())
}
