//! What one watch has delivered, and an overlay of what this process has learned ahead of it.
//!
//! The watched objects are always the server's state at `position`. A response never enters them, because a late
//! event would then undo it. It goes into the overlay, and leaves when the position passes it.
//!
//! Each input appends the steps that it causes in what readers see.

use super::{
    query::Query,
    restore::{Evidence, Mark},
    step::{Step, push_steps},
    table::Table,
};
use crate::{
    model::{HashMap, Key, Version},
    object::Record,
};
use std::{collections::BTreeSet, sync::Arc};

/// What a response says of one key.
#[derive(Clone, Debug)]
pub enum Fact {
    Present(Arc<Record>),
    /// At this version there was no such object within the selectors.
    Absent(Version),
    /// The object was deleted at some time after this version. Most deletions do not say when.
    Deleted {
        uid: String,
        after: Version,
    },
}

impl Fact {
    fn version(&self) -> &Version {
        match self {
            Self::Present(record) => &record.version,
            Self::Absent(version) | Self::Deleted { after: version, .. } => version,
        }
    }

    fn record(&self) -> Option<&Arc<Record>> {
        if let Self::Present(record) = self { Some(record) } else { None }
    }

    fn buries(&self, record: Option<&Arc<Record>>) -> bool {
        matches!((self, record), (Self::Deleted { uid, .. }, Some(record)) if uid == record.uid())
    }
}

/// One entry of the overlay.
struct Overlaid {
    /// The position at which the watch has caught up with it.
    at: u128,
    serial: u64,
    fact: Fact,
}

impl Overlaid {
    /// Whether it says that this object had been deleted before the mark was taken.
    fn had_buried(&self, mark: &Mark, record: Option<&Arc<Record>>) -> bool {
        self.serial <= mark.serial && self.fact.buries(record)
    }
}

/// A key whose state only the server knows.
struct Doubt {
    serial: u64,
    /// The position that settles it, if one does.
    until: Option<u128>,
}

#[derive(PartialEq)]
enum History {
    Same,
    Restored,
}

#[derive(Default)]
pub struct Store {
    watched: Table,
    /// The version of the last list, event or bookmark.
    position: Option<Version>,
    /// The same without bookmarks, which another watch of the same objects need not get.
    last_change: u128,
    overlay: HashMap<Key, Overlaid>,
    /// The overlay's entries that the position has not reached.
    ahead: BTreeSet<(u128, Key)>,
    doubts: HashMap<Key, Doubt>,
    /// Counts doubts and facts, so that a mark can tell which came before it.
    serial: u64,
    /// Nothing can be proven from it, so reads go to the server.
    distrusted: bool,
    /// How many restores it has followed.
    history: u64,
}

impl Store {
    /// What readers see.
    #[inline]
    pub fn get(&self, key: &Key) -> Option<&Arc<Record>> {
        match self.overlay.get(key) {
            Some(held) => held.fact.record(),
            None => self.watched.get(key),
        }
    }

    /// What readers see, in no order.
    pub fn records(&self, namespace: Option<&str>) -> impl Iterator<Item = &Arc<Record>> {
        let overlaid = self.overlay.values().filter_map(|held| held.fact.record());
        let overlaid = overlaid.filter(move |record| namespace.is_none() || record.key.namespace() == namespace);
        self.watched.records(namespace).filter(|record| !self.overlay.contains_key(&record.key)).chain(overlaid)
    }

    /// What readers see of the objects whose heads match, sorted by key.
    pub fn select(&mut self, query: &Query) -> Vec<Arc<Record>> {
        let watched = self.watched.select(query).filter(|record| !self.overlay.contains_key(&record.key));
        let mut found: Vec<_> = watched.cloned().collect();
        let (sorted, overlaid) = (found.len(), self.overlay.values().filter_map(|held| held.fact.record()));
        found.extend(overlaid.filter(|record| query.matches_head(record)).cloned());
        if found.len() > sorted {
            found.sort_by(|a, b| a.key.cmp(&b.key));
        }
        found
    }

