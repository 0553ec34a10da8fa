//! Records and a model server, for tests.

use crate::{
    model::{Key, Kind, Version},
    object::Record,
    store::{Fact, Step, Store, Table},
};
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::Arc};

pub fn kind() -> Kind {
    Kind::namespaced("test.evenkeel.dev/v1", "Widget", "widgets")
}

/// An object without a namespace, so that its name is its key.
pub struct Sample(Value);

impl Sample {
    pub fn new(name: &str, uid: u64, version: u64) -> Self {
        Self(json!({"metadata": {"name": name, "uid": uid.to_string(), "resourceVersion": version.to_string()}}))
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn content(mut self, content: &str) -> Self {
        self.0["spec"] = content.into();
        self
    }

    pub fn record(self) -> Arc<Record> {
        Record::from_json(self.0.to_string().into_bytes(), &kind()).unwrap()
    }
}

pub fn table(records: impl IntoIterator<Item = Arc<Record>>) -> Table {
    let mut table = Table::default();
    records.into_iter().for_each(|record| table.insert(record));
    table
}

/// A model of one resource in the API server, with all of its history. Objects labelled `hidden` are outside the
/// watch's selector.
pub struct Server {
    /// The write that made each version. `None` is a write to another resource.
    history: Vec<Option<(Key, Option<Arc<Record>>)>>,
}

impl Default for Server {
    fn default() -> Self {
        Self { history: vec![None, None] }
    }
}

impl Server {
    pub fn version(&self) -> u64 {
        self.history.len() as u64 - 1
    }

    pub fn stored_at(&self, key: &Key, version: u64) -> Option<&Arc<Record>> {
        let mut writes = self.history[..=version as usize].iter().rev().flatten();
        writes.find(|(written, _)| written == key)?.1.as_ref()
    }

    pub fn stored(&self, key: &Key) -> Option<&Arc<Record>> {
        self.stored_at(key, self.version())
    }

    pub fn selected_at(&self, key: &Key, version: u64) -> Option<&Arc<Record>> {
        self.stored_at(key, version).filter(|record| label(record, "hidden").is_none())
    }

    /// Creates the object or replaces its labels. A write that changes nothing makes no version.
    pub fn write(&mut self, key: &Key, labels: &[(&str, &str)]) -> Arc<Record> {
        let (stored, version) = (self.stored(key).cloned(), self.version() + 1);
        let uid = stored.as_ref().map_or(version, |stored| stored.uid().parse().unwrap());
        let sample = |version| {
            labels.iter().fold(Sample::new(key.name(), uid, version), |sample, (key, value)| sample.label(key, value))
        };
        if let Some(same) = stored.filter(|stored| stored.same_bytes(&sample(number(&stored.version)).record())) {
            return same;
        }
        let record = sample(version).record();
        self.history.push(Some((key.clone(), Some(record.clone()))));
        record
    }

    pub fn delete(&mut self, key: &Key) {
        self.history.push(self.stored(key).map(|_| (key.clone(), None)));
    }

    pub fn write_elsewhere(&mut self) {
        self.history.push(None);
    }

    /// Gives the store the watch's next event, and says whether there was one. Without one it gives a bookmark.
    pub fn deliver(&self, store: &mut Store, steps: &mut Vec<Step>) -> bool {
        for version in store.reached() as u64 + 1..=self.version() {
            let Some((key, _)) = &self.history[version as usize] else { continue };
            match (self.selected_at(key, version - 1), self.selected_at(key, version)) {
                (_, Some(record)) => store.put(record.clone(), steps),
                (Some(_), None) => store.remove(key, at(version), steps),
                (None, None) => continue,
            }
            return true;
        }
        store.bookmark(at(self.version()), steps);
        false
    }

    pub fn relist(&self, version: u64, store: &mut Store, steps: &mut Vec<Step>) {
        let keys: BTreeSet<&Key> = self.history.iter().flatten().map(|(key, _)| key).collect();
        store.relist(table(keys.iter().filter_map(|key| self.selected_at(key, version).cloned())), at(version), steps);
    }

    /// What a list of one name at that version says.
    pub fn fact_at(&self, key: &Key, version: u64) -> Fact {
        self.selected_at(key, version).cloned().map_or(Fact::Absent(at(version)), Fact::Present)
    }
}

pub fn at(version: u64) -> Version {
    Version::numbered(version.into())
}

pub fn number(version: &Version) -> u64 {
    version.number().unwrap() as u64
}

pub fn label<'a>(record: &'a Record, name: &str) -> Option<&'a str> {
    record.labels().find(|(key, _)| *key == name).map(|(_, value)| value)
}
