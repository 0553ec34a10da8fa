//! Which runs have a worker. One that waits for a watch or for another cluster gives its own up meanwhile.

use crate::model::{HashSet, Key};
use std::collections::VecDeque;

/// Each keeps its memory while it waits. Past this many, a run that waits keeps its worker too.
const MOST_ASIDE: usize = 1024;

pub(super) struct Workers {
    count: usize,
    aside: HashSet<Key>,
    /// Those of them whose wait is over.
    returning: VecDeque<Key>,
}

impl Workers {
    pub fn new(count: usize) -> Self {
        Self { count, aside: HashSet::default(), returning: VecDeque::new() }
    }

    /// `running` counts those that stand aside too.
    fn has_one_free(&self, running: usize) -> bool {
        running - self.aside.len() < self.count
    }

    /// A run that has begun goes before one that has not.
    pub fn may_start(&self, running: usize) -> bool {
        self.has_one_free(running) && self.returning.is_empty()
    }

    pub fn step_aside(&mut self, key: &Key) {
        self.returning.retain(|other| other != key);
        if self.aside.len() < MOST_ASIDE {
            self.aside.insert(key.clone());
        }
    }

    /// Says whether it must wait for its turn.
    pub fn come_back(&mut self, key: &Key) -> bool {
        let is_aside = self.aside.contains(key);
        if is_aside && !self.returning.contains(key) {
            self.returning.push_back(key.clone());
        }
        is_aside
    }

    pub fn resume(&mut self, running: usize) -> Option<Key> {
        let key = self.has_one_free(running).then(|| self.returning.pop_front())??;
        self.aside.remove(&key);
        Some(key)
    }

    pub fn ended(&mut self, key: &Key) {
        if self.aside.remove(key) {
            self.returning.retain(|other| other != key);
        }
    }

    pub fn is_aside(&self, key: &Key) -> bool {
        self.aside.contains(key)
    }

    pub fn aside(&self) -> usize {
        self.aside.len()
    }
}
