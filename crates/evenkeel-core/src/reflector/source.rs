//! What a reader needs of the world.

use super::mirror::Mirror;
use crate::{
    model::{CacheSpec, Freshness, Key, Result, Shape, Version},
    object::Record,
    store::Query,
};
use std::sync::Arc;

/// One mirror, and the server behind it. It decides nothing.
pub trait Source: Sync {
    fn spec(&self) -> &CacheSpec;

    fn read<R>(&self, read: impl FnOnce(&Mirror) -> R) -> R;

    /// Changes the mirror, and passes its steps on. `about` is the key that may fall into doubt by it.
    fn change<R>(&self, about: Option<&Key>, change: impl FnOnce(&mut Mirror) -> R) -> R;

    /// Waits for a state of the mirror's health, for as long as a request may take. Says whether that came.
    fn wait_for(&self, holds: impl Fn(&Mirror) -> bool + Send + Sync) -> impl Future<Output = bool> + Send;

    /// The records that match, doubts aside, sorted by key.
    fn select(&self, query: &Query) -> impl Future<Output = Vec<Arc<Record>>> + Send;

    /// Asks the server, whatever the selectors.
    fn get_live(
        &self,
        key: &Key,
        freshness: &Freshness,
        shape: Shape,
    ) -> impl Future<Output = Result<Option<Arc<Record>>>> + Send;

    fn list_live(&self, spec: &CacheSpec, freshness: &Freshness) -> impl Future<Output = Result<Listed>> + Send;

    /// Lists one name under the mirror's selectors, which gives a presence or an absence with a version.
    fn list_name(&self, key: &Key, freshness: &Freshness) -> impl Future<Output = Result<Listed>> + Send;

    /// Waits until nobody else is fetching this version's body. Others wait until the result is dropped.
    fn turn_to_fetch(&self, shown: &Record) -> impl Future<Output = impl Send> + Send;

    /// Remembers a body beside its metadata, for as long as there is room.
    fn keep_body(&self, shown: &Arc<Record>, whole: &Arc<Record>);
}

/// The server's answer to a list.
pub struct Listed {
    pub records: Vec<Arc<Record>>,
    pub version: Version,
}

impl Listed {
    /// The server knows nothing of indexes.
    pub fn matching(mut self, query: &Query) -> Vec<Arc<Record>> {
        self.records.retain(|record| query.matches(record));
        self.records
    }
}
