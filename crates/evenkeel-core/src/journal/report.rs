//! What a run hands to the scheduler when it ends.

use crate::{
    model::{Error, HashSet, Kind, Version},
    object::Record,
};
use std::{sync::Arc, time::Instant};

/// Proof that the step from one version to the next was this run's. `from` is `None` for a creation.
#[derive(Clone, Debug)]
pub struct Claim {
    pub uid: String,
    pub from: Option<Version>,
    pub to: Version,
}

/// A write that changed something.
#[derive(Clone, Debug)]
pub struct Effect {
    pub kind: Kind,
    pub is_status: bool,
    /// Of what was asked for.
    pub digest: u64,
    pub before: Option<Arc<Record>>,
    pub after: Arc<Record>,
}

/// What a run's calls came to.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub claims: Vec<Claim>,
    pub effects: Vec<Effect>,
    /// The UIDs that it deleted.
    pub deleted: Vec<String>,
    /// The UIDs that its code read while they were terminating. It may be waiting for them to go.
    pub seen_going: HashSet<String>,
    /// It acted on a state that has passed, and no step will come to say so: the cache was already beyond it, or the
    /// kind has no cache.
    pub saw_passed: bool,
    /// After setting its status, it changed which objects there are among those that it had read.
    pub status_is_outdated: bool,
    /// Each write that was sent, such as `apply Service default/web`.
    pub sent: Vec<String>,
    pub skipped: u64,
    /// The last conflict that a write returned to the reconciler.
    pub conflict: Option<Error>,
    /// The first time at which something that it asked of the clock will have another answer.
    pub wake_at: Option<Instant>,
}

impl Report {
    pub fn wake_by(&mut self, time: Instant) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}
