use super::{Key, Selector, fields::Fields};
use std::{collections::BTreeSet, fmt, sync::Arc};

/// One way for an object to belong to a cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Alternative {
    /// `None` is all.
    pub namespaces: Option<Arc<BTreeSet<String>>>,
    pub labels: Selector,
    pub fields: Fields,
}

impl Alternative {
    pub(super) fn covers(&self, namespace: Option<&str>) -> bool {
        self.namespaces.as_ref().is_none_or(|names| namespace.is_some_and(|namespace| names.contains(namespace)))
    }

    /// Whether it takes such an object, as far as the key and the labels can tell.
    pub fn admits<'a>(&self, key: &Key, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.covers(key.namespace()) && self.fields.admit(key) && self.labels.matches(label)
    }
}

impl fmt::Display for Alternative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(namespaces) = &self.namespaces {
            write!(f, " in {}", namespaces.iter().map(String::as_str).collect::<Vec<_>>().join(","))?;
        }
        if !self.labels.is_empty() {
            write!(f, " with {}", self.labels)?;
        }
        if !self.fields.is_empty() {
            write!(f, " where {}", self.fields)?;
        }
        Ok(())
    }
}