    pub fn watched(&self, key: &Key) -> Option<&Arc<Record>> {
        self.watched.get(key)
    }

    #[inline]
    pub fn position(&self) -> Option<&Version> {
        self.position.as_ref()
    }

    /// The position as a number. Zero before the first list.
    pub fn reached(&self) -> u128 {
        self.position.as_ref().and_then(Version::number).unwrap_or_default()
    }

    /// The newest version known to have existed. A later consistent list is older only after a restore.
    pub fn high_water(&self) -> u128 {
        self.ahead.last().map_or(self.reached(), |(at, _)| *at)
    }

    /// A version at which any watch of the same objects shows all that this store has shown. `None` while it knows of a
    /// change that has no version.
    pub fn proof_of_all_shown(&self) -> Option<u128> {
        let has_undated = self.overlay.values().any(|held| matches!(held.fact, Fact::Deleted { .. }));
        let is_provable = self.position.is_some() && !self.distrusted && self.doubts.is_empty() && !has_undated;
        is_provable.then(|| self.ahead.last().map_or(self.last_change, |(at, _)| *at))
    }

    pub fn overlay_len(&self) -> usize {
        self.overlay.len() + self.doubts.len()
    }

    /// Whether its watch has ended, or the server has sent a version that is not a number.
    #[inline]
    pub fn is_distrusted(&self) -> bool {
        self.distrusted
    }

    pub fn distrust(&mut self) {
        self.distrusted = true;
    }

    /// Taken before a request is sent, and given back with its answer.
    pub fn mark(&self) -> Mark {
        Mark { history: self.history, reached: self.reached(), high_water: self.high_water(), serial: self.serial }
    }

    pub fn restores(&self) -> u64 {
        self.history
    }

    /// Whether a restore has been followed since the mark. An answer may then belong to a history that is gone.
    pub fn has_reset_since(&self, mark: &Mark) -> bool {
        self.history != mark.history
    }

    /// Whether an answer shows that the cluster has gone back in time.
    pub fn went_back(&self, mark: &Mark, evidence: Evidence<'_>) -> bool {
        !self.has_reset_since(mark) && !self.distrusted && evidence.contradicts(mark, self.reached(), &self.watched)
    }

    /// Whether an object of the present was known to be deleted before it was asked for. Only a restore brings one back.
    pub fn has_come_back(&self, mark: &Mark, record: &Arc<Record>) -> bool {
        self.overlay.get(&record.key).is_some_and(|held| held.had_buried(mark, Some(record)))
    }

    /// After a consistent list, shows again what it holds though it had been deleted. No event would ever do that.
    pub fn revive(&mut self, mark: &Mark, steps: &mut Vec<Step>) {
        let is_back = |(key, held): &(&Key, &Overlaid)| held.had_buried(mark, self.watched.get(key));
        let back: Vec<_> = self.overlay.iter().filter(is_back).map(|(key, held)| (held.at, key.clone())).collect();
        self.history += u64::from(!back.is_empty());
        for entry in back {
            self.ahead.remove(&entry);
            let (_, key) = entry;
            self.overlay.remove(&key);
            steps.push(Step { after: self.get(&key).cloned(), key, before: None, version: None, relisted: true });
        }
    }

    /// An `ADDED` or `MODIFIED` event.
    pub fn put(&mut self, record: Arc<Record>, steps: &mut Vec<Step>) {
        let (key, version) = (record.key.clone(), record.version.clone());
        self.event(&key, version, steps, |watched| watched.insert(record));
    }

    /// A `DELETED` event, which may only mean that the object left the selectors.
    pub fn remove(&mut self, key: &Key, version: Version, steps: &mut Vec<Step>) {
        self.event(key, version, steps, |watched| watched.remove(key));
    }

