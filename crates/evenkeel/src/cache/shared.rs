//! A cache as its readers share it: one store for each watched namespace, with indexes, listeners and waiters.

use super::{
    Query, Record, Step, health::Health, index::IndexTable, memo::Decoder, store::Store, table::Table, watch::Spec,
};
use crate::{
    model::{Error, ErrorKind, HashMap, Key, Kind, Result, Version, metrics::series},
    wire::transport::Transport,
};
use parking_lot::Mutex;
use std::{
    any::Any,
    sync::{Arc, Weak},
};
use tokio::sync::watch;

/// An index catches up on this many changes before it lets others have the lock and the thread.
const INDEX_BATCH: usize = 64;

/// Hears of every step, in order. It is called with the cache locked, so it only takes note.
pub(crate) trait Listener: Send + Sync {
    fn changed(&self, step: &Step);
}

pub(crate) struct Cache {
    /// Unique among the caches of one connection.
    pub id: usize,
    pub spec: Spec,
    pub decoder: Arc<Decoder>,
    pub(super) transport: Arc<Transport>,
    pub(super) state: Mutex<State>,
    /// Marked whenever the health of a shard changes.
    pub(super) health_changed: watch::Sender<()>,
    /// Counts the requests for a consistent relist.
    pub(super) relists_wanted: watch::Sender<u64>,
}

/// One watch.
pub(super) struct Shard {
    /// `None` is all.
    pub namespace: Option<String>,
    pub store: Store,
    pub health: Health,
}

pub(super) struct State {
    /// Sorted by namespace.
    pub shards: Vec<Shard>,
    /// Made by the first lookup.
    indexes: HashMap<u64, IndexTable>,
    listeners: Vec<Weak<dyn Listener>>,
    waiters: HashMap<Key, watch::Sender<()>>,
    /// What a writer remembers of an object, kept here so that it goes with the object.
    notes: HashMap<Key, Box<dyn Any + Send>>,
}

/// What a cache can say of a key without asking the server.
pub(crate) enum Peek {
    Known(Option<Arc<Record>>),
    Unknown,
}

impl Cache {
    /// An empty cache. [`super::source::start`] fills it.
    pub fn new(id: usize, spec: Spec, transport: Arc<Transport>) -> Self {
        let shard = |namespace| Shard { namespace, store: Store::default(), health: Health::default() };
        let shards = match &spec.namespaces {
            Some(namespaces) => namespaces.iter().cloned().map(Some).map(shard).collect(),
            None => vec![shard(None)],
        };
        let undecodable = series(&transport.metrics.undecodable, &[("cache", &spec.to_string())]);
        let state = State {
            shards,
            indexes: HashMap::default(),
            listeners: Vec::new(),
            waiters: HashMap::default(),
            notes: HashMap::default(),
        };
        Self {
            id,
            decoder: Arc::new(Decoder::new(spec.kind.clone(), undecodable)),
            spec,
            transport,
            state: Mutex::new(state),
            health_changed: watch::Sender::new(()),
            relists_wanted: watch::Sender::new(0),
        }
    }

    pub fn kind(&self) -> &Kind {
        &self.spec.kind
    }

    /// `None` asks for whatever the cache has, and is always covered.
    pub fn covers(&self, namespace: Option<&str>) -> bool {
        self.spec.namespaces.as_ref().zip(namespace).is_none_or(|(cached, namespace)| cached.contains(namespace))
    }

    /// Whether a read in this namespace, or in all, can be answered here. If it cannot for good reason, because the
    /// server's versions have no order, the answer is `false` and not an error.
    pub fn can_answer(&self, namespace: Option<&str>) -> Result<bool> {
        if !self.covers(namespace) {
            return Err(Error::new(
                ErrorKind::NotCached,
                format!(
                    "the cache `{}` does not cover the namespace {}; add that namespace, or read with `Freshness::Latest`",
                    self.spec,
                    namespace.unwrap_or_default()
                ),
            ));
        }
        let state = self.state.lock();
        state.shards_of(namespace).iter().try_fold(true, |ordered, shard| match shard.store.position() {
            Some(_) => Ok(ordered && !shard.store.is_unordered()),
            None => Err(shard.health.not_synced(&self.spec)),
        })
    }

