use super::{cache::Cache, feed::Feed};
use crate::model::{Key, Result};
use evenkeel_core::object::Record;
use std::sync::Arc;
use tokio::sync::watch;

/// Waits for changes to one key. A change costs only its own key's waiters.
pub(crate) struct Waiter {
    cache: Arc<Cache>,
    key: Key,
    changes: watch::Receiver<()>,
    health: watch::Receiver<()>,
}

impl Waiter {
    /// It fails if the cache does not cover the key.
    pub fn new(cache: Arc<Cache>, key: Key) -> Result<Self> {
        let feed = cache.covering_feed(key.namespace())?;
        let (changes, health) = (feed.add_waiter(&key), feed.health_changed.subscribe());
        Ok(Self { cache, key, changes, health })
    }

    // The senders live in the feed, which this holds, so neither wait can fail.
    pub async fn changed(&mut self) {
        let _ = self.changes.changed().await;
    }

    pub async fn health_changed(&mut self) {
        let _ = self.health.changed().await;
    }

    pub fn shown(&self) -> Option<Arc<Record>> {
        self.feed()?.shown(&self.key)
    }

    fn feed(&self) -> Option<&Feed> {
        self.cache.feed(self.key.namespace())
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let changes = std::mem::replace(&mut self.changes, self.health.clone());
        if let Some(feed) = self.feed() {
            feed.remove_waiter(&self.key, changes);
        }
    }
}