    fn event(&mut self, key: &Key, version: Version, steps: &mut Vec<Step>, change: impl FnOnce(&mut Table)) {
        if self.is_behind(&version) {
            return;
        }
        let (before, first) = (self.get(key).cloned(), steps.len());
        change(&mut self.watched);
        self.change_at(version.clone());
        self.retire(key);
        push_steps(key, before, self.get(key).cloned(), Some(version), steps);
        self.retire_passed(steps);
        self.note_restore_in(&steps[first..]);
    }

    pub fn bookmark(&mut self, version: Version, steps: &mut Vec<Step>) {
        if !self.is_behind(&version) {
            let first = steps.len();
            self.move_to(version);
            self.retire_passed(steps);
            self.note_restore_in(&steps[first..]);
        }
    }

    /// Replaces the watched objects, unless the list is older than they are.
    pub fn relist(&mut self, listed: Table, version: Version, steps: &mut Vec<Step>) {
        if !self.is_behind(&version) {
            self.replace(listed, version, History::Same, steps);
        }
    }

    /// Takes a list without making steps, if it is the first thing known. Otherwise it gives the list back.
    pub fn load(&mut self, listed: Table, version: &Version) -> Option<Table> {
        if self.position.is_some() || !self.overlay.is_empty() {
            return Some(listed);
        }
        self.watched = listed;
        self.change_at(version.clone());
        None
    }

    /// Follows a cluster that was restored from a backup. Every remembered version is void.
    pub fn reset(&mut self, listed: Table, version: Version, steps: &mut Vec<Step>) {
        self.history += 1;
        self.replace(listed, version, History::Restored, steps);
    }

    fn replace(&mut self, listed: Table, version: Version, history: History, steps: &mut Vec<Step>) {
        let restored = history == History::Restored;
        let (first, relisted) = (steps.len(), self.position.is_some());
        let old = std::mem::replace(&mut self.watched, listed);
        let overlaid: HashMap<Key, _> =
            self.overlay.iter().map(|(key, held)| (key.clone(), held.fact.record().cloned())).collect();
        self.change_at(version);
        if restored {
            self.overlay.clear();
            self.ahead.clear();
        }
        overlaid.keys().for_each(|key| self.retire(key));

        let mut compare =
            |key: &Key, before: Option<Arc<Record>>, comparable: bool| match (before, self.get(key).cloned()) {
                (Some(before), Some(after))
                    if comparable && before.same_version(&after) && before.differs_from(&after).is_none() =>
                {
                    steps.push(Step {
                        key: key.clone(),
                        before: Some(before),
                        after: Some(after),
                        version: None,
                        relisted,
                    });
                }
                (before, after) => {
                    let version = after.as_ref().map(|record| record.version.clone());
                    push_steps(key, before, after, version, steps);
                }
            };
        let appeared = self.watched.records(None).filter(|record| old.get(&record.key).is_none());
        for record in old.records(None).chain(appeared).filter(|record| !overlaid.contains_key(&record.key)) {
            compare(&record.key, old.get(&record.key).cloned(), true);
        }
        // A response and a list item of one version may differ in encoding alone.
        overlaid.into_iter().for_each(|(key, before)| compare(&key, before, restored));
        steps[first..].iter_mut().for_each(|step| step.relisted = relisted);
        if !restored {
            self.note_restore_in(&steps[first..]);
        }
    }

    /// Counts a restore that no version has given away, if these steps show one.
    fn note_restore_in(&mut self, steps: &[Step]) {
        self.history += u64::from(steps.iter().any(Step::goes_back));
    }

