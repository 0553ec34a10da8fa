//! One store with its health, and the way in which the answers to this process's own requests enter it.

use super::health::{Debt, Health};
use crate::{
    model::{CacheSpec, Freshness, HashMap, HashSet, Key, Kind, Version},
    object::Record,
    store::{Evidence, Fact, Mark, Query, Step, Store},
};
use std::sync::Arc;

pub struct Mirror {
    pub spec: CacheSpec,
    pub store: Store,
    pub health: Health,
    /// What readers have yet to be told. Whoever changes the mirror takes them.
    pub steps: Vec<Step>,
    /// Somebody would hear a step. If nobody would, the first list makes none.
    pub has_audience: bool,
    /// Some reader takes a kind that does not exist for an empty one.
    pub is_optional: bool,
    /// The strictest freshness that a reader has asked of the first list.
    pub(super) first_list: Freshness,
    pub(super) debt: Debt,
    pub(super) has_inherited: bool,
    /// What readers were shown by the server before the first list, which may be older.
    early_lists: HashMap<Query, (Version, HashSet<Key>)>,
}

/// What the answer to a write says of its object.
#[derive(Clone)]
pub enum Lesson {
    Stored(Arc<Record>, Origin),
    Gone {
        uid: String,
        after: Version,
    },
    /// It may have changed, and nothing says where that falls in the order of versions.
    Unknown,
}

/// Where an object came from, which decides what it can prove.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A write that made this very version.
    Change,
    /// A consistent read, or a write that may have changed nothing.
    Present,
    /// A read that may lag.
    Past,
}

impl Origin {
    pub fn of_read(freshness: &Freshness) -> Self {
        if *freshness == Freshness::Latest { Self::Present } else { Self::Past }
    }
}

impl Mirror {
    pub fn new(spec: CacheSpec) -> Self {
        debug_assert!(spec.namespaces.as_ref().is_none_or(|names| names.len() == 1), "one watch has one namespace");
        Self {
            spec,
            store: Store::default(),
            health: Health::default(),
            steps: Vec::new(),
            has_audience: false,
            is_optional: false,
            first_list: Freshness::Any,
            debt: Debt::default(),
            has_inherited: false,
            early_lists: HashMap::default(),
        }
    }

    /// Takes in what one more reader asks of the first list. Says whether that is more than was asked so far.
    pub fn demand(&mut self, first_list: &Freshness) -> bool {
        let strictest = self.first_list.clone().strictest(first_list.clone());
        std::mem::replace(&mut self.first_list, strictest) != self.first_list
    }

    /// Whether a reader may be answered from here. To one that needs the kind, a kind that never was is no answer.
    pub fn has_loaded(&self, optional: bool) -> bool {
        self.health.has_listed || (optional && self.store.position().is_some())
    }

    /// Whether what the store shows of this key needs no word from the server.
    #[inline]
    pub fn is_sure_of(&self, key: &Key) -> bool {
        self.health.has_listed && !self.store.is_distrusted() && !self.store.is_doubtful(key)
    }

    /// Whether the kind is proven not to exist, and nothing has been heard of it since.
    pub fn is_gone(&self) -> bool {
        self.health.kind_is_gone && self.is_empty()
    }

    /// Whether the state of one key, or of all, is known as of this version.
    pub fn has_reached(&self, key: Option<&Key>, version: &Version) -> bool {
        let known = key.map_or(self.store.reached(), |key| self.store.known_at(key));
        version.number().is_some_and(|wanted| known >= wanted)
    }

    /// Whether a list from the server differs from what the store selects, where no step will come to say so.
    pub fn has_passed(&self, listed: &[Arc<Record>], selected: &[Arc<Record>], version: &Version) -> bool {
        let only_in = |these: &[Arc<Record>], those: &[Arc<Record>]| {
            let those: HashMap<&Key, &Arc<Record>> = those.iter().map(|record| (&record.key, record)).collect();
            let differs =
                |record: &&Arc<Record>| those.get(&record.key).is_none_or(|other| !other.same_version(record));
            these.iter().filter(differs).any(|record| self.has_reached(Some(&record.key), version))
        };
        only_in(listed, selected) || only_in(selected, listed)
    }

    pub fn is_empty(&self) -> bool {
        self.store.records(None).next().is_none()
    }

    /// Takes in the answer to a write that was made at the API version of `kind`.
    ///
    /// Says whether the store had already passed it and shows something else, so that no step will come to correct it.
    pub fn learn(&mut self, mark: &Mark, kind: &Kind, key: &Key, lesson: &Lesson) -> bool {
        match lesson {
            // A doubt about it might take a right that the feed lacks.
            _ if !self.spec.fields.admit(key) => {}
            Lesson::Stored(record, origin) => return self.take_in(mark, kind, record, *origin),
            Lesson::Gone { uid, after } => {
                self.offer(mark, key, Fact::Deleted { uid: uid.clone(), after: after.clone() });
            }
            Lesson::Unknown => self.store.doubt(key, None),
        }
        false
    }

