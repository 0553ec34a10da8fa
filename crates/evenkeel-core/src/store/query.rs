//! What a list asks for.

use crate::{model::Selector, object::Record};
use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

/// All of a record's values in one index, or `None` if they cannot be computed. It runs the user's code, so it is
/// never called under a lock.
pub type Values = dyn Fn(&Arc<Record>) -> Option<Vec<String>> + Send + Sync;

/// An index of one cache.
#[derive(Clone)]
pub struct Indexer {
    pub id: u64,
    pub name: &'static str,
    pub needs_body: bool,
    pub values: Arc<Values>,
}

/// One value of one index.
#[derive(Clone)]
pub struct Lookup {
    pub index: Indexer,
    pub value: String,
}

impl Lookup {
    pub fn values(&self, record: &Arc<Record>) -> Option<Vec<String>> {
        (self.index.values)(record)
    }

    /// An object whose values cannot be computed is found under every value, so that it never reads as absent.
    pub fn matches(&self, record: &Arc<Record>) -> bool {
        self.values(record).is_none_or(|values| values.contains(&self.value))
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        (self.index.id, &self.value) == (other.index.id, &other.value)
    }
}

impl Eq for Lookup {}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.index.id, &self.value).hash(state);
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Query {
    pub namespace: Option<String>,
    pub labels: Selector,
    pub lookups: Vec<Lookup>,
}

impl Query {
    /// It may run the user's code.
    pub fn matches(&self, record: &Arc<Record>) -> bool {
        self.matches_head(record) && self.lookups.iter().all(|lookup| lookup.matches(record))
    }

    pub fn matches_head(&self, record: &Arc<Record>) -> bool {
        (self.namespace.is_none() || self.namespace.as_deref() == record.key.namespace())
            && record.matches(&self.labels)
    }
}

/// An index's value is left out: it may have been computed from a Secret.
impl std::fmt::Display for Query {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "in {namespace}")?,
            None => f.write_str("everywhere")?,
        }
        if !self.labels.is_empty() {
            write!(f, " with {}", self.labels)?;
        }
        self.lookups.iter().try_for_each(|lookup| write!(f, " by {}", lookup.index.name))
    }
}
