//! The bound on the steps that wait for a scheduler which cannot keep up.
//!
//! Steps cannot be merged, since a run may have read a state between two. So past the bound they are dropped, and every
//! primary runs again. Only which primaries have come and gone is kept.

use crate::{
    model::{CacheId, HashMap, Key},
    tracker::News,
};
use std::sync::Arc;

/// Of the replaced states, which nothing else keeps alive.
const MOST_BYTES: usize = 64 << 20;
const BYTES_OF_A_STEP: usize = 256;

pub struct Backlog {
    primaries: CacheId,
    steps: usize,
    bytes: usize,
    gap: Option<Gap>,
}

/// What is left of the steps that were dropped.
#[derive(Default)]
pub struct Gap {
    pub dropped: u64,
    went: Vec<Arc<News>>,
    came: HashMap<Key, Arc<News>>,
}

pub enum Admission {
    /// It is to be queued, and [`Backlog::delivered`] is to be told these bytes.
    Queued {
        bytes: usize,
    },
    /// It is the first to be dropped. In its place in the queue, [`Backlog::close_gap`] is due.
    OpensGap,
    Dropped,
}

impl Backlog {
    pub fn new(primaries: CacheId) -> Self {
        Self { primaries, steps: 0, bytes: 0, gap: None }
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    pub fn admit(&mut self, news: &Arc<News>) -> Admission {
        if self.gap.is_none() && self.bytes < MOST_BYTES {
            let bytes = BYTES_OF_A_STEP + news.step.before.as_ref().map_or(0, |record| record.bytes() as usize);
            (self.steps, self.bytes) = (self.steps + 1, self.bytes + bytes);
            return Admission::Queued { bytes };
        }
        let gap = self.gap.get_or_insert_default();
        gap.dropped += 1;
        match (&news.step.before, &news.step.after) {
            _ if news.cache != self.primaries => {}
            (None, _) => drop(gap.came.insert(news.step.key.clone(), news.clone())),
            (_, None) if gap.came.remove(&news.step.key).is_none() => gap.went.push(news.clone()),
            _ => {}
        }
        if gap.dropped == 1 { Admission::OpensGap } else { Admission::Dropped }
    }

    pub fn delivered(&mut self, bytes: usize) {
        (self.steps, self.bytes) = (self.steps - 1, self.bytes - bytes);
    }

    /// Later steps are queued again.
    pub fn close_gap(&mut self) -> Gap {
        self.gap.take().unwrap_or_default()
    }
}

impl Gap {
    pub(super) fn comings_and_goings(&self) -> impl Iterator<Item = &Arc<News>> {
        self.went.iter().chain(self.came.values())
    }
}