    pub fn peek(&self, key: &Key) -> Peek {
        match self.state.lock().shards_of(key.namespace()) {
            [Shard { store, .. }] if store.position().is_some() && !store.is_unordered() && !store.is_doubtful(key) => {
                Peek::Known(store.get(key).cloned())
            }
            _ => Peek::Unknown,
        }
    }

    /// What the store shows, doubts aside.
    pub fn shown(&self, key: &Key) -> Option<Arc<Record>> {
        shown(&self.state.lock().shards, key).cloned()
    }

    /// The records that match, doubts aside, sorted by key.
    pub(super) async fn select(&self, query: &Query) -> Vec<Arc<Record>> {
        let mut batch = INDEX_BATCH;
        let mut records = loop {
            if let Some(records) = self.state.lock().try_select(query, batch) {
                break records;
            }
            // Growing, so that no rate of change can keep a lookup waiting.
            batch += 1;
            tokio::task::yield_now().await;
        };
        records.retain(|record| query.lookups.iter().skip(1).all(|lookup| lookup.matches(record)));
        records.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        records
    }

    /// Tells `listener` of every later step, for as long as it lives. `start` is given what is there now, with the
    /// cache still locked, so that nothing falls between the two.
    pub fn listen(&self, listener: Weak<dyn Listener>, start: impl FnOnce(&mut dyn Iterator<Item = &Arc<Record>>)) {
        let mut state = self.state.lock();
        state.listeners.retain(|listener| listener.strong_count() > 0);
        state.listeners.push(listener);
        start(&mut state.shards.iter().flat_map(|shard| shard.store.records(None)));
    }

    pub fn waiter(self: &Arc<Self>, key: Key) -> Waiter {
        let changes = self.state.lock().waiters.entry(key.clone()).or_default().subscribe();
        Waiter { cache: self.clone(), key, changes, health: self.health_changed.subscribe() }
    }

    /// Reads or changes the note on an object. There is none on an object that the cache does not show.
    pub fn note<N: Any + Send + Default, R>(&self, key: &Key, visit: impl FnOnce(&mut N) -> R) -> Option<R> {
        let mut state = self.state.lock();
        shown(&state.shards, key)?;
        state.notes.entry(key.clone()).or_insert_with(|| Box::new(N::default())).downcast_mut().map(visit)
    }

    /// Changes the shard of a namespace, if there is one, and publishes the steps.
    pub(super) fn update<R>(
        &self,
        namespace: Option<&str>,
        change: impl FnOnce(&mut Shard, &mut Vec<Step>) -> R,
    ) -> Option<R> {
        let at = position(&self.state.lock().shards, namespace)?;
        Some(self.update_shard(at, change))
    }

    pub(super) fn update_shard<R>(&self, at: usize, change: impl FnOnce(&mut Shard, &mut Vec<Step>) -> R) -> R {
        // Declared first, so that replaced records are freed after the lock is released.
        let mut steps = Vec::new();
        let mut state = self.state.lock();
        let result = change(&mut state.shards[at], &mut steps);
        state.publish(&steps);
        result
    }

    /// Takes a shard's first list without making a step for each object, if nobody would hear them. Otherwise it gives
    /// the list back.
    pub(super) fn load(&self, at: usize, listed: Table, version: &Version) -> Option<Table> {
        let mut state = self.state.lock();
        let unheard = state.listeners.is_empty() && state.waiters.is_empty() && state.indexes.is_empty();
        if unheard { state.shards[at].store.load(listed, version) } else { Some(listed) }
    }

    /// How many objects there are, and the bytes that they take.
    pub fn measure(&self) -> (usize, usize) {
        let state = self.state.lock();
        let records = state.shards.iter().flat_map(|shard| shard.store.records(None));
        let entry = size_of::<Arc<Record>>() as f64;
        let (objects, bytes) =
            records.fold((0, 0.0), |(objects, bytes), record| (objects + 1, bytes + entry + record.bytes()));
        (objects, bytes as usize + self.decoder.bytes())
    }
}

