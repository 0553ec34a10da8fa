//! Records by namespace, so that a list in one namespace does not pay for the others.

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
pub struct Table(HashMap<Box<str>, HashSet<ByKey>>);

impl Table {
    pub fn get(&self, key: &Key) -> Option<&Arc<Record>> {
        self.0.get(key.namespace().unwrap_or_default())?.get(key).map(|entry| &entry.0)
    }

    #[expect(clippy::mutable_key_type, reason = "only the key is hashed, and it never changes")]
    pub fn insert(&mut self, record: Arc<Record>) {
        let namespace = record.key.namespace().unwrap_or_default();
        let records = match self.0.get_mut(namespace) {
            Some(records) => records,
            None => self.0.entry(namespace.into()).or_default(),
        };
        records.replace(ByKey(record));
    }

    pub(super) fn remove(&mut self, key: &Key) {
        let namespace = key.namespace().unwrap_or_default();
        if self.0.get_mut(namespace).is_some_and(|records| records.remove(key) && records.is_empty()) {
            self.0.remove(namespace);
        }
    }

    pub fn records(&self, namespace: Option<&str>) -> impl Iterator<Item = &Arc<Record>> {
        let one = namespace.and_then(|namespace| self.0.get(namespace));
        let all = namespace.is_none().then(|| self.0.values()).into_iter().flatten();
        one.into_iter().chain(all).flatten().map(|entry| &entry.0)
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
