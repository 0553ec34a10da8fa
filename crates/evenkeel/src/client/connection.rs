//! One cluster's caches, and each reader's view of them.

use crate::{
    cache::{Cache, feeder::Feeder, source, watch::Declared},
    model::{Error, ErrorKind, HashSet, Kind, Result, backoff::FOREVER},
    wire::{config::ConfigSource, transport::Transport},
};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) const SYNC_TIMEOUT: Duration = Duration::from_secs(120);

/// The transport and every cache of one cluster. Caches may be added at any time, and stop when this is dropped.
pub(crate) struct Connection {
    pub transport: Arc<Transport>,
    pub sync_timeout: Duration,
    pub feeder: Feeder,
    caches: Mutex<Vec<Arc<Cache>>>,
    /// The ids of the caches whose watches run.
    started: Mutex<HashSet<usize>>,
    stop: CancellationToken,
}

impl Connection {
    pub async fn open(source: ConfigSource, request_timeout: Duration, sync_timeout: Duration) -> Result<Arc<Self>> {
        let transport = Arc::new(Transport::connect(source, request_timeout).await?);
        let sync_timeout = sync_timeout.min(FOREVER);
        Ok(Arc::new(Self {
            feeder: Feeder::start(&transport).await?,
            transport,
            sync_timeout,
            caches: Mutex::default(),
            started: Mutex::default(),
            stop: CancellationToken::new(),
        }))
    }

    /// The cache for this declaration, made if it is the first of its kind.
    fn cache(&self, watch: &Declared) -> Arc<Cache> {
        let mut caches = self.caches.lock();
        if let Some(cache) = caches.iter().find(|cache| cache.spec == watch.spec) {
            return cache.clone();
        }
        let cache = Arc::new(Cache::new(caches.len(), watch.spec.clone(), self.transport.clone()));
        caches.push(cache.clone());
        cache
    }

    pub fn caches(&self) -> Vec<Arc<Cache>> {
        self.caches.lock().clone()
    }

    /// Every cache that a write in this namespace concerns, at any API version.
    pub fn caches_of(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Arc<Cache>> {
        self.caches
            .lock()
            .iter()
            .filter(|cache| cache.kind().same_resource(kind) && cache.covers(namespace))
            .cloned()
            .collect()
    }

    pub fn stop_watches(&self) {
        self.stop.cancel();
        self.caches().iter().for_each(|cache| cache.abandon());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop_watches();
    }
}

/// What one client or controller reads from, and writes as.
#[derive(Clone)]
pub(crate) struct View {
    pub connection: Arc<Connection>,
    pub manager: String,
    pub caches: Vec<Bound>,
    /// Webhooks and tasks must not wait for caches, which may be waiting for them.
    pub live_until_synced: bool,
    pub fence: Option<Arc<Fence>>,
}

/// A shared cache, with what one reader declared of it.
#[derive(Clone)]
pub(crate) struct Bound {
    pub cache: Arc<Cache>,
    pub watch: Declared,
}

impl View {
    pub fn new(connection: &Arc<Connection>, manager: String, watches: Vec<Declared>) -> Self {
        let bind = |watch: Declared| Bound { cache: connection.cache(&watch), watch };
        let caches = watches.into_iter().map(bind).collect();
        Self { connection: connection.clone(), manager, caches, live_until_synced: false, fence: None }
    }

    pub fn bound(&self, kind: &Kind) -> Option<&Bound> {
        self.caches.iter().find(|bound| bound.cache.kind().same_endpoint(kind))
    }

    /// Starts the watches that do not run yet.
    pub fn start(&self) {
        for Bound { cache, watch } in &self.caches {
            if self.connection.started.lock().insert(cache.id) {
                let Connection { feeder, stop, .. } = &*self.connection;
                source::start(feeder, cache, &watch.first_list, watch.optional, stop);
            }
        }
    }

    pub async fn synced(&self) -> Result<()> {
        self.start();
        let limit = self.connection.sync_timeout;
        try_join_all(self.caches.iter().map(|bound| bound.cache.synced(bound.watch.optional, limit))).await.map(drop)
    }

    /// Brings every cache up to what the cluster holds now.
    pub async fn resync(&self) -> Result<()> {
        self.start();
        let limit = self.connection.sync_timeout;
        try_join_all(self.caches.iter().map(|bound| bound.cache.resync(bound.watch.optional, limit))).await.map(drop)
    }
}

/// Lets writes through only while this process leads. It compares with the clock at each write, so it holds even if
/// the process was paused and nothing else has noticed yet.
#[derive(Default)]
pub(crate) struct Fence(Mutex<Option<Instant>>);

impl Fence {
    pub fn open_until(&self, deadline: Option<Instant>) {
        *self.0.lock() = deadline;
    }

    pub fn check(&self) -> Result<()> {
        let closed =
            || Error::new(ErrorKind::NotLeader, "this process does not hold the Lease; its successor will do the work");
        self.0.lock().filter(|deadline| Instant::now() < *deadline).map(drop).ok_or_else(closed)
    }
}

pub(crate) fn check_manager(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > 128 || name.chars().any(char::is_control) {
        return Err(Error::misuse(format!("{name:?} cannot be a field manager; use 1 to 128 printable characters")));
    }
    Ok(())
}
