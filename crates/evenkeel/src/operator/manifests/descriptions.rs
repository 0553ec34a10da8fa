//! CRDs without their descriptions, which are most of their size.

use serde_json::Value;

/// Removes the descriptions of a CRD's schemas and columns. A property, a default or an example of that name stays.
pub(in crate::operator) fn remove(crd: &mut Value) {
    for version in items(crd.pointer_mut("/spec/versions")) {
        version.pointer_mut("/schema/openAPIV3Schema").into_iter().for_each(remove_from_schema);
        for column in items(version.get_mut("additionalPrinterColumns")).filter_map(Value::as_object_mut) {
            column.remove("description");
        }
    }
}

fn remove_from_schema(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.remove("description");
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(remove_from_schema),
            ("allOf" | "anyOf" | "oneOf", Value::Array(schemas)) => schemas.iter_mut().for_each(remove_from_schema),
            ("items" | "additionalProperties" | "not", schema) => remove_from_schema(schema),
            _ => {}
        }
    }
}

fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}
