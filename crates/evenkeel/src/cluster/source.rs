//! A feed as the core's reader sees it.

use super::{
    feed::Feed,
    server::{self, Fetch},
};
use crate::model::{CacheSpec, Freshness, Key, Result, Shape};
use evenkeel_core::{
    object::{Record, hot::Demand},
    reflector::{Listed, Mirror, Reader, Source},
    store::Query,
};
use std::sync::Arc;

impl Feed {
    pub fn reader(&self) -> Reader<'_, Self> {
        Reader(self)
    }
}

impl Source for Feed {
    fn spec(&self) -> &CacheSpec {
        &self.spec
    }

    fn read<R>(&self, read: impl FnOnce(&Mirror) -> R) -> R {
        Feed::read(self, read)
    }

    fn change<R>(&self, about: Option<&Key>, change: impl FnOnce(&mut Mirror) -> R) -> R {
        match about {
            Some(key) => self.update_key(key, change),
            None => self.update(change),
        }
    }

    async fn wait_for(&self, holds: impl Fn(&Mirror) -> bool + Send + Sync) -> bool {
        self.wait_until(self.transport.timeout, holds).await
    }

    async fn select(&self, query: &Query) -> Vec<Arc<Record>> {
        Feed::select(self, query).await
    }

    async fn get_live(&self, key: &Key, freshness: &Freshness, shape: Shape) -> Result<Option<Arc<Record>>> {
        Fetch { freshness, shape, ..Fetch::latest(&self.spec.kind, key) }.from(&self.transport).await
    }

    async fn list_live(&self, spec: &CacheSpec, freshness: &Freshness) -> Result<Listed> {
        server::list(&self.transport, spec, freshness).await
    }

    async fn list_name(&self, key: &Key, freshness: &Freshness) -> Result<Listed> {
        server::list_name(&self.transport, &self.spec, key, freshness).await
    }

    async fn turn_to_fetch(&self, shown: &Record) -> impl Send {
        let turn = {
            let mut fetching = self.fetching.lock();
            fetching.retain(|_, turn| Arc::strong_count(turn) > 1);
            fetching.entry((shown.key.clone(), shown.version.clone())).or_default().clone()
        };
        turn.lock_owned().await
    }

    fn keep_body(&self, shown: &Arc<Record>, whole: &Arc<Record>) {
        self.hot.offer(shown, whole, Demand::Fetch, || whole.bytes() as usize);
    }
}
