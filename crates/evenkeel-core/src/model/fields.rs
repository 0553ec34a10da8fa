//! Field selectors.

use super::{Error, Key, Result, error::clip};
use serde_json::Value;
use std::{collections::BTreeSet, fmt};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fields(BTreeSet<Term>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    path: String,
    equal: bool,
    value: String,
}

impl Fields {
    pub fn parse(text: &str) -> Result<Self> {
        let mut escaped = false;
        let terms = text.split(|c| {
            let ends = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        });
        let fault = |fault| Error::invalid(format!("the field selector is not valid: {}", clip(fault, 400)));
        terms.filter(|term| !term.trim().is_empty()).map(Term::parse).collect::<Result<_, _>>().map(Self).map_err(fault)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn and_name(mut self, name: &str) -> Self {
        self.0.insert(Term { path: NAME.into(), equal: true, value: name.into() });
        self
    }

    pub(super) fn and_not_in(mut self, namespace: &str) -> Self {
        self.0.insert(Term { path: NAMESPACE.into(), equal: false, value: namespace.into() });
        self
    }

    /// The one name that it allows, if it says so.
    pub fn name(&self) -> Option<&str> {
        self.0.iter().find(|term| term.path == NAME && term.equal).map(|term| term.value.as_str())
    }

    pub(super) fn shared_with(self, other: Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    /// Whether nothing in the key rules the object out.
    pub fn admit(&self, key: &Key) -> bool {
        self.0.iter().all(|term| match term.path.as_str() {
            NAME => (key.name() == term.value) == term.equal,
            NAMESPACE => (key.namespace().unwrap_or_default() == term.value) == term.equal,
            _ => true,
        })
    }

    /// Whether it asks for more than a key can tell.
    pub fn need_the_object(&self) -> bool {
        self.0.iter().any(|term| term.path != NAME && term.path != NAMESPACE)
    }

    /// `None` when only the server can tell. A selectable field is usually the path of the same name, but the server
    /// computes a few, and has its own idea of a missing one.
    pub fn matches(&self, object: &Value) -> Option<bool> {
        let mut known = true;
        for term in &self.0 {
            let text = match term.path.split('.').try_fold(object, |value, step| value.get(step)) {
                Some(Value::String(text)) => text.clone(),
                Some(scalar @ (Value::Bool(_) | Value::Number(_))) => scalar.to_string(),
                _ => {
                    known = false;
                    continue;
                }
            };
            if (text == term.value) != term.equal {
                return Some(false);
            }
        }
        known.then_some(true)
    }
}

impl Term {
    fn parse(term: &str) -> Result<Self, String> {
        let (path, rest) = term.split_once('=').ok_or_else(|| format!("{term:?} needs =, == or !="))?;
        let (path, equal, text) = match path.strip_suffix('!') {
            Some(path) => (path.trim(), false, rest),
            None => (path.trim(), true, rest.strip_prefix('=').unwrap_or(rest)),
        };
        if path.is_empty() || !path.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(format!("{path:?} is not a field's path, such as spec.nodeName"));
        }
        let (mut value, mut characters) = (String::new(), text.chars());
        while let Some(character) = characters.next() {
            let literal = match character {
                '\\' => characters.next().filter(|next| SPECIAL.contains(next)),
                '=' => None,
                plain => Some(plain),
            };
            value.push(literal.ok_or_else(|| format!("in {text:?}, write each of \\ , = with a backslash before it"))?);
        }
        Ok(Self { path: path.into(), equal, value })
    }
}

const SPECIAL: [char; 3] = ['\\', ',', '='];

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Term { path, equal, value }) in self.0.iter().enumerate() {
            write!(f, "{}{path}{}", if position == 0 { "" } else { "," }, if *equal { "=" } else { "!=" })?;
            for character in value.chars() {
                write!(f, "{}{character}", if SPECIAL.contains(&character) { "\\" } else { "" })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_name_stays_one_value() {
        let fields = Fields::default().and_name(r"a,spec.x=b\");
        assert_eq!(fields.to_string(), r"metadata.name=a\,spec.x\=b\\");
        assert_eq!(Fields::parse(&fields.to_string()).unwrap(), fields);
    }

    #[test]
    fn a_missing_field_is_left_to_the_server() {
        let fields = Fields::parse("spec.nodeName==a,status.phase!=Failed").unwrap();
        assert_eq!(fields.matches(&json!({"spec": {"nodeName": "a"}, "status": {"phase": "Running"}})), Some(true));
        assert_eq!(fields.matches(&json!({"status": {"phase": "Failed"}})), Some(false));
        assert_eq!(fields.matches(&json!({"spec": {"nodeName": "a"}})), None);
    }
}
