use super::{Error, Result, error::clip, upstream::meta::LabelSelector};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

/// A label selector.
///
/// It converts from kubectl's syntax (`"app=web,tier in (a,b),!legacy"`), from pairs, from a map and from a
/// `LabelSelector`. Pairs and maps are taken as plain text, never as syntax. Conversions cannot fail: a bad selector
/// is reported by the call that uses it. An empty selector matches everything.
#[derive(Clone, Debug)]
pub struct Labels(pub(crate) Result<Selector>);

/// A valid selector in a canonical order, so that equal ones compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(BTreeSet<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Missing,
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter()
    }

    pub fn and(mut self, other: Selector) -> Self {
        self.0.extend(other.0);
        self
    }

    pub(super) fn shared_with(self, other: Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = label(key);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
                Test::Exists => value.is_some(),
                Test::Missing => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

impl Labels {
    #[doc(hidden)]
    pub fn into_selector(self) -> Result<Selector> {
        self.0
    }

    /// Both selectors, or the first fault.
    #[doc(hidden)]
    pub fn and(self, other: Labels) -> Labels {
        Labels(self.0.and_then(|selector| Ok(selector.and(other.0?))))
    }

    #[doc(hidden)]
    pub fn everything() -> Self {
        Self(Ok(Selector::default()))
    }

    fn collect(requirements: impl Iterator<Item = Result<Requirement, String>>) -> Self {
        let checked = requirements.map(|requirement| requirement.and_then(Requirement::check));
        let fault = |fault| Error::invalid(format!("the label selector is not valid: {}", clip(fault, 400)));
        Self(checked.collect::<Result<_, _>>().map(Selector).map_err(fault))
    }
}

impl Requirement {
    /// Whether an object without the label meets it.
    pub fn is_negative(&self) -> bool {
        matches!(self.test, Test::NotIn(_) | Test::Missing)
    }

    fn equals(key: &str, value: &str) -> Self {
        Self { key: key.into(), test: Test::In([value.into()].into()) }
    }

    fn parse(term: &str) -> Result<Self, String> {
        let term = term.trim();
        if let Some(key) = term.strip_prefix('!') {
            return Ok(Self { key: key.trim().into(), test: Test::Missing });
        }
        let (key, rest) =
            term.split_at(term.find(|c: char| "=!<>(".contains(c) || c.is_whitespace()).unwrap_or(term.len()));
        let rest = rest.trim();
        let one = |value: &str| BTreeSet::from([value.trim().to_owned()]);
        let number = |text: &str| text.trim().parse().map_err(|_| format!("{term:?} must compare with a whole number"));
        let set = |text: &str| match text.trim().strip_prefix('(').and_then(|text| text.strip_suffix(')')) {
            Some(values) => Ok(values.split(',').map(|value| value.trim().to_owned()).collect()),
            None => Err(format!("{term:?} must list its values in parentheses")),
        };
        let test = if rest.is_empty() {
            Test::Exists
        } else if let Some(value) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
            Test::In(one(value))
        } else if let Some(value) = rest.strip_prefix("!=") {
            Test::NotIn(one(value))
        } else if let Some(bound) = rest.strip_prefix('>') {
            Test::Above(number(bound)?)
        } else if let Some(bound) = rest.strip_prefix('<') {
            Test::Below(number(bound)?)
        } else if let Some(values) = rest.strip_prefix("notin") {
            Test::NotIn(set(values)?)
        } else if let Some(values) = rest.strip_prefix("in") {
            Test::In(set(values)?)
        } else {
            return Err(format!("{term:?} needs one of =, !=, in, notin, < or > after its key"));
        };
        Ok(Self { key: key.into(), test })
    }

    fn check(self) -> Result<Self, String> {
        const RULE: &str = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end";
        if !is_qualified_name(&self.key) {
            return Err(format!("the key {:?} must be {RULE}, after an optional DNS name and '/'", self.key));
        }
        // The server takes a bound for a label's value, which cannot begin with '-'.
        if let Test::Above(..0) | Test::Below(..0) = self.test {
            return Err(format!("{:?} must be compared with a number of at least 0", self.key));
        }
        if let Test::In(values) | Test::NotIn(values) = &self.test {
            if values.is_empty() {
                return Err(format!("{:?} needs at least one value", self.key));
            }
            if let Some(value) = values.iter().find(|value| !value.is_empty() && !is_label_word(value)) {
                return Err(format!("the value {value:?} of {:?} must be {RULE}", self.key));
            }
        }
        Ok(self)
    }
}

