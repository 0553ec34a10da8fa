//! Bringing a new leader's mirror up to all that its predecessor saw and wrote.
//!
//! If the predecessor has named a version, it is enough for the watch to get there. Otherwise it takes a list that began
//! after the election, which may be the first.

use super::{health::Debt, mirror::Mirror};
use std::time::Duration;

/// How long a watch has to reach the inherited version. On a quiet kind it may never, though it lacks nothing.
pub const WATCH_PATIENCE: Duration = Duration::from_millis(500);

impl Mirror {
    /// This process has been elected. Only the first call counts.
    pub fn inherit(&mut self, version: Option<u128>) {
        if !std::mem::replace(&mut self.has_inherited, true) {
            self.debt = match version {
                Some(version) => Debt::Reach(version),
                // A first list that is yet to be ordered serves as this one.
                None => Debt::Relist(self.health.request_relist()),
            };
            self.note_progress();
        }
    }

    /// Whatever it has caught up with before, it is behind until it has listed again.
    pub fn owe_a_list(&mut self) {
        self.debt = Debt::Relist(self.health.request_relist());
    }

    pub(super) fn note_progress(&mut self) {
        if matches!(self.debt, Debt::Reach(version) if self.store.reached() >= version) {
            self.debt = Debt::Reached;
            self.health.serial += 1;
        }
    }

    /// The watch has had its time.
    pub fn relist_unless_reached(&mut self) {
        if matches!(self.debt, Debt::Reach(_)) {
            self.debt = Debt::Relist(self.health.request_relist());
        }
    }

    pub fn has_caught_up(&self) -> bool {
        match self.debt {
            Debt::NotElected | Debt::Reach(_) => false,
            Debt::Reached => true,
            Debt::Relist(wanted) => self.health.relists.met >= wanted,
        }
    }

    pub fn is_catching_up(&self) -> bool {
        self.debt != Debt::NotElected && !self.has_caught_up()
    }

    /// Whether it has not caught up, and an attempt to has failed.
    pub fn fails_to_catch_up(&self) -> bool {
        matches!(self.debt, Debt::Relist(wanted) if self.health.has_tried_relist(wanted) && !self.has_caught_up())
    }

    /// The version that a successor must reach. A leader that has not caught up itself can name none.
    pub fn bequest(&self) -> Option<u128> {
        self.proof_of_all_shown().filter(|_| self.has_caught_up())
    }

    pub fn proof_of_all_shown(&self) -> Option<u128> {
        self.store.proof_of_all_shown().filter(|_| !self.health.awaits_restore())
    }
}
