//! The order of the writes to one key.
//!
//! A write waits for the earlier ones of its own run, so that they do not conflict with each other. And it waits for
//! any whose caller has given up, which could otherwise land last. Other writes that overlap have no order to keep.

use crate::model::{Address, HashMap, RunId};

/// The writes that are under way. `T` is how one is waited for.
pub struct WriteOrder<T> {
    lines: HashMap<Address, Vec<Entry<T>>>,
    joined: u64,
}

struct Entry<T> {
    serial: u64,
    run: Option<RunId>,
    abandoned: bool,
    end: T,
}

/// One write's place in its line.
#[derive(Clone)]
pub struct Place {
    address: Address,
    serial: u64,
}

impl<T> Default for WriteOrder<T> {
    fn default() -> Self {
        Self { lines: HashMap::default(), joined: 0 }
    }
}

impl<T: Clone> WriteOrder<T> {
    /// Returns the write's place, and the ends that it must wait for.
    pub fn join(&mut self, address: Address, run: Option<RunId>, end: T) -> (Place, Vec<T>) {
        self.joined += 1;
        let line = self.lines.entry(address.clone()).or_default();
        let before_it_in_its_run = line.iter().rfind(|earlier| run.is_some() && earlier.run == run);
        let earlier = line.iter().filter(|earlier| earlier.abandoned).chain(before_it_in_its_run);
        let ends = earlier.map(|earlier| earlier.end.clone()).collect();
        line.push(Entry { serial: self.joined, run, abandoned: false, end });
        (Place { address, serial: self.joined }, ends)
    }

    /// Its caller no longer waits for it. Says whether it is still under way.
    pub fn abandon(&mut self, place: &Place) -> bool {
        let mut line = self.lines.get_mut(&place.address).into_iter().flatten();
        line.find(|entry| entry.serial == place.serial).map(|entry| entry.abandoned = true).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// The ends of all that are under way.
    pub fn ends(&self) -> Vec<T> {
        self.lines.values().flatten().map(|entry| entry.end.clone()).collect()
    }

    pub fn leave(&mut self, place: &Place) {
        let Some(line) = self.lines.get_mut(&place.address) else { return };
        debug_assert!(line.iter().any(|entry| entry.serial == place.serial), "a write has left twice");
        line.retain(|entry| entry.serial != place.serial);
        if line.is_empty() {
            self.lines.remove(&place.address);
        }
    }
}
