//! What a write rests on: the conditions of its first request, and whether it may be sent again after a conflict.

use super::{
    host::{Cached, Host},
    preconditions::Preconditions,
    writer::Writer,
};
use crate::{
    journal::Sight,
    model::{Error, ErrorKind, HashMap, Result, Version, json::without_nulls},
    object::Record,
};
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc};

/// A request with a version can meet one conflict after another. After this many, the run is repeated instead.
const RESENDS: usize = 8;

/// Where in an object a list is.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListAt {
    pub pointer: String,
    /// All that is known is that it has a number for a key.
    pub may_be_a_map: bool,
}

impl ListAt {
    pub fn certain(pointer: &str) -> Self {
        Self { pointer: pointer.into(), may_be_a_map: false }
    }
}

/// What a write would get wrong if the object were not as the run's code saw it.
pub(super) enum Reliance {
    /// There may be none.
    Lists(Vec<ListAt>),
    Everything,
}

impl Reliance {
    pub const NOTHING: Self = Self::Lists(Vec::new());

    fn is_nothing(&self) -> bool {
        matches!(self, Self::Lists(lists) if lists.is_empty())
    }
}

/// The state that a request starts from, and the conditions that say so.
#[derive(Clone)]
pub(super) struct Basis {
    pub record: Option<Arc<Record>>,
    pub conditions: Preconditions,
}

impl Basis {
    pub fn of(record: Arc<Record>) -> Self {
        Self { conditions: Preconditions::of(&record), record: Some(record) }
    }

    pub fn absence() -> Self {
        Self { record: None, conditions: Preconditions::absence() }
    }

    fn is_absence(&self) -> bool {
        self.conditions.version == Preconditions::absence().version
    }
}

