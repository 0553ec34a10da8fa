//! Records by namespace, so that a list in one namespace does not pay for the others.

use super::{catalog::Catalog, query::Query};
use crate::{
    model::{HashMap, HashSet, Key},
    object::Record,
};
use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};

#[derive(Default)]
pub struct Table {
    namespaces: HashMap<Box<str>, HashSet<ByKey>>,
    /// It is made by the first list.
    catalog: Option<Box<Catalog>>,
}

impl Table {
    #[inline]
    pub fn get(&self, key: &Key) -> Option<&Arc<Record>> {
        self.namespaces.get(key.namespace().unwrap_or_default())?.get(key).map(|entry| &entry.0)
    }

    #[expect(clippy::mutable_key_type, reason = "only the key is hashed, and it never changes")]
    pub fn insert(&mut self, record: Arc<Record>) {
        let namespace = record.key.namespace().unwrap_or_default();
        let records = match self.namespaces.get_mut(namespace) {
            Some(records) => records,
            None => self.namespaces.entry(namespace.into()).or_default(),
        };
        if let Some(catalog) = &mut self.catalog {
            if let Some(ByKey(old)) = records.get(&record.key).filter(|old| !old.0.labels().eq(record.labels())) {
                catalog.remove(old);
            }
            catalog.insert(&record);
        }
        records.replace(ByKey(record));
    }

    pub(super) fn remove(&mut self, key: &Key) {
        let namespace = key.namespace().unwrap_or_default();
        let Some(records) = self.namespaces.get_mut(namespace) else { return };
        if let (Some(ByKey(old)), Some(catalog)) = (records.take(key), &mut self.catalog) {
            catalog.remove(&old);
        }
        if records.is_empty() {
            self.namespaces.remove(namespace);
        }
    }

    pub fn records(&self, namespace: Option<&str>) -> impl Iterator<Item = &Arc<Record>> {
        let one = namespace.and_then(|namespace| self.namespaces.get(namespace));
        let all = namespace.is_none().then(|| self.namespaces.values()).into_iter().flatten();
        one.into_iter().chain(all).flatten().map(|entry| &entry.0)
    }

    /// Those whose heads match, sorted by key.
    pub(super) fn select(&mut self, query: &Query) -> impl Iterator<Item = &Arc<Record>> {
        let catalog = self.catalog.get_or_insert_default();
        catalog.prepare(query, self.namespaces.values().flatten().map(|entry| &entry.0));
        catalog.candidates(query).into_iter().filter(|record| record.matches(&query.labels))
    }
}

/// A record is its own key, which makes an entry a quarter of the size.
struct ByKey(Arc<Record>);

impl Borrow<Key> for ByKey {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.key.hash(hasher);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}
