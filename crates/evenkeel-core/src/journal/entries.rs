use super::{
    listing::Listing,
    report::Report,
    seen::{Look, Seen, Sight},
    status::{Grounds, Move, StatusSoFar},
};
use crate::{
    model::{Address, ClusterId, HashMap, HashSet, Kind, Shape, Version},
    object::Record,
    store::Query,
};
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;

/// A shorter list is entered object by object, and so is any after the first few.
const LONG_LISTING: usize = 64;
const MOST_LISTINGS: usize = 32;

pub struct Journal {
    pub primary: Address,
    /// Never held while the user's code runs.
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    objects: HashMap<Address, Known>,
    /// What these show of an object enters `objects` before anything else is asked or noted of it.
    listings: Vec<Listing>,
    tried_to_own: HashSet<Address>,
    /// The UIDs of the children, since two links may lead to one cluster.
    owned: HashSet<String>,
    /// The primary as the run's last write to it left it. The inner `None` is a deletion.
    written_primary: Option<Option<Arc<Record>>>,
    statuses: HashMap<String, StatusSoFar>,
    grounds: Grounds,
    report: Report,
}

#[derive(Default)]
struct Known {
    seen: Seen,
    /// The code stopped waiting for a write, which may land all the same.
    gave_up: bool,
    /// The last object under this name that the run has met in any way.
    latest: Option<Arc<Record>>,
    /// The run has since learned that it is gone.
    gone: bool,
    /// How many of the listings have been entered.
    listings: usize,
}

impl Entries {
    fn note_going<'a>(&mut self, records: impl IntoIterator<Item = &'a Arc<Record>>) {
        let going = records.into_iter().filter(|record| record.terminating);
        self.report.seen_going.extend(going.map(|record| record.uid().into()));
    }
}

impl Known {
    fn believed(&self) -> Option<Arc<Record>> {
        self.latest.clone().filter(|_| !self.gone)
    }
}

impl Journal {
    pub fn new(primary: Address) -> Self {
        Self { primary, entries: Mutex::default() }
    }

