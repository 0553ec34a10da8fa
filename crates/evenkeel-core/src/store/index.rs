//! The contents of one index.
//!
//! A change only marks its key as pending. A lookup takes the pending records away, computes their values with no lock
//! held, and files them. So neither the watch nor a reader of anything else waits for the user's code.

use super::contents::Store;
use crate::{
    model::{HashMap, HashSet, Key},
    object::Record,
};
use std::sync::Arc;

pub struct IndexTable {
    /// `None` stands for values that could not be computed.
    values: HashMap<Key, Vec<Option<String>>>,
    keys: HashMap<Option<String>, HashSet<Key>>,
    /// Those that the store shows, and that are not filed.
    pending: HashSet<Key>,
}

/// What a store held for one value at one moment.
pub struct Candidates {
    pub found: Vec<Arc<Record>>,
    /// Their values are still to be computed, so each may belong among those that were found.
    pub pending: Vec<Arc<Record>>,
}

impl IndexTable {
    pub fn new(store: &Store) -> Self {
        let pending = store.records(None).map(|record| record.key.clone()).collect();
        Self { values: HashMap::default(), keys: HashMap::default(), pending }
    }

    pub fn changed(&mut self, key: &Key, store: &Store) {
        for value in self.values.remove(key).unwrap_or_default() {
            if self.keys.get_mut(&value).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.keys.remove(&value);
            }
        }
        match store.get(key) {
            Some(_) => self.pending.insert(key.clone()),
            None => self.pending.remove(key),
        };
    }

    pub fn look_up(&self, value: &str, store: &Store) -> Candidates {
        let filed = [self.keys.get(&Some(value.to_owned())), self.keys.get(&None)].into_iter().flatten().flatten();
        Candidates {
            found: filed.filter_map(|key| store.get(key).cloned()).collect(),
            pending: self.pending.iter().filter_map(|key| store.get(key).cloned()).collect(),
        }
    }

    /// Files what was computed from `record`, unless the object has changed since.
    pub fn file(&mut self, record: &Arc<Record>, values: Option<Vec<String>>, store: &Store) {
        let key = &record.key;
        if !store.get(key).is_some_and(|shown| Arc::ptr_eq(shown, record)) || !self.pending.remove(key) {
            return;
        }
        let values: Vec<_> = values.map_or(vec![None], |values| values.into_iter().map(Some).collect());
        for value in &values {
            self.keys.entry(value.clone()).or_default().insert(key.clone());
        }
        let earlier = self.values.insert(key.clone(), values);
        debug_assert!(earlier.is_none(), "{key} was both filed and pending");
        // A lookup walks the whole set, so it must not keep the room that the first one needed.
        if self.pending.is_empty() {
            self.pending.shrink_to(16);
        }
    }
}
