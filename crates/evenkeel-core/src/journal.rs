//! What one run has seen and written. Its writes take their conditions from here, and the tracker its proofs.

use crate::{
    model::{Address, CacheId, Error, HashMap, HashSet, Key, Kind, Version},
    object::Record,
    store::Query,
};
use parking_lot::Mutex;
use serde_json::Value;
use std::{fmt, sync::Arc};

/// Something that a run asked a cache for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Interest {
    pub cache: CacheId,
    pub subject: Subject,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Key(Key),
    Query(Query),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => key.fmt(f),
            Self::Query(query) => query.fmt(f),
        }
    }
}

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
    /// A digest of what was asked for.
    pub intent: u64,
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
    /// The server told it something that the cache had already passed, so no step will come to correct it.
    pub saw_passed: bool,
    /// After setting its status, it changed which objects there are among those that it had read.
    pub status_is_outdated: bool,
    /// Each write that was sent, such as `apply Service default/web`.
    pub sent: Vec<String>,
    pub skipped: u64,
    /// The last conflict that a write returned to the reconciler.
    pub conflict: Option<Error>,
}

/// What the user's code has seen of an object. Its writes rest on this, and not on what evenkeel has learned since.
#[derive(Clone, Default)]
pub enum Sight {
    #[default]
    Nothing,
    Absence,
    /// It moves on over the run's own proven writes, and when the code reads again.
    Object(Arc<Record>),
}

/// The status that one manager has set in this run.
#[derive(Clone, Default)]
pub struct StatusSoFar {
    pub fields: Value,
    /// What was sent also held fields of an earlier run, which a later call of this one may or may not set again.
    pub carries_over: bool,
    pub calls: u32,
}

pub struct Journal {
    pub primary: Address,
    /// Never held while the user's code runs.
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    objects: HashMap<Address, Known>,
    tried_to_own: HashSet<Address>,
    /// The primary as the run's last write to it left it. The inner `None` is a deletion.
    written_primary: Option<Option<Arc<Record>>>,
    statuses: HashMap<String, StatusSoFar>,
    /// The lists that its code has made, and how many of them came before its status was last set.
    lists: Vec<(Kind, Query)>,
    lists_before_status: Option<usize>,
    /// What it has written since then.
    after_status: HashMap<Address, Move>,
    report: Report,
}

#[derive(Default)]
struct Known {
    sight: Sight,
    has_seen_body: bool,
    /// The state whose body the code last saw, if it has since seen only the metadata of a later one.
    earlier_body: Option<Arc<Record>>,
    /// By JSON pointer, the lists that the run has set since its sight, each with the state that it left.
    lists_written: HashMap<String, Arc<Record>>,
    /// The code stopped waiting for a write, which may land all the same.
    gave_up: bool,
    /// The last object under this name that the run has met in any way.
    latest: Option<Arc<Record>>,
    /// The run has since learned that it is gone.
    gone: bool,
    absent_at_status: bool,
}

struct Move {
    kind: Kind,
    from: Option<Arc<Record>>,
    to: Option<Arc<Record>>,
}

impl Journal {
    pub fn new(primary: Address) -> Self {
        Self { primary, entries: Mutex::default() }
    }

    /// The user's code is shown this state, or only its metadata.
    pub fn read(&self, address: Address, record: Option<&Arc<Record>>, metadata_only: bool) {
        let mut entries = self.entries.lock();
        if let Some(record) = record.filter(|record| record.terminating) {
            entries.report.seen_going.insert(record.uid().into());
        }
        let Some(known) = self.update(&mut entries, address, record) else { return };
        let earlier = std::mem::replace(&mut known.sight, record.cloned().map_or(Sight::Absence, Sight::Object));
        match (earlier, record) {
            (Sight::Object(earlier), Some(record)) if metadata_only && earlier.uid() == record.uid() => {
                known.lists_written.retain(|pointer, _| !is_metadata(pointer));
                if known.has_seen_body && !earlier.same_version(record) {
                    known.earlier_body.get_or_insert(earlier);
                }
            }
            _ => {
                (known.has_seen_body, known.earlier_body) = (!metadata_only, None);
                known.lists_written.clear();
            }
        }
    }

