//! Objects, one counter of revisions, and the recent changes of each resource.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use serde_json::Value;

use crate::simulated::model::json::Json;
use crate::simulated::model::shared::Shared;

/// How many changes of one resource are kept.
const HISTORY: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// A plural and its group, such as `deployments.apps`.
    pub resource: String,
    /// `NAMESPACE/NAME`, or `NAME`. Lists are in this order.
    pub key: String,
}

pub struct Change {
    pub revision: u64,
    pub place: Place,
    pub old: Option<Shared>,
    pub new: Option<Shared>,
}

#[derive(Clone, Default)]
struct Collection {
    objects: BTreeMap<String, Shared>,
    history: VecDeque<Arc<Change>>,
    /// The revision of the newest change that has left the history.
    forgotten: u64,
}

#[derive(Clone, Default)]
pub struct Store {
    revision: u64,
    compacted: u64,
    collections: BTreeMap<String, Collection>,
    /// The objects that name each UID as an owner.
    dependents: BTreeMap<String, BTreeSet<Place>>,
    /// The custom resources that the real server would store otherwise than it reads them, such as one applied with
    /// empty labels. A write to or from such an object is a change, even if no reader can see one.
    pub untidy: BTreeSet<Place>,
    /// The changes that the controllers have yet to see.
    pub news: VecDeque<Arc<Change>>,
}

impl Place {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        let key = if namespace.is_empty() { name.into() } else { [namespace, "/", name].concat() };
        Self { resource: resource.into(), key }
    }
}

/// What the keys in `namespace` start with.
pub fn prefix(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { [namespace, "/"].concat() }
}

pub fn revision_of(object: &Value) -> u64 {
    object.meta("resourceVersion").text().parse().unwrap_or(0)
}

impl Store {
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn get(&self, place: &Place) -> Option<&Shared> {
        self.collections.get(&place.resource)?.objects.get(&place.key)
    }

    /// The objects in `namespace`, or with an empty one in all, by key.
    pub fn list(&self, resource: &str, namespace: &str) -> impl Iterator<Item = (&String, &Shared)> {
        let prefix = prefix(namespace);
        let from = (Bound::Included(prefix.as_str()), Bound::Unbounded);
        let objects = self.collections.get(resource).map(|collection| collection.objects.range::<str, _>(from));
        objects.into_iter().flatten().take_while(move |(key, _)| key.starts_with(&prefix))
    }

    /// As [`list`](Self::list), at a revision that is no older than [`oldest`](Self::oldest).
    pub fn list_at(&self, resource: &str, namespace: &str, revision: u64) -> BTreeMap<&str, &Shared> {
        let mut objects: BTreeMap<_, _> =
            self.list(resource, namespace).map(|(key, object)| (&**key, object)).collect();
        let prefix = prefix(namespace);
        for change in self.changes(resource, revision).rev().filter(|change| change.place.key.starts_with(&prefix)) {
            match &change.old {
                Some(old) => objects.insert(&change.place.key, old),
                None => objects.remove(change.place.key.as_str()),
            };
        }
        objects
    }

    /// The place of each object in `namespace`, or with an empty one of each object.
    pub fn places(&self, namespace: &str) -> impl Iterator<Item = Place> {
        self.collections.keys().flat_map(move |resource| self.places_of(resource, namespace))
    }

    pub fn places_of(&self, resource: &str, namespace: &str) -> impl Iterator<Item = Place> {
        self.list(resource, namespace).map(|(key, _)| Place { resource: resource.into(), key: key.clone() })
    }

    pub fn dependents(&self, uid: &str) -> impl Iterator<Item = &Place> {
        self.dependents.get(uid).into_iter().flatten()
    }

    pub fn changes(&self, resource: &str, after: u64) -> impl DoubleEndedIterator<Item = &Change> {
        let history = self.collections.get(resource).map(|collection| &collection.history);
        history
            .into_iter()
            .flat_map(move |history| history.range(history.partition_point(|old| old.revision <= after)..))
            .map(Arc::as_ref)
    }

    /// The revision of the last change of `resource`.
    pub fn newest(&self, resource: &str) -> u64 {
        self.collections.get(resource).and_then(|collection| collection.history.back()).map_or(0, |last| last.revision)
    }

    /// The oldest revision after which every change of `resource` is known.
    pub fn oldest(&self, resource: &str) -> u64 {
        self.collections.get(resource).map_or(0, |collection| collection.forgotten)
    }

    /// The oldest revision that a request may name.
    pub fn oldest_named(&self, resource: &str) -> u64 {
        self.oldest(resource).max(self.compacted)
    }

    /// The history stays, for the watches that are open.
    pub fn compact(&mut self) {
        self.compacted = self.revision;
    }

    /// Stores `object` under a new revision, and returns it as it is stored.
    pub fn put(&mut self, place: &Place, mut object: Value) -> Shared {
        object.set_meta("resourceVersion", (self.revision + 1).to_string());
        let object = Shared::from(object);
        self.change(place, Some(object.clone()));
        object
    }

    pub fn remove(&mut self, place: &Place) -> u64 {
        self.change(place, None)
    }

    fn change(&mut self, place: &Place, new: Option<Shared>) -> u64 {
        self.revision += 1;
        self.untidy.remove(place);
        let collection = self.collections.entry(place.resource.clone()).or_default();
        let old = match &new {
            Some(new) => collection.objects.insert(place.key.clone(), new.clone()),
            None => collection.objects.remove(&place.key),
        };
        let [before, after] = [&old, &new].map(|object| object.as_ref().map_or(&[][..], |object| owners(object)));
        let (before, after) = if before == after { (&[][..], &[][..]) } else { (before, after) };
        for uid in before.iter().map(|owner| owner["uid"].text()) {
            if self.dependents.get_mut(uid).is_some_and(|places| places.remove(place) && places.is_empty()) {
                self.dependents.remove(uid);
            }
        }
        for uid in after.iter().map(|owner| owner["uid"].text()) {
            self.dependents.entry(uid.into()).or_default().insert(place.clone());
        }
        let change = Arc::new(Change { revision: self.revision, place: place.clone(), old, new });
        collection.history.push_back(change.clone());
        if collection.history.len() > HISTORY {
            collection.forgotten = collection.history.pop_front().map_or(0, |oldest| oldest.revision);
        }
        self.news.push_back(change);
        self.revision
    }
}

fn owners(object: &Value) -> &[Value] {
    object.meta("ownerReferences").items()
}