    fn entries_about(&self, address: &Address) -> MutexGuard<'_, Entries> {
        let mut entries = self.entries.lock();
        self.enter_listings(&mut entries, address);
        entries
    }

    fn enter_listings(&self, entries: &mut Entries, address: &Address) {
        let all = entries.listings.len();
        if all == 0 {
            return;
        }
        for at in entries.objects.get(address).map_or(0, |known| known.listings)..all {
            let listing = &entries.listings[at];
            let Some((record, look)) = listing.find(address).map(|record| (record.clone(), listing.look)) else {
                continue;
            };
            self.show(entries, address.clone(), Some(&record), look);
        }
        entries.objects.entry(address.clone()).and_modify(|known| known.listings = all);
    }

    /// The user's code is shown this state, or only its metadata.
    pub fn read(&self, address: Address, record: Option<&Arc<Record>>, shape: Shape) {
        self.look(address, record, Look::At(shape));
    }

    pub fn look(&self, address: Address, record: Option<&Arc<Record>>, look: Look) {
        let mut entries = self.entries_about(&address);
        entries.note_going(record);
        self.show(&mut entries, address, record, look);
    }

    fn show(&self, entries: &mut Entries, address: Address, record: Option<&Arc<Record>>, look: Look) {
        if !entries.objects.get(&address).is_some_and(|known| known.seen.outranks(look))
            && let Some(known) = self.update(entries, address, record)
        {
            known.seen.read(record, look);
        }
    }

    /// The user's code is shown these objects of one kind, which are sorted by key.
    pub fn look_at_all(&self, kind: &Kind, cluster: ClusterId, records: &Arc<Vec<Arc<Record>>>, look: Look) {
        let Some(place) = records.first().map(|first| Address::new(cluster, kind, &first.key)) else { return };
        let mut entries = self.entries.lock();
        if records.len() >= LONG_LISTING && entries.listings.len() < MOST_LISTINGS {
            entries.note_going(records.iter());
            return entries.listings.push(Listing { place, records: records.clone(), look });
        }
        drop(entries);
        records.iter().for_each(|record| self.look(place.with_key(&record.key), Some(record), look));
    }

    /// The user's code is told only how many these are.
    pub fn counted(&self, records: &[Arc<Record>]) {
        self.entries.lock().note_going(records);
    }

    /// The last state whose body the code has seen, if that is older than its sight.
    pub fn body_seen(&self, address: &Address) -> Option<Arc<Record>> {
        self.entries_about(address).objects.get(address)?.seen.earlier_body().cloned()
    }

    /// A patch has set the lists at these JSON pointers, so the code knows them as they are in `record`.
    pub fn wrote_lists<'a>(&self, address: &Address, pointers: impl Iterator<Item = &'a str>, record: &Arc<Record>) {
        if let Some(known) = self.entries_about(address).objects.get_mut(address) {
            pointers.for_each(|pointer| known.seen.wrote_list(pointer, record));
        }
    }

    /// The state in which the code last saw or set the list at this JSON pointer.
    pub fn list_seen(&self, address: &Address, pointer: &str) -> Option<Arc<Record>> {
        self.entries_about(address).objects.get(address)?.seen.list(pointer).cloned()
    }

    pub fn give_up_on(&self, address: Address) {
        self.entries.lock().objects.entry(address).or_default().gave_up = true;
    }

    pub fn gave_up_on(&self, address: &Address) -> bool {
        self.entries_about(address).objects.get(address).is_some_and(|known| known.gave_up)
    }

    /// The user's code makes this list, and is woken by its changes.
    pub fn listed(&self, kind: &Kind, query: &Query) {
        self.entries.lock().grounds.listed(kind, query);
    }

    /// evenkeel has read this state on its own account.
    pub fn met(&self, address: Address, record: Option<&Arc<Record>>) {
        self.update(&mut self.entries_about(&address), address, record);
    }

    /// A write, on condition of the version `from`, has left the object in this state, or has found it so.
    pub fn wrote(&self, address: Address, kind: &Kind, from: Option<&Version>, record: Option<&Arc<Record>>) {
        let mut entries = self.entries_about(&address);
        if address == self.primary {
            entries.written_primary = Some(record.cloned());
        }
        let Entries { grounds, objects, .. } = &mut *entries;
        let before = || objects.get(&address).and_then(Known::believed);
        grounds.wrote(&address, || Move { kind: kind.clone(), from: before(), to: record.cloned() });
        if let Some(known) = self.update(&mut entries, address, record) {
            known.seen.wrote(from, record);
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
        self.entries_about(address).objects.get(address).map(|known| known.seen.sight.clone()).unwrap_or_default()
    }

    /// The state in which the run believes the object to be, if it believes that it exists.
    pub fn believed(&self, address: &Address) -> Option<Arc<Record>> {
        self.entries_about(address).objects.get(address)?.believed()
    }

    /// The last object that the run met under this name, even if it has gone.
    pub fn last_met(&self, address: &Address) -> Option<Arc<Record>> {
        self.entries_about(address).objects.get(address)?.latest.clone()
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

    pub fn owns(&self, child: &Record) {
        self.entries.lock().owned.insert(child.uid().into());
    }

    pub fn has_owned(&self, child: &Record) -> bool {
        self.entries.lock().owned.contains(child.uid())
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

    /// The primary's status, or a part of it, now tells of all that the run has read so far.
    pub fn status_is_set(&self, is_partial: bool) {
        let mut entries = self.entries.lock();
        let known: Vec<Address> =
            entries.objects.keys().take_while(|_| !entries.listings.is_empty()).cloned().collect();
        known.iter().for_each(|address| self.enter_listings(&mut entries, address));
        let Entries { grounds, objects, .. } = &mut *entries;
        let is_absent = |known: &Known| matches!(known.seen.sight, Sight::Absence) && known.latest.is_none();
        let absences = objects.iter().filter(|(_, known)| is_absent(known)).map(|(address, _)| address.clone());
        grounds.status_is_set(absences, is_partial);
    }

    pub fn report<R>(&self, change: impl FnOnce(&mut Report) -> R) -> R {
        change(&mut self.entries.lock().report)
    }

    /// No write may be under way. It runs the user's index functions.
    pub fn close(&self) -> Report {
        let entries = std::mem::take(&mut *self.entries.lock());
        Report { status_is_outdated: entries.grounds.have_changed(), ..entries.report }
    }
}