fn is_word(text: &str, longest: usize, at_ends: fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= longest
        && bytes.first().is_some_and(at_ends)
        && bytes.last().is_some_and(at_ends)
        && bytes.iter().all(|byte| at_ends(byte) || inside.contains(byte))
}

fn is_label_word(text: &str) -> bool {
    is_word(text, 63, u8::is_ascii_alphanumeric, b"-_.")
}

/// What a namespace or a Service may be called.
pub fn is_dns_label(text: &str) -> bool {
    is_word(text, 63, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

/// What most objects may be called.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// What a label's key or a finalizer may be called.
pub fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_label_word(name),
        None => is_label_word(text),
    }
}

impl From<&str> for Labels {
    fn from(text: &str) -> Self {
        if text.trim().is_empty() {
            return Self::everything();
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        Self::collect(terms.map(Requirement::parse))
    }
}

impl From<&String> for Labels {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Labels {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<const N: usize> From<[(&str, &str); N]> for Labels {
    fn from(pairs: [(&str, &str); N]) -> Self {
        Self::collect(pairs.into_iter().map(|(key, value)| Ok(Requirement::equals(key, value))))
    }
}

impl From<&BTreeMap<String, String>> for Labels {
    fn from(pairs: &BTreeMap<String, String>) -> Self {
        Self::collect(pairs.iter().map(|(key, value)| Ok(Requirement::equals(key, value))))
    }
}

impl From<&LabelSelector> for Labels {
    fn from(selector: &LabelSelector) -> Self {
        let pairs = selector.match_labels.iter().flatten().map(|(key, value)| Ok(Requirement::equals(key, value)));
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            let values: BTreeSet<_> = expression.values.iter().flatten().cloned().collect();
            let test = match expression.operator.as_str() {
                "In" => Test::In(values),
                "NotIn" => Test::NotIn(values),
                "Exists" | "DoesNotExist" if !values.is_empty() => {
                    return Err(format!("{} on {:?} takes no values", expression.operator, expression.key));
                }
                "Exists" => Test::Exists,
                "DoesNotExist" => Test::Missing,
                other => return Err(format!("the operator {other:?} must be In, NotIn, Exists or DoesNotExist")),
            };
            Ok(Requirement { key: expression.key.clone(), test })
        });
        Self::collect(pairs.chain(expressions))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |values: &BTreeSet<String>| values.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        for (position, Requirement { key, test }) in self.0.iter().enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", join(values)),
                Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", join(values)),
                Test::In(values) => write!(f, "{key} in ({})", join(values)),
                Test::NotIn(values) => write!(f, "{key} notin ({})", join(values)),
                Test::Exists => write!(f, "{key}"),
                Test::Missing => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_operator_selects_as_the_server_does() {
        let label = |key: &str| [("app", "web"), ("rank", "5"), ("blank", "")].iter().find(|l| l.0 == key).map(|l| l.1);
        let matches = |text: &str| Labels::from(text).0.unwrap().matches(label);
        for text in
            ["", "app=web", "app == web, rank>4", "x!=y", "app in (a, web)", "x notin (a)", "!x", "blank=", "app"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["app=db", "app!=web", "x in (a)", "app notin (web,db)", "!app", "x", "x=", "rank<5", "app>1"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_bad_selector_names_its_fault() {
        let fault = |labels: Labels| labels.0.unwrap_err().to_string();
        assert!(fault("a in (b".into()).contains("parentheses"));
        assert!(fault("a=b,".into()).contains("the key \"\""));
        assert!(fault("a b".into()).contains("needs one of"));
        assert!(fault("a>b".into()).contains("whole number"));
        assert!(fault("a>-1".into()).contains("at least 0"));
        assert!(fault([("app", "web,admin=true")].into()).contains("the value \"web,admin=true\""));
    }

    proptest! {
        #[test]
        fn what_parses_prints_and_parses_to_the_same(text in "([ab1/.é]{0,2}( in | notin |=|!=|>|!|\\(|\\)|,| )?){0,6}") {
            if let Ok(selector) = Labels::from(&text).0 {
                prop_assert_eq!(Labels::from(selector.to_string()).0.unwrap(), selector);
            }
        }
    }
}