fn position(shards: &[Shard], namespace: Option<&str>) -> Option<usize> {
    match shards {
        [Shard { namespace: None, .. }] => Some(0),
        _ => shards.binary_search_by(|shard| shard.namespace.as_deref().cmp(&namespace)).ok(),
    }
}

fn shown<'a>(shards: &'a [Shard], key: &Key) -> Option<&'a Arc<Record>> {
    shards[position(shards, key.namespace())?].store.get(key)
}

impl State {
    /// The shard of one namespace, or all.
    pub fn shards_of(&self, namespace: Option<&str>) -> &[Shard] {
        match namespace {
            Some(_) => position(&self.shards, namespace).map_or(&[], |at| &self.shards[at..=at]),
            None => &self.shards,
        }
    }

    /// `None` if the first lookup's index is still catching up.
    fn try_select(&mut self, query: &Query, batch: usize) -> Option<Vec<Arc<Record>>> {
        let wanted = |record: &&Arc<Record>| query.matches_head(record);
        let namespace = query.namespace.as_deref();
        let Some(lookup) = query.lookups.first() else {
            let records = self.shards_of(namespace).iter().flat_map(|shard| shard.store.records(namespace));
            return Some(records.filter(wanted).cloned().collect());
        };
        let shards = &self.shards;
        let keys = || shards.iter().flat_map(|shard| shard.store.records(None)).map(|record| record.key.clone());
        let index = self.indexes.entry(lookup.index.id).or_insert_with(|| IndexTable::new(lookup, keys()));
        let current = index.catch_up(batch, |key| shown(shards, key));
        current
            .then(|| index.find(&lookup.value).filter_map(|key| shown(shards, key)).filter(wanted).cloned().collect())
    }

    fn publish(&mut self, steps: &[Step]) {
        if steps.is_empty() {
            return;
        }
        self.listeners.retain(|listener| {
            listener.upgrade().inspect(|listener| steps.iter().for_each(|step| listener.changed(step))).is_some()
        });
        for step in steps {
            self.indexes.values_mut().for_each(|index| index.changed(&step.key));
            if let Some(waiters) = self.waiters.get(&step.key) {
                waiters.send_replace(());
            }
            if step.after.is_none() {
                self.notes.remove(&step.key);
            }
        }
    }

    pub fn wake_if_doubtful(&self, key: &Key) {
        if let Some(waiters) = self.waiters.get(key)
            && self.shards_of(key.namespace()).iter().any(|shard| shard.store.is_doubtful(key))
        {
            waiters.send_replace(());
        }
    }

    /// Drops the indexes that nobody has looked at for so long that their backlog is mostly objects that are gone.
    pub fn drop_idle_indexes(&mut self) {
        let objects = || self.shards.iter().map(|shard| shard.store.records(None).count()).sum::<usize>();
        self.indexes.retain(|_, index| index.backlog() <= 1024 || index.backlog() <= 2 * objects());
    }
}

/// Waits for changes to one key. A change costs only its own key's waiters.
pub(crate) struct Waiter {
    cache: Arc<Cache>,
    key: Key,
    changes: watch::Receiver<()>,
    health: watch::Receiver<()>,
}

impl Waiter {
    // The senders live in the cache, which this holds, so neither wait can fail.
    pub async fn changed(&mut self) {
        let _ = self.changes.changed().await;
    }

    pub fn shown(&self) -> Option<Arc<Record>> {
        self.cache.shown(&self.key)
    }

    pub async fn health_changed(&mut self) {
        let _ = self.health.changed().await;
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut state = self.cache.state.lock();
        // Let go under the lock, so that of two waiters that leave together, one is the last.
        self.changes = self.health.clone();
        if state.waiters.get(&self.key).is_some_and(|waiters| waiters.receiver_count() == 0) {
            state.waiters.remove(&self.key);
        }
    }
}
