//! YAML for files, in which the program's text means the same to YAML 1.1, YAML 1.2 and Helm's templates.
//!
//! A template's own actions travel inside the JSON, marked by a NUL, which no argument or name can hold.

use serde_json::{Value, json};
use std::fmt::Write;

/// Stands for the namespace of a Helm release, anywhere in a string.
pub(super) const RELEASE_NAMESPACE: &str = "\0namespace\0";
const PIPELINE: &str = "\0pipeline";
const CONTROL: &str = "\0control";

/// YAML 1.1 reads these as booleans or null, in several spellings.
const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
/// YAML looks for a key's colon only within 1,024 characters, unless the key is marked.
const LONGEST_PLAIN_KEY: usize = 1000;

/// The value of a template's pipeline. It is written as JSON, so it keeps its type and needs no indentation.
pub(super) fn computed(pipeline: &str) -> Value {
    json!({PIPELINE: pipeline})
}

/// A member or an item that is under an `if`, a `with` or a `range`.
pub(super) fn under(control: &str, value: Value) -> Value {
    json!({CONTROL: control, "value": value})
}

pub(super) fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", document(object))).collect()
}

pub(super) fn document(object: &Value) -> String {
    let mut text = String::new();
    write_block(object, "", &mut text);
    text
}

/// Writes each member or item on lines of its own.
fn write_block(value: &Value, indent: &str, text: &mut String) {
    for (name, member) in value.as_object().into_iter().flatten() {
        let key = string(name);
        let lead = if key.len() > LONGEST_PLAIN_KEY { format!("? {key}\n{indent}:") } else { format!("{key}:") };
        write_entry(&lead, member, indent, text);
    }
    for item in value.as_array().into_iter().flatten() {
        write_entry("-", item, indent, text);
    }
}

fn write_entry(lead: &str, value: &Value, indent: &str, text: &mut String) {
    if let Some(control) = value[CONTROL].as_str() {
        let _ = writeln!(text, "{indent}{{{{- {control} }}}}");
        write_entry(lead, &value["value"], indent, text);
        let _ = writeln!(text, "{indent}{{{{- end }}}}");
    } else if let Some(scalar) = scalar(value) {
        let _ = writeln!(text, "{indent}{lead} {scalar}");
    } else {
        let mut block = String::new();
        write_block(value, &format!("{indent}  "), &mut block);
        // An item begins on the line of its dash, unless an action could take that line away.
        let _ = if lead == "-" && !block.trim_start().starts_with("{{") {
            write!(text, "{indent}- {}", block.trim_start())
        } else {
            write!(text, "{indent}{lead}\n{block}")
        };
    }
}

/// What fits on one line.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(string(text)),
        Value::Array(items) if !items.is_empty() => None,
        Value::Object(members) if !members.is_empty() => {
            value[PIPELINE].as_str().map(|pipeline| format!("{{{{ toJson {pipeline} }}}}"))
        }
        other => Some(other.to_string()),
    }
}

fn string(text: &str) -> String {
    let is_plain = text.trim_start_matches("--").starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./_-=".contains(c))
        && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_plain {
        return text.into();
    }
    let pieces: Vec<String> = text.split(RELEASE_NAMESPACE).map(escaped).collect();
    format!("\"{}\"", pieces.join("{{ .Release.Namespace }}"))
}

/// For the inside of double quotes. YAML's escapes hide from Helm what it would act on.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        // Helm deletes the second from all that it has rendered.
        let is_helms = ["{{", "<no value>"].iter().any(|mark| text[at..].starts_with(mark));
        // YAML refuses these, or folds them as line ends.
        let is_yamls = c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
        match c {
            '"' | '\\' => escaped.extend(['\\', c]),
            '\n' => escaped.push_str("\\n"),
            _ if is_helms || is_yamls => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_text_is_read_back_and_holds_no_action(text in r"(\PC|[{}\n\t :#'-]|--|on|1e3|\x7f|\x85){0,8}") {
            let long = text.repeat(600);
            let value = json!({&text: [text, [text, {}], {&long: {"a": text}, "b": []}]});
            let yaml = document(&value);
            proptest::prop_assert!(!yaml.contains("{{"), "{yaml}");
            proptest::prop_assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), value);
        }
    }
}