impl<H: Host> Writer<'_, H> {
    /// A run's write is first conditional on a version, since only that proves the next version its own.
    pub(super) async fn first_basis(&self, stated: &Preconditions, reliance: &Reliance) -> Result<Basis> {
        let known = match self.sight() {
            Sight::Object(seen) if self.options.locked => Cached::Present(seen),
            Sight::Object(seen) if !reliance.is_nothing() => {
                Cached::Present(self.journal.and_then(|journal| journal.body_seen(&self.address())).unwrap_or(seen))
            }
            Sight::Absence if stated.uid.is_none() && stated.version.is_none() => return Ok(Basis::absence()),
            _ => self.newest_known().await?,
        };
        let implied = match &known {
            Cached::Present(record) if self.journal.is_some() || self.options.locked => Preconditions::of(record),
            Cached::Absent if self.can_rest_on_cached_absence(stated, reliance) => Preconditions::absence(),
            _ => Preconditions::default(),
        };
        let conditions = stated.or(implied);
        if self.options.locked && conditions.version.is_none() {
            let (kind, key) = (&self.kind, &self.key);
            return Err(Error::misuse(format!(
                "`.locked()` needs a version of {kind} {key}; cache the kind, or get the object in this run"
            )));
        }
        Ok(Basis { record: known.record().cloned(), conditions })
    }

    fn can_rest_on_cached_absence(&self, stated: &Preconditions, reliance: &Reliance) -> bool {
        let shows_all = self.cache.is_some_and(|cache| !cache.is_selective());
        let is_replacement = matches!(reliance, Reliance::Everything);
        self.journal.is_some() && shows_all && stated.uid.is_none() && !is_replacement && !self.options.locked
    }

    /// The newest known state of the object that the caller met.
    async fn newest_known(&self) -> Result<Cached> {
        let cached = self.host.cached(&self.key).await?;
        Ok(match self.journal.and_then(|run| run.believed(&self.address())) {
            Some(believed) if cached.record().is_none_or(|cached| cached.uid() != believed.uid()) => {
                Cached::Present(believed)
            }
            _ => cached,
        })
    }

    /// Sends from `basis`, and again after each conflict that leaves alone what the write rests on.
    pub(super) async fn send_past_conflicts<Fut: Future<Output = Result<Arc<Record>>>>(
        &self,
        mut basis: Basis,
        stated: &Preconditions,
        reliance: &Reliance,
        send: impl Fn(Basis) -> Fut,
    ) -> Result<Arc<Record>> {
        // The status of a custom resource ignores a UID, and would take a write that was meant for a predecessor.
        let is_of_subresource = self.options.subresource().is_some();
        if is_of_subresource && basis.conditions.uid.is_some() && basis.conditions.version.is_none() {
            basis = self.live_basis(&basis, reliance, self.conflict("another object has taken its name")).await?;
        }
        let is_fixed = self.options.locked || stated.version.is_some();
        let mut resends = 0;
        loop {
            let conflict = match send(basis.clone()).await {
                Err(error) if error.is_stale() && !is_fixed && basis.conditions.version.is_some() => error,
                result => return result,
            };
            resends += 1;
            if resends > RESENDS || (matches!(reliance, Reliance::Everything) && !basis.is_absence()) {
                return Err(conflict);
            }
            // No step will wake the run for the change that it has missed.
            if let (Some(journal), None) = (self.journal, self.cache) {
                journal.report(|report| report.saw_passed = true);
            }
            // A request without a version could land after a successor's write, and undo it.
            let needs_version = self.is_under_election || is_of_subresource;
            if needs_version || basis.is_absence() || self.relies_on_what_it_saw(reliance) {
                basis = self.live_basis(&basis, reliance, conflict).await?;
            } else {
                basis.conditions.version = None;
            }
        }
    }

    fn relies_on_what_it_saw(&self, reliance: &Reliance) -> bool {
        match self.sight() {
            Sight::Nothing => false,
            // What is there lies outside the selectors, and may enter them.
            Sight::Absence => true,
            Sight::Object(_) => !reliance.is_nothing(),
        }
    }

    /// The object as it is now, if the write means the same there. Otherwise it fails with `conflict`.
    async fn live_basis(&self, last: &Basis, reliance: &Reliance, conflict: Error) -> Result<Basis> {
        let live = match self.host.live(&self.key).await {
            // The right to write need not bring the right to read.
            Err(error) if error.is(ErrorKind::Forbidden) && self.cache.is_none() => return Err(conflict),
            live => live?,
        };
        let live = match live {
            Some(live) => live,
            None if last.is_absence() => return Ok(Basis::absence()),
            None if self.options.status => {
                let message = format!("cannot write the status of {} {}: it has been deleted", self.kind, self.key);
                return Err(Error::new(ErrorKind::NotFound, message));
            }
            None => return Err(conflict),
        };
        let is_another = last.conditions.uid.as_ref().is_some_and(|uid| uid != live.uid());
        let has_moved = matches!(reliance, Reliance::Lists(lists) if !self.are_as_seen(lists, &live));
        if is_another || has_moved || self.belies_seen_absence(&live) { Err(conflict) } else { Ok(Basis::of(live)) }
    }

    fn are_as_seen(&self, lists: &[ListAt], live: &Record) -> bool {
        let Some(journal) = self.journal else { return true };
        // By version, so that each state is decoded once however many lists there are.
        let mut states = HashMap::<Version, Option<Value>>::default();
        let mut part = |record: &Record, pointer: &str| {
            let decode = || record.decode::<Value>(self.kind).ok().map(without_nulls);
            let state = states.entry(record.version.clone()).or_insert_with(decode).as_ref()?;
            Some(state.pointer(pointer).cloned().unwrap_or_default())
        };
        lists.iter().collect::<BTreeSet<_>>().into_iter().all(|ListAt { pointer, may_be_a_map }| {
            let Some(seen) = journal.list_seen(&self.address(), pointer) else { return true };
            let is_a_map = |seen: &Value| *may_be_a_map && seen.is_object();
            part(&seen, pointer).zip(part(live, pointer)).is_some_and(|(seen, live)| seen == live || is_a_map(&seen))
        })
    }
}
