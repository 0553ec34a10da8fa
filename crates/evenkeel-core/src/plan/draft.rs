//! The objects as one run has planned them.

use crate::{
    model::{Address, ClusterId, ClusterName, HashMap, HashSet, Key, Kind},
    object::Record,
    write::is_gone,
};
use parking_lot::Mutex;
use serde_json::Value;
use std::sync::Arc;

/// The object that a write is aimed at.
#[derive(Clone)]
pub struct Subject {
    pub cluster: ClusterId,
    /// `None` is the operator's own.
    pub cluster_name: Option<ClusterName>,
    pub kind: Kind,
    pub key: Key,
}

/// What would become of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Create,
    Change,
    /// It is deleted, and another takes its name.
    Replace,
    Delete,
}

/// A field manager, and the subresource that it writes.
pub(super) type Author = (String, Option<String>);

#[derive(Clone)]
pub(super) struct Entry {
    pub subject: Subject,
    /// As the cluster had it at the first write.
    pub before: Option<Arc<Record>>,
    /// As the last write would leave it. A deletion that a finalizer holds up leaves it terminating.
    pub after: Option<Arc<Record>>,
    /// The body of each author's last apply.
    pub applied: HashMap<Author, Value>,
    /// The server could not be asked about one of the writes, so defaults may be missing and a refusal unforeseen.
    pub is_unchecked: bool,
    /// The last write was a JSON patch, as one is that clears the way for an apply.
    pub is_repaired: bool,
    /// A deletion has left its children alone.
    pub orphans: bool,
}

impl Entry {
    pub fn new(subject: Subject, before: Option<Arc<Record>>) -> Self {
        let (after, applied) = (before.clone(), HashMap::default());
        Self { subject, before, after, applied, is_unchecked: false, is_repaired: false, orphans: false }
    }

    pub fn shown(&self) -> Option<Arc<Record>> {
        self.after.clone().filter(|after| !is_gone(&self.subject.kind, after))
    }

    /// Whether the planned object is one that the server does not have.
    pub fn is_new(&self) -> bool {
        let uid = |record: &Option<Arc<Record>>| record.as_ref().map(|record| record.uid().to_owned());
        self.after.is_some() && uid(&self.before) != uid(&self.after)
    }
}

#[derive(Default)]
pub struct Draft(Mutex<Contents>);

#[derive(Default)]
pub(super) struct Contents {
    /// In the order of their first writes.
    pub entries: Vec<Entry>,
    /// Only the server can convert, so each API version of an object has an entry of its own.
    places: HashMap<(Address, String), usize>,
    /// Every Secret that the run has read, by UID and version, since it may copy their values anywhere.
    pub secrets: HashMap<(String, String), Arc<Record>>,
    pub unforeseen: Vec<String>,
    /// The namespaces in which it has evicted a Pod.
    evicted_in: HashSet<(ClusterId, Option<String>)>,
}

fn place(cluster: ClusterId, kind: &Kind, key: &Key) -> (Address, String) {
    (Address::new(cluster, kind, key), kind.version().into())
}

impl Draft {
    pub(super) fn entry(&self, cluster: ClusterId, kind: &Kind, key: &Key) -> Option<Entry> {
        let contents = self.0.lock();
        contents.places.get(&place(cluster, kind, key)).map(|at| contents.entries[*at].clone())
    }

    pub(super) fn put(&self, entry: Entry) {
        let Subject { cluster, kind, key, .. } = &entry.subject;
        self.note_secrets(kind, entry.before.iter().chain(&entry.after));
        let Contents { entries, places, .. } = &mut *self.0.lock();
        let at = *places.entry(place(*cluster, kind, key)).or_insert(entries.len());
        match entries.get_mut(at) {
            Some(earlier) => *earlier = entry,
            None => entries.push(entry),
        }
    }

    /// `None` unless the run has written to the object. The inner `None` is a deletion.
    pub fn get(&self, cluster: ClusterId, kind: &Kind, key: &Key) -> Option<Option<Arc<Record>>> {
        self.entry(cluster, kind, key).map(|entry| entry.shown())
    }

    /// Makes a list, which is sorted by key, show the planned objects. `belongs` says which of them it would hold.
    pub fn show_in(
        &self,
        records: &mut Vec<Arc<Record>>,
        (cluster, kind): (ClusterId, &Kind),
        belongs: impl Fn(&Arc<Record>) -> bool,
    ) {
        let is_listed = |it: &&Entry| it.subject.cluster == cluster && it.subject.kind.same_endpoint(kind);
        let planned: HashMap<Key, Option<Arc<Record>>> =
            self.0.lock().entries.iter().filter(is_listed).map(|it| (it.subject.key.clone(), it.shown())).collect();
        records.retain(|record| !planned.contains_key(&record.key));
        records.extend(planned.into_values().flatten().filter(belongs));
        records.sort_by(|a, b| a.key.cmp(&b.key));
        self.note_secrets(kind, records.iter());
    }

    /// The run is shown these objects.
    pub fn note_secrets<'a>(&self, kind: &Kind, records: impl IntoIterator<Item = &'a Arc<Record>>) {
        if kind.is_core("secrets") {
            let secrets = &mut self.0.lock().secrets;
            for record in records {
                let known = secrets.entry((record.uid().into(), record.version.to_string())).or_insert(record.clone());
                // One of the two may be the metadata alone.
                if known.wire_len() < record.wire_len() {
                    *known = record.clone();
                }
            }
        }
    }

    /// Says whether an earlier eviction may have used up the same budget.
    pub(super) fn note_eviction(&self, pod: &Subject) -> bool {
        !self.0.lock().evicted_in.insert((pod.cluster, pod.key.namespace().map(Into::into)))
    }

    /// The run has asked for something whose outcome a plan cannot tell.
    pub fn cannot_foresee(&self, what: String) {
        let unforeseen = &mut self.0.lock().unforeseen;
        if !unforeseen.contains(&what) {
            unforeseen.push(what);
        }
    }

    pub(super) fn take(&self) -> Contents {
        std::mem::take(&mut self.0.lock())
    }
}
