//! Where a read is answered, and the reading of one record.

use super::{on_demand::Need, permission::Permission, scope::Scope, state::CacheUse};
use crate::{
    cluster::{
        feed::Feed,
        server::{self, Fetch},
    },
    model::{CacheSpec, Error, ErrorKind, Freshness, Key, Kind, Object, Result, Shape},
};
use evenkeel_core::{
    object::Record,
    reflector::{Asker, Route},
};
use std::sync::Arc;

/// What `Get` and `List` share.
#[derive(Default)]
pub(crate) struct ReadOptions {
    pub kind: Option<Kind>,
    pub freshness: Option<Freshness>,
    pub untracked: bool,
    pub managed_fields: bool,
    pub ignores_selectors: bool,
}

impl ReadOptions {
    /// What a read with these options starts a watch for. One that neither subscribes nor wants the cache starts none.
    pub(super) fn need<K: Object>(&self, namespace: Option<&str>, permission: Permission) -> Result<Option<Need>> {
        let is_live = self.ignores_selectors || self.freshness.as_ref().is_some_and(|it| *it != Freshness::Cached);
        let need =
            Need { kind: Kind::resolve::<K>(self.kind.as_ref())?, namespace: namespace.map(Into::into), permission };
        Ok(Some(need).filter(|_| !(self.untracked && is_live)))
    }

    pub fn freshness(&self, kind: &Kind, used: Option<&CacheUse>) -> Result<Freshness> {
        match (&self.freshness, used) {
            (Some(Freshness::Cached), _) if self.ignores_selectors => Err(Error::misuse(format!(
                "only the server knows what {kind} lies beyond the selectors; leave out `Freshness::Cached`"
            ))),
            (None, _) if self.ignores_selectors => Ok(Freshness::Latest),
            (Some(Freshness::Cached), None) => Err(not_cached(kind, "read with `Freshness::Cached`")),
            (Some(freshness), _) => Ok(freshness.clone()),
            (None, Some(_)) => Ok(Freshness::Cached),
            (None, None) => Ok(Freshness::Latest),
        }
    }

    pub fn check_for_view(&self) -> Result<()> {
        let fault = "a view is computed without `managedFields`; read the object itself with that option";
        if self.managed_fields { Err(Error::misuse(fault)) } else { Ok(()) }
    }

    /// Reads one record, without subscribing or noting it.
    pub async fn read(&self, scope: &Scope, kind: &Kind, key: &Key, shape: Shape) -> Result<Option<Arc<Record>>> {
        let used = scope.client.cache_for(kind, key);
        let freshness = &self.freshness(kind, used)?;
        if !self.ignores_selectors {
            return scope.read(kind, key, freshness, shape).await;
        }
        let feed = used.and_then(|used| {
            used.cache.feed(key).filter(|feed| scope.route(used, feed, freshness).is_ok_and(|it| it == Route::Through))
        });
        let stored = async {
            match feed {
                // The cache must not show anything older afterwards, and nor may the answer be older than the cache.
                Some(feed) => feed.reader().fetch(key, &Freshness::Latest, shape).await,
                None => Fetch { freshness, shape, ..Fetch::latest(kind, key) }.from(scope.transport()).await,
            }
        };
        Box::pin(scope.as_planned(kind, key, stored)).await
    }

    pub fn decode<K: Object>(&self, scope: &Scope, kind: &Kind, record: &Arc<Record>) -> Result<Arc<K>> {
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

impl Scope {
    pub(super) fn route(&self, used: &CacheUse, feed: &Feed, freshness: &Freshness) -> Result<Route> {
        let (is_optional, is_run) = (used.watch.optional, self.run.is_some());
        let asker = Asker { is_optional, is_live_until_synced: self.client.live_until_synced, is_run };
        feed.read(|mirror| {
            Route::of(mirror, freshness, asker).ok_or_else(|| mirror.health.not_synced(&used.cache.spec))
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
        if self.draft().is_none() {
            return self.read_stored(kind, key, freshness, shape).await;
        }
        let planned = Box::pin(self.as_planned(kind, key, self.read_stored(kind, key, freshness, shape))).await?;
        Ok(planned.filter(|planned| self.client.cache_for(kind, key).is_none_or(|used| used.may_select(planned))))
    }

    async fn read_stored(
        &self,
        kind: &Kind,
        key: &Key,
        freshness: &Freshness,
        shape: Shape,
    ) -> Result<Option<Arc<Record>>> {
        let Some(used) = self.client.cache_for(kind, key) else {
            return Box::pin(Fetch { freshness, shape, ..Fetch::latest(kind, key) }.from(self.transport())).await;
        };
        let feed = match used.cache.covering_feed(key) {
            Ok(feed) => feed,
            Err(error) if *freshness == Freshness::Cached => return Err(self.not_covered(error)),
            Err(_) => {
                return Box::pin(self.read_live(&used.cache.spec.in_any_namespace(), key, freshness, shape)).await;
            }
        };
        let route = self.route(used, feed, freshness)?;
        // With no store to hold them against, only consistent answers never go backwards.
        let found = match route {
            Route::Through => return feed.reader().get(key, freshness, shape).await,
            Route::AheadAndInto => return feed.reader().get(key, &Freshness::Latest, shape).await,
            Route::Ahead | Route::Around => {
                Box::pin(self.read_live(&feed.spec, key, &Freshness::Latest, shape)).await?
            }
        };
        if route == Route::Ahead {
            feed.update(|mirror| mirror.store.doubt(key, found.as_ref().map(|record| &record.version)));
        }
        Ok(found)
    }

    /// From the server, under a cache's selectors.
    async fn read_live(
        &self,
        cache: &CacheSpec,
        key: &Key,
        freshness: &Freshness,
        shape: Shape,
    ) -> Result<Option<Arc<Record>>> {
        if !cache.is_selective() {
            return Fetch { freshness, shape, ..Fetch::latest(&cache.kind, key) }.from(self.transport()).await;
        }
        let spec = CacheSpec { metadata_only: shape == Shape::Metadata, ..cache.in_namespace(key.namespace()) };
        Ok(server::list_name(self.transport(), &spec, key, freshness).await?.records.pop())
    }
}