    /// The last state whose body the code has seen, if that is older than its sight.
    pub fn body_seen(&self, address: &Address) -> Option<Arc<Record>> {
        self.entries.lock().objects.get(address)?.earlier_body.clone()
    }

    /// A patch has set the lists at these JSON pointers, so the code knows them as they are in `record`.
    pub fn wrote_lists<'a>(&self, address: &Address, pointers: impl Iterator<Item = &'a str>, record: &Arc<Record>) {
        if let Some(known) = self.entries.lock().objects.get_mut(address) {
            known.lists_written.extend(pointers.map(|pointer| (pointer.into(), record.clone())));
        }
    }

    /// The state in which the code last saw or set the list at this JSON pointer.
    pub fn list_seen(&self, address: &Address, pointer: &str) -> Option<Arc<Record>> {
        let entries = self.entries.lock();
        let known = entries.objects.get(address)?;
        let Sight::Object(sight) = &known.sight else { return None };
        let body = known.earlier_body.as_ref().filter(|_| !is_metadata(pointer));
        let seen = body.unwrap_or(sight);
        let written = known.lists_written.get(pointer).filter(|it| it.version.number() > seen.version.number());
        Some(written.unwrap_or(seen).clone())
    }

    pub fn give_up_on(&self, address: Address) {
        self.entries.lock().objects.entry(address).or_default().gave_up = true;
    }

    pub fn gave_up_on(&self, address: &Address) -> bool {
        self.entries.lock().objects.get(address).is_some_and(|known| known.gave_up)
    }

    /// The user's code makes this list, and is woken by its changes.
    pub fn listed(&self, kind: &Kind, query: &Query) {
        self.entries.lock().lists.push((kind.clone(), query.clone()));
    }

    /// evenkeel has read this state on its own account.
    pub fn met(&self, address: Address, record: Option<&Arc<Record>>) {
        self.update(&mut self.entries.lock(), address, record);
    }

    /// A write, on condition of the version `from`, has left the object in this state, or has found it so.
    pub fn wrote(&self, address: Address, kind: &Kind, from: Option<&Version>, record: Option<&Arc<Record>>) {
        let mut entries = self.entries.lock();
        if address == self.primary {
            entries.written_primary = Some(record.cloned());
        }
        if entries.lists_before_status.is_some() {
            let before =
                entries.objects.get(&address).filter(|known| !known.gone).and_then(|known| known.latest.clone());
            let fresh = || Move { kind: kind.clone(), from: before, to: None };
            entries.after_status.entry(address.clone()).or_insert_with(fresh).to = record.cloned();
        }
        let Some(known) = self.update(&mut entries, address, record) else { return };
        match (&known.sight, record) {
            (_, None) => (known.sight, known.earlier_body) = (Sight::Absence, None),
            // Somebody else's change lies between, which the code has not looked at.
            (Sight::Object(seen), Some(_)) if from != Some(&seen.version) => {}
            (_, Some(record)) => known.sight = Sight::Object(record.clone()),
        }
    }

    /// `None` if the state is to be ignored: a run is about one incarnation of its primary, whatever else it comes
    /// across under that name.
    fn update<'a>(
        &self,
        entries: &'a mut Entries,
        address: Address,
        record: Option<&Arc<Record>>,
    ) -> Option<&'a mut Known> {
        let is_primary = address == self.primary;
        let known = entries.objects.entry(address).or_default();
        let is_another = |first: &Arc<Record>| record.is_none_or(|record| record.uid() != first.uid());
        if is_primary && known.latest.as_ref().is_some_and(is_another) {
            return None;
        }
        known.gone = record.is_none();
        if let Some(record) = record {
            known.latest = Some(record.clone());
        }
        Some(known)
    }

    pub fn sight(&self, address: &Address) -> Sight {
        self.entries.lock().objects.get(address).map(|known| known.sight.clone()).unwrap_or_default()
    }

    /// The state in which the run believes the object to be, if it believes that it exists.
    pub fn believed(&self, address: &Address) -> Option<Arc<Record>> {
        self.entries.lock().objects.get(address).filter(|known| !known.gone)?.latest.clone()
    }

    /// The last object that the run met under this name, even if it has gone.
    pub fn last_met(&self, address: &Address) -> Option<Arc<Record>> {
        self.entries.lock().objects.get(address)?.latest.clone()
    }

    pub fn primary_uid(&self) -> String {
        self.last_met(&self.primary).map(|record| record.uid().into()).unwrap_or_default()
    }

    /// The primary as the run's last write to it left it, if there was one and it is still the same object.
    pub fn primary_as_written(&self) -> Option<Arc<Record>> {
        let written = self.entries.lock().written_primary.clone()??;
        Some(written).filter(|written| written.uid() == self.primary_uid())
    }

    /// Whether the primary is going, so that no later run may come to mend what this one gets wrong.
    pub fn may_be_last(&self) -> bool {
        let deleted = matches!(self.entries.lock().written_primary, Some(None));
        deleted || self.last_met(&self.primary).is_some_and(|primary| primary.terminating)
    }

    pub fn try_to_own(&self, address: Address) {
        self.entries.lock().tried_to_own.insert(address);
    }

    pub fn tried_to_own(&self, address: &Address) -> bool {
        self.entries.lock().tried_to_own.contains(address)
    }

    pub fn status_so_far(&self, manager: &str) -> StatusSoFar {
        self.entries.lock().statuses.get(manager).cloned().unwrap_or_default()
    }

    pub fn note_status_so_far(&self, manager: &str, status: StatusSoFar) {
        self.entries.lock().statuses.insert(manager.into(), status);
    }

    /// The managers whose status still holds fields of an earlier run.
    pub fn unfinished_statuses(&self) -> Vec<String> {
        let statuses = &self.entries.lock().statuses;
        statuses.iter().filter(|(_, status)| status.carries_over).map(|(manager, _)| manager.clone()).collect()
    }

    /// The primary's status now tells of all that the run has read so far. If only some fields were set, the others
    /// still tell of what was there before.
    pub fn status_is_set(&self, is_partial: bool) {
        let entries = &mut *self.entries.lock();
        entries.lists_before_status = Some(entries.lists.len());
        if !is_partial {
            entries.after_status.clear();
        }
        for known in entries.objects.values_mut() {
            let is_absent = matches!(known.sight, Sight::Absence) && known.latest.is_none();
            known.absent_at_status = is_absent || (is_partial && known.absent_at_status);
        }
    }

    pub fn report<R>(&self, change: impl FnOnce(&mut Report) -> R) -> R {
        change(&mut self.entries.lock().report)
    }

    /// No write may be under way. It runs the user's index functions.
    pub fn close(&self) -> Report {
        let entries = std::mem::take(&mut *self.entries.lock());
        let lists = &entries.lists[..entries.lists_before_status.unwrap_or(0)];
        let status_is_outdated = entries.after_status.iter().any(|(address, Move { kind, from, to })| {
            let was_awaited = to.is_some() && entries.objects.get(address).is_some_and(|known| known.absent_at_status);
            let is_in = |query: &Query, state: &Option<Arc<Record>>| state.as_ref().is_some_and(|it| query.matches(it));
            let changes_members =
                |(listed, query): &(Kind, Query)| listed.same_endpoint(kind) && is_in(query, from) != is_in(query, to);
            was_awaited || lists.iter().any(changes_members)
        });
        Report { status_is_outdated, ..entries.report }
    }
}

fn is_metadata(pointer: &str) -> bool {
    pointer.starts_with("/metadata/")
}
