//! What a run has put in its primary's status, and whether that still tells the truth when the run ends.

use crate::{
    model::{Address, HashMap, HashSet, Kind},
    object::Record,
    store::Query,
};
use serde_json::Value;
use std::sync::Arc;

/// The status that one manager has set in this run.
#[derive(Clone, Default)]
pub struct StatusSoFar {
    pub fields: Value,
    /// What was sent also held fields of an earlier run, which a later call of this one may or may not set again.
    pub carries_over: bool,
    pub calls: u32,
}

/// What the status may tell of, and what the run has done to that since.
#[derive(Default)]
pub(super) struct Grounds {
    /// The lists that the code has made, and how many of them came before the status was last set.
    lists: Vec<(Kind, Query)>,
    lists_before_status: Option<usize>,
    /// What the code had found absent by then.
    absences: HashSet<Address>,
    written_since: HashMap<Address, Move>,
}

pub(super) struct Move {
    pub kind: Kind,
    pub from: Option<Arc<Record>>,
    pub to: Option<Arc<Record>>,
}

impl Grounds {
    pub fn listed(&mut self, kind: &Kind, query: &Query) {
        self.lists.push((kind.clone(), query.clone()));
    }

    /// If only some fields were set, the others still tell of what was there before.
    pub fn status_is_set(&mut self, absences: impl Iterator<Item = Address>, is_partial: bool) {
        self.lists_before_status = Some(self.lists.len());
        if !is_partial {
            self.written_since.clear();
            self.absences.clear();
        }
        self.absences.extend(absences);
    }

    pub fn wrote(&mut self, address: &Address, change: impl FnOnce() -> Move) {
        if self.lists_before_status.is_some() {
            let change = change();
            self.written_since.entry(address.clone()).and_modify(|it| it.to.clone_from(&change.to)).or_insert(change);
        }
    }

    /// It runs the user's index functions.
    pub fn have_changed(&self) -> bool {
        let lists = &self.lists[..self.lists_before_status.unwrap_or(0)];
        self.written_since.iter().any(|(address, Move { kind, from, to })| {
            let is_in = |query: &Query, state: &Option<Arc<Record>>| state.as_ref().is_some_and(|it| query.matches(it));
            let changes_members =
                |(listed, query): &(Kind, Query)| listed.same_endpoint(kind) && is_in(query, from) != is_in(query, to);
            (to.is_some() && self.absences.contains(address)) || lists.iter().any(changes_members)
        })
    }
}
