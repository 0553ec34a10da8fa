//! Whether a cache has loaded, and what is wrong if it has not.

use super::{Cache, watch::Spec};
use crate::model::{Error, ErrorKind, Result, metrics::series};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// The state of one watch.
#[derive(Default)]
pub(super) struct Health {
    /// It has listed, and has then opened a watch. A list alone would leave it silently stale.
    pub established: bool,
    /// Why the last attempt failed, until one succeeds.
    pub error: Option<Error>,
    pub heard: Option<Instant>,
    /// When the position last moved.
    pub moved: Option<Instant>,
    /// When a restore was last followed. Answers to older requests belong to a history that is gone.
    pub reset: Option<Instant>,
    /// The last request for a relist that was met, and the last that an attempt has failed to meet.
    pub relisted: u64,
    pub relist_failed: u64,
    /// The request for a relist that was made when an answer last gave away a restore.
    pub trusted_from: u64,
}

impl Health {
    pub fn not_synced(&self, spec: &Spec) -> Error {
        let cause = self.error.as_ref().map_or("the server has not sent it yet".into(), Error::to_string);
        Error::new(ErrorKind::NotSynced, format!("the cache `{spec}` has not synced: {cause}"))
    }
}

/// The state of one cache, from [`Client::caches`](crate::Client::caches).
#[derive(Clone, Debug)]
pub struct CacheStatus {
    name: String,
    objects: usize,
    bytes: usize,
    last_contact: Option<Duration>,
    error: Option<Error>,
}

impl CacheStatus {
    /// The resource and the scope, as in the `cache` label of the metrics. The wording may change.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many objects it shows.
    pub fn objects(&self) -> usize {
        self.objects
    }

    /// The memory of its packed objects, plus the wire size of the decoded objects and bodies that it remembers.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How long ago the quietest of its watches heard from the server. `None` if one never has.
    pub fn last_contact(&self) -> Option<Duration> {
        self.last_contact
    }

    /// Why one of its watches is failing, if one is. Reads go on from what it last knew.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

impl Cache {
    /// Waits until every watch is established. For an optional kind, a failed attempt will do.
    pub async fn synced(&self, optional: bool, limit: Duration) -> Result<()> {
        self.wait_until(limit, |health| health.established || (optional && health.error.is_some())).await
    }

    /// Makes a consistent relist, and waits for it.
    pub async fn resync(&self, optional: bool, limit: Duration) -> Result<()> {
        let wanted = self.request_relist();
        self.wait_until(limit, |health| health.relisted >= wanted || (optional && health.relist_failed >= wanted)).await
    }

    pub(super) fn request_relist(&self) -> u64 {
        self.relists_wanted.send_modify(|count| *count += 1);
        *self.relists_wanted.borrow()
    }

    /// Its watches have ended, so from now on every read asks the server.
    pub fn abandon(&self) {
        self.state.lock().shards.iter_mut().for_each(|shard| shard.store.distrust());
    }

    /// What keeps a required cache from being ready.
    #[cfg(feature = "servers")]
    pub fn unsynced(&self) -> Option<Error> {
        self.first_fault(|health| health.established)
    }

    fn first_fault(&self, good: impl Fn(&Health) -> bool) -> Option<Error> {
        self.state
            .lock()
            .shards
            .iter()
            .find(|shard| !good(&shard.health))
            .map(|shard| shard.health.not_synced(&self.spec))
    }

    async fn wait_until(&self, limit: Duration, good: impl Fn(&Health) -> bool) -> Result<()> {
        let mut changes = self.health_changed.subscribe();
        let _ = timeout(limit, changes.wait_for(|()| self.first_fault(&good).is_none())).await;
        self.first_fault(&good).map_or(Ok(()), |error| Err(error.during(format_args!("gave up after {limit:?}"))))
    }

    /// Also sets the cache's gauges.
    pub fn status(&self) -> CacheStatus {
        let (objects, bytes) = self.measure();
        let state = self.state.lock();
        let healths = || state.shards.iter().map(|shard| &shard.health);
        let status = CacheStatus {
            name: self.spec.to_string(),
            objects,
            bytes,
            last_contact: healths().map(|health| health.heard).min().flatten().map(|heard| heard.elapsed()),
            error: healths().find_map(|health| health.error.clone()),
        };
        let (metrics, labels) = (&self.transport.metrics, [("cache", status.name())]);
        series(&metrics.cache_objects, &labels).set(objects as f64);
        series(&metrics.cache_bytes, &labels).set(bytes as f64);
        series(&metrics.cache_silence, &labels).set(status.last_contact.unwrap_or_default().as_secs_f64());
        series(&metrics.cache_failing, &labels).set(status.error.is_some().into());
        status
    }
}
