//! The body of an apply. The server reads it as YAML, in which plain JSON can mean something else.

use serde_json::Value;
use std::fmt::Write;

/// YAML looks for a key's colon only within 1,024 characters, unless the key is marked.
const LONGEST_PLAIN_KEY: usize = 1000;

pub(super) fn to_yaml(value: &Value) -> String {
    let mut text = String::new();
    write_value(value, &mut text);
    text
}

fn write_value(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => write_string(string, text),
        Value::Array(items) => {
            text.push('[');
            for (at, item) in items.iter().enumerate() {
                text.push_str(if at == 0 { "" } else { "," });
                write_value(item, text);
            }
            text.push(']');
        }
        Value::Object(members) => {
            text.push('{');
            for (at, (name, member)) in members.iter().enumerate() {
                text.push_str(if at == 0 { "" } else { "," });
                let start = text.len();
                write_string(name, text);
                if text.len() - start > LONGEST_PLAIN_KEY {
                    text.insert_str(start, "? ");
                }
                text.push(':');
                write_value(member, text);
            }
            text.push('}');
        }
        scalar => _ = write!(text, "{scalar}"),
    }
}

/// YAML refuses these characters, or folds them as line ends. It has no surrogate pairs, so no others are escaped.
fn write_string(string: &str, text: &mut String) {
    let needs_escape =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let json = serde_json::to_string(string).unwrap_or_default();
    let mut written = 0;
    for (at, character) in json.char_indices().filter(|(_, character)| needs_escape(*character)) {
        let _ = write!(text, "{}\\u{:04x}", &json[written..at], u32::from(character));
        written = at + character.len_utf8();
    }
    text.push_str(&json[written..]);
}
