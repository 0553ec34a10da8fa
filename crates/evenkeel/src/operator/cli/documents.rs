//! Reads a file of objects as kubectl does, without kubectl.

use crate::model::{Error, Result};
use serde_json::Value;

/// The objects of YAML documents, or of JSON values, in their order. A List gives way to its items.
///
/// Each one has an `apiVersion`, a `kind` and a name. An error says which has not.
pub fn parse(text: &str) -> Result<Vec<Value>> {
    // Files that were joined bring their byte order marks along.
    let text = &text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    // Several JSON values in a row are not YAML.
    let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    let documents = json.or_else(|_| yaml(text))?;
    let mut objects = Vec::new();
    for (document, number) in documents.into_iter().filter(|document| !document.is_null()).zip(1..) {
        flatten(document, &format!("document {number}"), &mut objects)?;
    }
    Ok(objects)
}

fn yaml(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        // As in a volume's `defaultMode: 0440`.
        legacy_octal_numbers: true,
        // The default would refuse a large bundle of CRDs. Its limits on depth and aliases stay.
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        // The lines around a fault may be those of a Secret.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| Error::invalid(error.to_string()))
}

fn flatten(mut value: Value, place: &str, objects: &mut Vec<Value>) -> Result<()> {
    let lacks = |field| Error::invalid(format!("{place} has no {field}; each must be a Kubernetes object or a List"));
    let text = |field| value[field].as_str().map(str::to_owned).ok_or_else(|| lacks(field));
    let (kind, api_version) = (text("kind")?, text("apiVersion")?);
    let Some(item_kind) = kind.strip_suffix("List").filter(|_| value.get("items").is_some()) else {
        if value["metadata"]["name"].as_str().is_none_or(str::is_empty) {
            return Err(Error::invalid(format!(
                "{place}, a {kind}, has no name; give it a string as its metadata.name"
            )));
        }
        if !matches!(value["metadata"]["namespace"], Value::Null | Value::String(_)) {
            return Err(Error::invalid(format!(
                "{place}, a {kind}, has a namespace that is no string; put it in quotes"
            )));
        }
        objects.push(value);
        return Ok(());
    };
    let items = match value["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err(lacks("sequence of items")),
    };
    for (mut item, number) in items.into_iter().zip(1..) {
        // The server leaves these out of the items of a PodList and its like.
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert(item_kind.into());
            fields.entry("apiVersion").or_insert(api_version.as_str().into());
        }
        flatten(item, &format!("item {number} of {place}"), objects)?;
    }
    Ok(())
}