    /// As [`Mirror::learn`], for any object that the server has returned, whatever the selectors.
    pub fn take_in(&mut self, mark: &Mark, kind: &Kind, record: &Arc<Record>, origin: Origin) -> bool {
        let selected = match kind.same_endpoint(&self.spec.kind) {
            true => record.is_selected_by(&self.spec),
            false => Some(false).filter(|_| !record.is_admitted_by(&self.spec)),
        };
        self.place(mark, record, selected, origin)
    }

    fn place(&mut self, mark: &Mark, record: &Arc<Record>, selected: Option<bool>, origin: Origin) -> bool {
        let key = &record.key;
        let evidence = match origin {
            Origin::Change => Some(Evidence::Made(&record.version)),
            Origin::Present if selected == Some(true) => Some(Evidence::Current(record)),
            _ => None,
        };
        let has_come_back = origin != Origin::Past && self.store.has_come_back(mark, record);
        if has_come_back {
            self.expect_restore();
        }
        if has_come_back || evidence.is_some_and(|evidence| self.suspect_restore(mark, evidence)) {
            self.store.doubt(key, None);
            return false;
        }
        let fact = match selected {
            Some(true) if self.spec.metadata_only => record.metadata_alone(&self.spec.kind).ok().map(Fact::Present),
            Some(true) => Some(Fact::Present(record.clone())),
            Some(false) => Some(Fact::Absent(record.version.clone())),
            None => None,
        };
        match fact {
            Some(fact) => self.offer(mark, key, fact),
            None => self.store.doubt(key, Some(&record.version)),
        }
        match self.store.get(key) {
            Some(shown) => shown.version.number() > record.version.number(),
            None => selected == Some(true),
        }
    }

    /// Takes in an object that a list under this store's own selectors has returned.
    pub fn take_listed(&mut self, mark: &Mark, record: &Arc<Record>, origin: Origin) {
        // Most items are no news, and need no copy.
        if self.store.get(&record.key).is_none_or(|shown| !shown.same_version(record)) {
            self.place(mark, record, Some(true), origin);
        }
    }

    /// A live list lacks objects that the store selects for it. They have gone, or have changed so as not to match.
    pub fn doubt_unlisted(&mut self, listed: &[Arc<Record>], selected: &[Arc<Record>], version: &Version) {
        let listed: HashSet<&Key> = listed.iter().map(|record| &record.key).collect();
        for record in selected.iter().filter(|record| !listed.contains(&record.key)) {
            self.store.doubt(&record.key, Some(version));
        }
    }

    /// Takes in a list of one name, which gives a presence or an absence with a version.
    pub fn take_listed_name(&mut self, mark: &Mark, key: &Key, found: Option<&Arc<Record>>, version: Version) {
        match found {
            // The list's own version has been held against the mark.
            Some(record) => self.take_listed(mark, record, Origin::Past),
            None => self.offer(mark, key, Fact::Absent(version)),
        }
        if self.store.has_reset_since(mark) {
            self.store.doubt(key, None);
        }
    }

    /// Asks for the relist that follows a restore if the evidence shows one, and says whether it does.
    pub fn suspect_restore(&mut self, mark: &Mark, evidence: Evidence<'_>) -> bool {
        let restored = self.store.went_back(mark, evidence);
        if restored {
            self.expect_restore();
        }
        restored
    }

    fn expect_restore(&mut self) {
        if !self.health.awaits_restore() {
            self.health.relists.after_restore = self.health.request_relist();
        }
    }

    fn offer(&mut self, mark: &Mark, key: &Key, fact: Fact) {
        match self.store.has_reset_since(mark) {
            true => self.store.doubt(key, None),
            false => self.store.offer(key, fact, &mut self.steps),
        }
    }

    /// A reader is about to be shown a list that the server answered because this store had not loaded. Nothing that
    /// the list holds or lacks may be read from here until the store has got as far.
    pub fn shown_early(&mut self, query: Query, version: &Version, records: &[Arc<Record>]) {
        records.iter().for_each(|record| self.store.doubt(&record.key, Some(&record.version)));
        let keys = records.iter().map(|record| record.key.clone()).collect();
        let newer = |(known, _): &(Version, _)| known.number() > version.number();
        if !self.early_lists.get(&query).is_some_and(newer) {
            self.early_lists.insert(query, (version.clone(), keys));
        }
        if self.health.has_listed {
            self.doubt_early_absences();
        }
    }

    pub(super) fn doubt_early_absences(&mut self) {
        for (query, (version, keys)) in std::mem::take(&mut self.early_lists) {
            let lacking = |record: &&Arc<Record>| query.matches_head(record) && !keys.contains(&record.key);
            let gone: Vec<Key> = self.store.records(None).filter(lacking).map(|record| record.key.clone()).collect();
            gone.iter().for_each(|key| self.store.doubt(key, Some(&version)));
        }
    }
}
