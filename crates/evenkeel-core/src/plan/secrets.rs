//! Keeping the values of Secrets out of a plan, wherever a run has copied them.

use super::fields::{FieldChange, Shown};
use crate::{
    model::{Kind, json::holds_anywhere},
    object::Record,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc};

/// A shorter value turns up in other text by chance, so only text that equals it is hidden.
const SHORTEST_PART: usize = 6;
/// What is shown of a Secret itself. An annotation may hold a copy of the whole object.
const OPEN_FIELDS: [&str; 5] =
    ["type", "immutable", "metadata.labels", "metadata.ownerReferences", "metadata.finalizers"];
const HIDDEN: &str = "(hidden)";

/// Each as text, escaped, and in base64.
pub(super) struct SecretValues(BTreeSet<String>);

impl SecretValues {
    pub fn of<'a>(secrets: impl Iterator<Item = &'a Arc<Record>>) -> Self {
        let (kind, mut values) = (Kind::namespaced("v1", "Secret", "secrets"), BTreeSet::new());
        for secret in secrets.filter_map(|secret| secret.decode::<Value>(&kind).ok()) {
            let texts =
                |name| secret[name].as_object().into_iter().flat_map(|it| it.values()).filter_map(Value::as_str);
            values.extend(texts("data").chain(texts("stringData")).map(str::to_owned));
            let decoded = texts("data").filter_map(|encoded| String::from_utf8(STANDARD.decode(encoded).ok()?).ok());
            values.extend(decoded.map(|text| text.trim().to_owned()));
        }
        // As a string of a JSON or YAML file spells it.
        let quoted: Vec<String> = values.iter().map(|value| Value::from(value.as_str()).to_string()).collect();
        values.extend(quoted.iter().filter_map(|it| Some(it.strip_prefix('"')?.strip_suffix('"')?.to_owned())));
        values.remove("");
        Self(values)
    }

    fn long_ones(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|value| value.len() >= SHORTEST_PART)
    }

    fn are_in(&self, text: &str) -> bool {
        self.0.contains(text.trim()) || self.long_ones().any(|value| text.contains(value))
    }

    /// Both sides go, since the other may be an earlier value of the same Secret.
    pub fn hide_in(&self, change: &mut FieldChange, kind: &Kind) {
        let is_text_of_one = |value: &Value| match value {
            Value::String(text) => self.are_in(text),
            Value::Number(number) => self.long_ones().any(|value| number.to_string().contains(value)),
            Value::Object(members) => members.keys().any(|name| self.are_in(name)),
            _ => false,
        };
        let holds_one = |side: &Shown| matches!(side, Shown::Value(value) if holds_anywhere(value, &is_text_of_one));
        let is_closed = kind.is_core("secrets") && !OPEN_FIELDS.iter().any(|open| change.path.starts_with(open));
        // The variable may be moving into a Secret, which the run then need not read.
        let is_moving =
            change.after == Shown::Absent && change.path.contains(".env[") && change.path.ends_with("].value");
        if is_closed || is_moving || holds_one(&change.before) || holds_one(&change.after) {
            for side in [&mut change.before, &mut change.after].into_iter().filter(|side| **side != Shown::Absent) {
                *side = Shown::Hidden;
            }
        }
        change.path = self.redact(&change.path);
    }

    /// The longest goes first, since one value may be part of another.
    pub fn redact(&self, text: &str) -> String {
        let spellings = self.long_ones().flat_map(spellings);
        let mut found: Vec<String> = spellings.filter(|value| text.contains(value.as_str())).collect();
        found.sort_by_key(|value| std::cmp::Reverse(value.len()));
        found.iter().fold(text.to_owned(), |text, value| text.replace(value.as_str(), HIDDEN))
    }
}

/// As it is, and as a path or a message may have escaped it.
fn spellings(value: &str) -> [String; 4] {
    let inside = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    [
        value.into(),
        value.escape_debug().to_string(),
        inside(format!("{value:?}")),
        inside(Value::from(value).to_string()),
    ]
}
