//! One watch's mirror, under a lock, with those who hear of its steps.

use crate::{
    env::{self, Hearer, Signal},
    model::{CacheSpec, FeedId, HashMap, Key, Version},
    wire::transport::Transport,
};
use evenkeel_core::{
    object::{Record, hot::HotSet},
    reflector::Mirror,
    store::{
        Lookup, Mark, Query, Step,
        index::{Candidates, IndexTable},
    },
    write::Notes,
};
use parking_lot::Mutex;
use std::{
    sync::{Arc, Weak},
    time::Duration,
};

/// An index files this many objects before it lets others have the thread.
const INDEX_BATCH: usize = 64;
const POSITION_PERIOD: Duration = Duration::from_millis(5);

/// Hears of every step, in order. It is called with the feed locked, so it only takes note.
pub(crate) trait Listener: Send + Sync {
    fn changed(&self, step: &Step);

    fn health_changed(&self, _feed: FeedId, _mirror: &Mirror) {}

    /// Its cache is about to have other namespaces.
    fn rescoped(&self) {}

    /// An object's namespace has left its cache. That is no deletion.
    fn left(&self, _step: &Step) {}
}

/// Whoever holds it does a piece of work that the others would only repeat.
pub(super) type Turn = Arc<tokio::sync::Mutex<()>>;

pub(crate) struct Feed {
    pub id: FeedId,
    pub spec: CacheSpec,
    pub(super) transport: Arc<Transport>,
    /// For the bodies of a feed of metadata.
    pub(super) hot: Arc<HotSet>,
    /// Never held across an await, or while the user's code runs.
    state: Mutex<State>,
    pub(super) health_changed: Signal,
    /// The bodies that are being fetched.
    pub(super) fetching: Mutex<HashMap<(Key, Version), Turn>>,
}

struct State {
    mirror: Mirror,
    /// Each is made by its first lookup.
    indexes: HashMap<u64, (IndexTable, Turn)>,
    listeners: Vec<Weak<dyn Listener>>,
    waiters: HashMap<Key, Signal>,
    /// Kept here so that they go with their objects.
    notes: HashMap<Key, Notes>,
}

/// What a feed can say of a key without asking the server.
pub(crate) enum Peek {
    Known(Option<Arc<Record>>),
    Unknown,
}

impl Feed {
    pub(super) fn new(spec: CacheSpec, transport: Arc<Transport>, hot: Arc<HotSet>) -> Self {
        let (indexes, listeners, waiters, notes) = Default::default();
        let state = Mutex::new(State { mirror: Mirror::new(spec.clone()), indexes, listeners, waiters, notes });
        let id = FeedId(env::next_id());
        Self { id, spec, transport, hot, state, health_changed: Signal::default(), fetching: Mutex::default() }
    }

    pub fn read<R>(&self, read: impl FnOnce(&Mirror) -> R) -> R {
        read(&self.state.lock().mirror)
    }

    /// Changes the mirror, and tells everybody who waits for that.
    pub fn update<R>(&self, change: impl FnOnce(&mut Mirror) -> R) -> R {
        let mut state = self.state.lock();
        state.mirror.has_audience =
            !(state.listeners.is_empty() && state.waiters.is_empty() && state.indexes.is_empty());
        let serial = state.mirror.health.serial;
        let result = change(&mut state.mirror);
        let (steps, health_changed) = (std::mem::take(&mut state.mirror.steps), state.mirror.health.serial != serial);
        state.publish(&steps);
        for listener in state.listeners.iter().filter(|_| health_changed).filter_map(Weak::upgrade) {
            listener.health_changed(self.id, &state.mirror);
        }
        // The replaced records are freed after this, and with them objects of the user's types.
        drop(state);
        if health_changed {
            self.health_changed.raise();
        }
        result
    }

    /// As [`Feed::update`]. A doubt makes no step until somebody reads, so this also wakes the key's waiters for one.
    pub fn update_key<R>(&self, key: &Key, change: impl FnOnce(&mut Mirror) -> R) -> R {
        let result = self.update(change);
        let state = self.state.lock();
        if let Some(waiters) = state.waiters.get(key).filter(|_| state.mirror.store.is_doubtful(key)) {
            waiters.raise();
        }
        result
    }

    /// Waits for a state of its health, and says whether that came in time.
    pub async fn wait_until(&self, limit: Duration, holds: impl Fn(&Mirror) -> bool) -> bool {
        let mut changes = self.health_changed.hearer();
        let wait = async {
            while !self.read(&holds) {
                changes.raised().await;
            }
        };
        env::timeout(limit, wait).await.is_ok()
    }

    /// Says whether its watch has reached this version in time.
    pub async fn wait_for_position(&self, limit: Duration, version: u128) -> bool {
        let deadline = env::now() + limit;
        // No signal tells of each event, which would cost every watch something.
        while self.read(|mirror| mirror.store.reached()) < version {
            if env::now() >= deadline {
                return false;
            }
            env::sleep(POSITION_PERIOD).await;
        }
        true
    }

    pub fn mark(&self) -> Mark {
        self.read(|mirror| mirror.store.mark())
    }

