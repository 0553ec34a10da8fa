//! Noticing that the cluster was restored from a backup. A watch never says so, but versions give it away.

use super::table::Table;
use crate::{model::Version, object::Record};

/// What a store knew before a request was sent. Whatever answers the request came after all of that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub(super) history: u64,
    pub(super) reached: u128,
    pub(super) high_water: u128,
    pub(super) serial: u64,
}

impl Mark {
    /// The newest version that was known to have existed.
    pub fn high_water(&self) -> u128 {
        self.high_water
    }
}

/// An answer that is of the present, and so can be held against a mark.
#[derive(Clone, Copy)]
pub enum Evidence<'a> {
    /// The version that a write has just made.
    Made(&'a Version),
    /// An object as it is now, which is within the selectors.
    Current(&'a Record),
    /// The version of a consistent list.
    Listed(&'a Version),
}

impl Evidence<'_> {
    pub(super) fn contradicts(self, mark: &Mark, reached: u128, watched: &Table) -> bool {
        let had_passed = |version: &Version| version.number().is_some_and(|at| at <= mark.reached);
        match self {
            Self::Made(version) => had_passed(version),
            Self::Listed(version) => version.number().is_some_and(|at| at < mark.high_water),
            // Once the watch has moved on, it may rightly hold something else.
            Self::Current(record) => {
                had_passed(&record.version)
                    && reached == mark.reached
                    && watched.get(&record.key).is_none_or(|watched| !watched.same_version(record))
            }
        }
    }
}