    /// Takes in a response, if it is news.
    pub fn offer(&mut self, key: &Key, fact: Fact, steps: &mut Vec<Step>) {
        self.distrusted |= fact.version().number().is_none();
        let Some(mut at) = fact.version().number().filter(|_| !self.distrusted) else { return };
        let before = self.get(key).cloned();
        if fact.buries(before.as_ref()) {
            at = at.max(before.as_ref().and_then(|record| record.version.number()).unwrap_or_default());
        } else if at <= self.known_at(key) || self.overlay.get(key).is_some_and(|held| held.fact.buries(fact.record()))
        {
            return;
        }
        debug_assert!(fact.record().is_none_or(|record| record.key == *key), "a fact is filed under another key");
        let version = (!matches!(fact, Fact::Deleted { .. })).then(|| fact.version().clone());
        self.serial += 1;
        if let Some(replaced) = self.overlay.insert(key.clone(), Overlaid { at, serial: self.serial, fact }) {
            self.ahead.remove(&(replaced.at, key.clone()));
        }
        if at > self.reached() {
            self.ahead.insert((at, key.clone()));
        }
        push_steps(key, before, self.get(key).cloned(), version, steps);
    }

    /// The version as of which this key's state is known.
    pub fn known_at(&self, key: &Key) -> u128 {
        self.overlay.get(key).map_or(0, |held| held.at).max(self.reached())
    }

    /// Notes that the key has changed in a way that cannot be put in the overlay, at `version` if that is known.
    pub fn doubt(&mut self, key: &Key, version: Option<&Version>) {
        let mut until = version.and_then(Version::number);
        if until.is_some_and(|until| until <= self.known_at(key)) {
            return;
        }
        if let Some(earlier) = self.doubts.get(key) {
            until = until.zip(earlier.until).map(|(new, old)| new.max(old));
        }
        self.serial += 1;
        self.doubts.insert(key.clone(), Doubt { serial: self.serial, until });
    }

    #[inline]
    pub fn is_doubtful(&self, key: &Key) -> bool {
        self.doubts.contains_key(key)
    }

    pub fn doubtful(&self) -> impl Iterator<Item = &Key> {
        self.doubts.keys()
    }

    /// Drops a key's doubt, if it was raised before a consistent read of that key began.
    pub fn resolve(&mut self, key: &Key, mark: &Mark) {
        if self.doubts.get(key).is_some_and(|doubt| doubt.serial <= mark.serial) {
            self.doubts.remove(key);
        }
    }

    /// Drops the doubts that were raised before a consistent list began.
    pub fn resolve_all(&mut self, mark: &Mark) {
        self.doubts.retain(|_, doubt| doubt.serial > mark.serial);
    }

    fn is_behind(&self, version: &Version) -> bool {
        !self.distrusted && version.number().is_some_and(|number| number < self.reached())
    }

    fn change_at(&mut self, version: Version) {
        self.move_to(version);
        self.last_change = self.reached();
    }

    fn move_to(&mut self, version: Version) {
        // A resource that was never written may be listed at "0", which is merely before everything.
        self.distrusted |= version.number().is_none() && version != Version::parse("0");
        self.position = Some(version);
        let reached = self.reached();
        if !self.doubts.is_empty() {
            self.doubts.retain(|_, doubt| doubt.until.is_none_or(|until| until > reached));
        }
    }

    /// Drops the key's overlay entry if the watch has caught up with it.
    fn retire(&mut self, key: &Key) {
        let Some(held) = self.overlay.get(key).filter(|held| held.at <= self.reached()) else { return };
        let (at, still_needed) = (held.at, held.fact.buries(self.watched.get(key)));
        self.ahead.remove(&(at, key.clone()));
        if !still_needed {
            self.overlay.remove(key);
        }
    }

    fn retire_passed(&mut self, steps: &mut Vec<Step>) {
        while let Some((_, key)) = self.ahead.first().filter(|(at, _)| *at <= self.reached()).cloned() {
            let before = self.get(&key).cloned();
            self.retire(&key);
            push_steps(&key, before, self.get(&key).cloned(), None, steps);
        }
        debug_assert!(self.ahead.len() <= self.overlay.len(), "an entry that is ahead has left the overlay");
    }
}