    #[inline]
    pub fn peek(&self, key: &Key) -> Peek {
        let mirror = &self.state.lock().mirror;
        if mirror.is_sure_of(key) { Peek::Known(mirror.store.get(key).cloned()) } else { Peek::Unknown }
    }

    /// The object, if it is there already decoded.
    #[inline]
    pub fn peek_hot<K: Send + Sync + 'static>(&self, key: &Key) -> Option<Arc<K>> {
        let mirror = &self.state.lock().mirror;
        mirror.store.get(key).filter(|_| mirror.is_sure_of(key))?.memo().read()
    }

    /// What the store shows, doubts aside.
    pub fn shown(&self, key: &Key) -> Option<Arc<Record>> {
        self.read(|mirror| mirror.store.get(key).cloned())
    }

    /// The records that match, doubts aside, sorted by key.
    pub(super) async fn select(&self, query: &Query) -> Vec<Arc<Record>> {
        let Some((first, others)) = query.lookups.split_first() else {
            return self.state.lock().mirror.store.select(query);
        };
        let mut records = self.look_up(first).await;
        records.retain(|record| query.matches_head(record) && others.iter().all(|lookup| lookup.matches(record)));
        records.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        records
    }

    async fn look_up(&self, lookup: &Lookup) -> Vec<Arc<Record>> {
        let (mut candidates, turn) = self.candidates(lookup);
        let mut _turn = None;
        if candidates.pending.len() > INDEX_BATCH {
            _turn = Some(turn.lock().await);
            candidates = self.candidates(lookup).0;
        }
        let Candidates { mut found, pending } = candidates;
        for batch in pending.chunks(INDEX_BATCH) {
            let computed: Vec<_> = batch.iter().map(|record| lookup.values(record)).collect();
            let matches =
                |(_, values): &(_, &Option<Vec<String>>)| values.as_ref().is_none_or(|it| it.contains(&lookup.value));
            found.extend(batch.iter().zip(&computed).filter(matches).map(|(record, _)| Arc::clone(record)));
            self.file(lookup, batch, computed);
            if batch.len() == INDEX_BATCH {
                tokio::task::yield_now().await;
            }
        }
        found
    }

    fn candidates(&self, lookup: &Lookup) -> (Candidates, Turn) {
        let State { mirror, indexes, .. } = &mut *self.state.lock();
        let (index, turn) =
            indexes.entry(lookup.index.id).or_insert_with(|| (IndexTable::new(&mirror.store), Turn::default()));
        (index.look_up(&lookup.value, &mirror.store), turn.clone())
    }

    fn file(&self, lookup: &Lookup, records: &[Arc<Record>], values: Vec<Option<Vec<String>>>) {
        let State { mirror, indexes, .. } = &mut *self.state.lock();
        if let Some((index, _)) = indexes.get_mut(&lookup.index.id) {
            records.iter().zip(values).for_each(|(record, values)| index.file(record, values, &mirror.store));
        }
    }

    /// Tells `listener` of every later step, for as long as it lives. `start` is shown what is there now, with the feed
    /// still locked, so that nothing falls between the two.
    pub fn listen(&self, listener: Weak<dyn Listener>, start: impl FnOnce(&Mirror)) {
        let mut state = self.state.lock();
        state.listeners.retain(|listener| listener.strong_count() > 0);
        state.listeners.push(listener);
        start(&state.mirror);
    }

    /// `end` is shown what is there when the listener hears of nothing more.
    pub fn stop_telling(&self, listener: &Weak<dyn Listener>, end: impl FnOnce(&Mirror)) {
        let mut state = self.state.lock();
        state.listeners.retain(|other| !other.ptr_eq(listener));
        end(&state.mirror);
    }

    pub(super) fn add_waiter(&self, key: &Key) -> Hearer {
        self.state.lock().waiters.entry(key.clone()).or_default().hearer()
    }

    /// The hearer is dropped under the lock, so that of two waiters that leave together, one is the last.
    pub(super) fn remove_waiter(&self, key: &Key, changes: Hearer) {
        let waiters = &mut self.state.lock().waiters;
        drop(changes);
        if waiters.get(key).is_some_and(|waiters| !waiters.has_hearers()) {
            waiters.remove(key);
        }
    }

    /// Reads or changes the notes on an object. There are none on an object that the feed does not show.
    pub fn notes<R>(&self, key: &Key, visit: impl FnOnce(&mut Notes) -> R) -> Option<R> {
        let mut state = self.state.lock();
        state.mirror.store.get(key)?;
        Some(visit(state.notes.entry(key.clone()).or_default()))
    }
}

impl State {
    fn publish(&mut self, steps: &[Step]) {
        if steps.is_empty() {
            return;
        }
        self.listeners.retain(|listener| {
            listener.upgrade().inspect(|listener| steps.iter().for_each(|step| listener.changed(step))).is_some()
        });
        for step in steps {
            self.indexes.values_mut().for_each(|(index, _)| index.changed(&step.key, &self.mirror.store));
            if let Some(waiters) = self.waiters.get(&step.key) {
                env::note_wake_up();
                waiters.raise();
            }
            if step.after.is_none() {
                self.notes.remove(&step.key);
            }
        }
    }
}
