//! The limit on all of a controller's retries together.
//!
//! Each primary's backoff bounds only its own, so thousands that fail together would flood the server. A retry that
//! succeeds gives its turn back, so they all recover at once when the fault has gone.

use crate::model::{
    Key,
    pacer::{Pacer, Rate},
};
use std::{collections::BTreeMap, time::Instant};

/// Those that have failed least go first, so that a passing fault does not wait behind the lasting ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    failures: u32,
    ticket: u64,
}

/// The primaries whose backoff has passed, and that wait for their turn.
pub(super) struct Retries {
    pacer: Pacer,
    waiting: BTreeMap<Place, Key>,
    tickets: u64,
}

impl Retries {
    pub fn new(rate: Rate) -> Self {
        Self { pacer: Pacer::new(rate), waiting: BTreeMap::new(), tickets: 0 }
    }

    pub fn join(&mut self, key: Key, failures: u32) -> Place {
        self.tickets += 1;
        let place = Place { failures, ticket: self.tickets };
        self.waiting.insert(place, key);
        place
    }

    pub fn leave(&mut self, place: Place) {
        self.waiting.remove(&place);
    }

    pub fn pop(&mut self, now: Instant) -> Option<Key> {
        let first = self.waiting.first_entry()?;
        self.pacer.take_turn(now).then(|| first.remove())
    }

    pub fn succeeded(&mut self) {
        self.pacer.give_back();
    }

    pub fn next_turn(&self) -> Option<Instant> {
        self.pacer.next_turn().filter(|_| !self.waiting.is_empty())
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }
}
