//! Where a read is answered, and the reading of one record.

use super::{scope::Scope, state::CacheUse};
use crate::{
    cluster::{
        feed::Feed,
        server::{self, Fetch},
    },
    model::{Error, ErrorKind, Freshness, Key, Kind, Object, Result},
    wire::request::Shape,
};
use evenkeel_core::object::Record;
use std::sync::Arc;

/// What `Get` and `List` share.
#[derive(Default)]
pub(crate) struct ReadOptions {
    pub kind: Option<Kind>,
    pub freshness: Option<Freshness>,
    pub untracked: bool,
    pub managed_fields: bool,
}

impl ReadOptions {
    pub fn freshness(&self, kind: &Kind, used: Option<&CacheUse>) -> Result<Freshness> {
        match (&self.freshness, used) {
            (Some(Freshness::Cached), None) => Err(not_cached(kind, "read with `Freshness::Cached`")),
            (Some(freshness), _) => Ok(freshness.clone()),
            (None, Some(_)) => Ok(Freshness::Cached),
            (None, None) => Ok(Freshness::Latest),
        }
    }

    pub fn decode<K: Object>(&self, scope: &Scope, kind: &Kind, record: &Record) -> Result<Arc<K>> {
        if self.managed_fields {
            record.decode_with_managed_fields(kind).map(Arc::new)
        } else {
            scope.decode(kind, record)
        }
    }
}

pub(super) fn not_cached(kind: &Kind, action: &str) -> Error {
    let message = format!("{kind} must be cached to {action}; add `.cache(Watch::<{kind}>::new())`");
    Error::new(ErrorKind::Undeclared, message)
}

/// Who answers a read of a cached kind in one namespace.
pub(super) enum Route<'a> {
    /// The feed, which asks the server if it must.
    Through(&'a Feed),
    /// The server, because the feed has not loaded. The feed must not go back behind that answer.
    AheadOf(&'a Feed),
    Server,
}

impl Scope {
    pub(super) fn route<'a>(&self, used: &CacheUse, feed: &'a Feed, freshness: &Freshness) -> Result<Route<'a>> {
        let may_ask = *freshness != Freshness::Cached || self.client.live_until_synced;
        feed.read(|mirror| match mirror.has_loaded(used.watch.optional) {
            true if mirror.store.is_distrusted() => Ok(Route::Server),
            true => Ok(Route::Through(feed)),
            false if may_ask => Ok(Route::AheadOf(feed)),
            false => Err(mirror.health.not_synced(&used.cache.spec)),
        })
    }

    /// Reads one record, without subscribing or noting it. `key` is complete.
    pub async fn read(
        &self,
        kind: &Kind,
        key: &Key,
        freshness: &Freshness,
        shape: Shape,
    ) -> Result<Option<Arc<Record>>> {
        let fetch = |freshness| Fetch { freshness, shape, ..Fetch::latest(kind, key) }.from(self.transport());
        let Some(used) = self.client.cache_of(kind) else { return fetch(freshness).await };
        let route = match used.cache.covering_feed(key.namespace()) {
            Ok(feed) => self.route(used, feed, freshness)?,
            Err(error) if *freshness == Freshness::Cached => return Err(error),
            Err(_) => Route::Server,
        };
        let freshness = match route {
            Route::Through(feed) => return feed.get(key, freshness, shape).await,
            // With no store to hold them against, only consistent answers never go backwards.
            Route::AheadOf(_) => &Freshness::Latest,
            Route::Server if used.cache.spec.covers(key.namespace()) => &Freshness::Latest,
            Route::Server => freshness,
        };
        let found = if used.cache.spec.is_selective() {
            let mut spec = used.cache.spec.in_namespace(key.namespace());
            spec.metadata_only = shape == Shape::Metadata;
            server::list_name(self.transport(), &spec, key, freshness).await?.records.pop()
        } else {
            fetch(freshness).await?
        };
        if let Route::AheadOf(feed) = route {
            feed.update(|mirror| mirror.store.doubt(key, found.as_ref().map(|record| &record.version)));
        }
        Ok(found)
    }
}
