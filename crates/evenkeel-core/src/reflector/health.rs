use crate::model::{Error, ErrorKind};
use std::{fmt, time::Instant};

/// The state of one watch.
#[derive(Default)]
pub struct Health {
    /// A list has been taken in, at some time.
    pub has_listed: bool,
    /// It has listed, and has then opened a watch. A list alone would leave it silently stale.
    pub established: bool,
    /// The kind is proven not to exist.
    pub kind_is_gone: bool,
    /// Why the last attempt failed, until one succeeds.
    pub error: Option<Error>,
    /// How many attempts have ever failed.
    pub failures: u64,
    pub heard: Option<Instant>,
    pub relists: Relists,
    /// How often there has been a reason to try again at once.
    pub nudges: u64,
    /// Grows whenever something changes here that somebody may be waiting for.
    pub serial: u64,
}

/// Requests for a consistent relist, by their serial numbers.
#[derive(Default)]
pub struct Relists {
    pub wanted: u64,
    pub met: u64,
    /// The last that an attempt has failed to meet.
    pub failed: u64,
    /// The one that was made when an answer last gave away a restore.
    pub after_restore: u64,
    /// How many lists there have been after the first, for whatever reason.
    pub count: u64,
}

/// What a mirror must do before a leader may act on it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Debt {
    #[default]
    NotElected,
    Reach(u128),
    Reached,
    Relist(u64),
}

impl Health {
    pub fn not_synced(&self, cache: impl fmt::Display) -> Error {
        let cause = self.error.as_ref().map_or("the server has not sent it yet".into(), Error::to_string);
        Error::new(ErrorKind::NotSynced, format!("the cache `{cache}` has not synced: {cause}"))
    }

    /// Returns the number that [`Relists::met`] must reach.
    pub fn request_relist(&mut self) -> u64 {
        self.relists.wanted += 1;
        self.serial += 1;
        self.relists.wanted
    }

    /// Cuts short the wait after a failure.
    pub fn nudge(&mut self) {
        self.nudges += 1;
        self.serial += 1;
    }

    /// Whether that request has been met, or an attempt to meet it has failed.
    pub fn has_tried_relist(&self, wanted: u64) -> bool {
        self.relists.met.max(self.relists.failed) >= wanted
    }

    /// Until the relist, the store would refuse every answer as old.
    pub fn awaits_restore(&self) -> bool {
        self.relists.met < self.relists.after_restore
    }
}
