use super::{cache::Cache, feed::Feed};
use crate::{
    env::Hearer,
    model::{Key, Result},
};
use evenkeel_core::object::Record;
use std::sync::Arc;

/// Waits for changes to one key. A change costs only its own key's waiters.
pub(crate) struct Waiter {
    cache: Arc<Cache>,
    key: Key,
    changes: Hearer,
    health: Hearer,
}

impl Waiter {
    /// It fails if the cache does not cover the key.
    pub fn new(cache: Arc<Cache>, key: Key) -> Result<Self> {
        let feed = cache.covering_feed(&key)?;
        let (changes, health) = (feed.add_waiter(&key), feed.health_changed.hearer());
        Ok(Self { cache, key, changes, health })
    }

    pub async fn changed(&mut self) {
        self.changes.raised().await;
    }

    pub async fn health_changed(&mut self) {
        self.health.raised().await;
    }

    pub fn shown(&self) -> Option<Arc<Record>> {
        self.feed()?.shown(&self.key)
    }

    fn feed(&self) -> Option<&Feed> {
        self.cache.feed(&self.key)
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
