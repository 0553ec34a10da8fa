//! Reads a file of objects as kubectl does, without kubectl.

use crate::model::{Error, Result};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;

/// Keys count too. One can take a hundred times the memory of its text, so a limit on bytes is not enough.
const MOST_VALUES: usize = 1_000_000;
/// Of a `kind` or an `apiVersion`, which each item of a List gets a copy of. A group has at most 253 bytes.
const LONGEST_TYPE: usize = 320;

/// The objects of YAML documents, or of JSON values, in their order. A List gives way to its items.
///
/// Each one has an `apiVersion`, a `kind` and a name. An error says which has not.
pub fn parse(text: &str) -> Result<Vec<Value>> {
    // Files that were joined bring their byte order marks along.
    let text = &text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    // Several JSON values in a row are not YAML.
    let is_json = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|value| value.is_ok());
    let documents = if is_json { json(text)? } else { yaml(text)? };
    let mut objects = Vec::new();
    for (document, number) in documents.into_iter().filter(|document| !document.is_null()).zip(1..) {
        flatten(document, &format!("document {number}"), &mut objects)?;
    }
    Ok(objects)
}

fn json(text: &str) -> Result<Vec<Value>> {
    if count_values(text) > MOST_VALUES {
        return Err(too_many_values());
    }
    let documents: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    // What is left to fail is mostly depth, for which YAML's error names the limit.
    documents.or_else(|_| yaml(text))
}

/// Of valid JSON, without building them.
fn count_values(json: &str) -> usize {
    let (mut count, mut in_string, mut in_word, mut is_escaped) = (0, false, false, false);
    for byte in json.bytes() {
        if in_string {
            in_string = is_escaped || byte != b'"';
            is_escaped = !is_escaped && byte == b'\\';
        } else {
            let is_word = byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
            count += usize::from(b"{[\"".contains(&byte) || (is_word && !in_word));
            (in_string, in_word) = (byte == b'"', is_word);
        }
    }
    count
}

fn too_many_values() -> Error {
    Error::invalid(format!("it has over {MOST_VALUES} keys and values; give fewer objects at a time"))
}

fn yaml(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        // As in a volume's `defaultMode: 0440`.
        legacy_octal_numbers: true,
        // The default would refuse a large bundle of CRDs. Its limits on depth and aliases stay.
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: MOST_VALUES,
            enforce_alias_anchor_ratio: false,
        },
        // The lines around a fault may be those of a Secret.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| match error {
        serde_saphyr::Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => too_many_values(),
        other => Error::invalid(other.to_string()),
    })
}

fn flatten(mut value: Value, place: &str, objects: &mut Vec<Value>) -> Result<()> {
    let lacks = |field| Error::invalid(format!("{place} has no {field}; each must be a Kubernetes object or a List"));
    let text = |field| value[field].as_str().map(str::to_owned).ok_or_else(|| lacks(field));
    let (kind, api_version) = (text("kind")?, text("apiVersion")?);
    if kind.len().max(api_version.len()) > LONGEST_TYPE {
        return Err(Error::invalid(format!(
            "{place} has a kind or an apiVersion of over {LONGEST_TYPE} bytes; mend it"
        )));
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzing_each_object_has_a_name_and_is_read_again_as_one() {
        let samples: [&[u8]; 2] = [
        b"---\nkind: PodList\napiVersion: &v v1\nitems:\n- metadata: {name: *v, namespace: b}\n  mode: 0440\n---\n",
        br#"{"kind":"List","apiVersion":"v1","items":[{"kind":"K","apiVersion":"v1","metadata":{"name":"a\""}}]} null"#,
    ];
        evenkeel_core::testing::seeds::fuzz(&samples, |bytes| {
            for object in parse(&String::from_utf8_lossy(bytes)).unwrap_or_default() {
                assert!(object["apiVersion"].is_string() && object["metadata"]["name"].is_string(), "{object}");
                assert_eq!(parse(&object.to_string()).unwrap().len(), 1, "{object}");
            }
        });
    }
}
