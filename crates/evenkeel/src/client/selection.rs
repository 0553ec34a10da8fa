//! Finding the records of a list, in the cache or on the server.

use super::{
    read::ReadOptions,
    scope::{Resolved, Scope},
    state::CacheUse,
};
use crate::{
    cluster::{Cache, index::AnyIndex, server, watch::check_namespace},
    env::Act,
    model::{CacheSpec, Error, ErrorKind, Freshness, Labels, Result, Selector, Shape},
};
use evenkeel_core::{
    journal::{Aspect, Subject},
    object::Record,
    reflector::Route,
    store::{Lookup, Query},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::sync::Arc;

/// How many bodies a list on a `metadata_only` cache fetches at once.
const FETCHES: usize = 8;

#[derive(Default)]
pub(super) enum Namespaces {
    /// The primary's in a run, and otherwise all.
    #[default]
    Usual,
    All,
    One(String),
}

/// What a list's builder collects.
#[derive(Default)]
pub(super) struct Selection {
    pub options: ReadOptions,
    pub namespaces: Namespaces,
    pub labels: Vec<Labels>,
    pub lookups: Vec<(AnyIndex, String)>,
    pub owned: bool,
}

pub(super) struct Found {
    /// Sorted by key.
    pub records: Arc<Vec<Arc<Record>>>,
    pub query: Query,
}

impl Selection {
    /// `aspect` is what a run is then woken for.
    pub async fn find(
        &self,
        scope: &Scope,
        resolved: &Resolved<'_>,
        shape: Shape,
        aspect: impl FnOnce(&Cache) -> Aspect,
    ) -> Result<Found> {
        let (kind, query) = (&*resolved.kind, self.query(scope, resolved)?);
        let freshness = self.options.freshness(kind, resolved.used)?;
        let namespace = query.namespace.as_deref();
        let needs_body = shape == Shape::Whole || query.lookups.iter().any(|lookup| lookup.index.needs_body);
        let base =
            resolved.used.map_or_else(|| CacheSpec::everything(kind.clone()), |it| it.cache.spec.in_namespace(None));
        let spec =
            CacheSpec { labels: base.labels.clone().and(query.labels.clone()), metadata_only: !needs_body, ..base };

        let records = match resolved.used {
            Some(used) if freshness == Freshness::Cached || used.cache.spec.covers(namespace) => {
                used.cache.covering_feed(namespace)?;
                if !self.options.untracked {
                    scope.subscribe(&used.cache, || (Subject::Query(query.clone()), aspect(&used.cache)));
                }
                self.find_in_feeds(scope, used, &query, &spec, &freshness).await?
            }
            _ => sorted(
                server::list(scope.transport(), &spec.in_namespace(namespace), &freshness).await?.matching(&query),
            ),
        };
        scope.emit(Act::Listed { kind, query: &query, found: records.len() });
        Ok(Found { records: Arc::new(records), query })
    }

    /// `spec` is what the server would be asked for. The feeds are in the order of their namespaces.
    async fn find_in_feeds(
        &self,
        scope: &Scope,
        used: &CacheUse,
        query: &Query,
        spec: &CacheSpec,
        freshness: &Freshness,
    ) -> Result<Vec<Arc<Record>>> {
        let mut records = Vec::new();
        for feed in used.cache.feeds(query.namespace.as_deref()) {
            let spec_here = || spec.in_namespace(query.namespace.as_deref().or(feed.spec.namespace()));
            // What the feed takes in must come as the feed keeps it.
            let spec_to_keep =
                || CacheSpec { metadata_only: spec.metadata_only && feed.spec.metadata_only, ..spec_here() };
            let mut found = match scope.route(used, feed, freshness)? {
                Route::Through if feed.reader().is_fresh(freshness, None) => {
                    let cached = feed.reader().list(query).await?;
                    let lacks_bodies = feed.spec.metadata_only && !spec.metadata_only;
                    if lacks_bodies { with_bodies(&used.cache, cached, query).await? } else { cached }
                }
                Route::Through => {
                    let live = feed.reader().list_live(query, &spec_to_keep(), freshness).await?;
                    if let Some(run) = scope.run.as_ref().filter(|_| live.is_passed && !self.options.untracked) {
                        run.journal.report(|report| report.saw_passed = true);
                    }
                    sorted(live.records)
                }
                route @ Route::Ahead => sorted(feed.reader().list_ahead(route, query, &spec_here(), freshness).await?),
                route @ Route::AheadAndInto => {
                    sorted(feed.reader().list_ahead(route, query, &spec_to_keep(), freshness).await?)
                }
                Route::Around => {
                    sorted(server::list(scope.transport(), &spec_here(), freshness).await?.matching(query))
                }
            };
            if records.is_empty() {
                records = found;
            } else {
                records.append(&mut found);
            }
        }
        Ok(records)
    }

    fn query(&self, scope: &Scope, Resolved { kind, used }: &Resolved<'_>) -> Result<Query> {
        let namespace = match &self.namespaces {
            Namespaces::One(_) if !kind.is_namespaced() => {
                return Err(Error::misuse(format!("{kind} is cluster-scoped; remove `.namespace(..)`")));
            }
            Namespaces::One(namespace) => check_namespace(namespace).map(|()| Some(namespace.clone()))?,
            Namespaces::All => None,
            Namespaces::Usual => scope.namespace().filter(|_| kind.is_namespaced()).map(Into::into),
        };
        let look_up = |index: &AnyIndex, value: String, used: Option<&CacheUse>| match used {
            Some(used) => Ok(Lookup { index: index.over(&used.cache.decoder), value }),
            None => {
                let message = format!("{kind} has no index {:?}; add `.index(..)` to its `Watch`", index.name);
                Err(Error::new(ErrorKind::Undeclared, message))
            }
        };
        let mut lookups = Vec::new();
        if self.owned {
            let outside_a_run = || Error::misuse("`.owned()` needs a primary; list through a `Context`");
            let run = scope.run.as_ref().ok_or_else(outside_a_run)?;
            lookups.push(look_up(&AnyIndex::by_controller(), run.journal.primary_uid(), *used)?);
        }
        for (index, value) in &self.lookups {
            let declares_it = |used: &&CacheUse| used.watch.indexes.iter().any(|known| known.id == index.id);
            lookups.push(look_up(index, value.clone(), used.filter(declares_it))?);
        }
        let add = |all: Selector, labels: &Labels| labels.clone().into_selector().map(|selector| all.and(selector));
        Ok(Query { namespace, labels: self.labels.iter().try_fold(Selector::default(), add)?, lookups })
    }
}

fn sorted(mut records: Vec<Arc<Record>>) -> Vec<Arc<Record>> {
    records.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    records
}

async fn with_bodies(cache: &Cache, records: Vec<Arc<Record>>, query: &Query) -> Result<Vec<Arc<Record>>> {
    let fetch = |record: Arc<Record>| async move {
        cache.covering_feed(record.key.namespace())?.reader().body(&record.key).await
    };
    let bodies: Vec<_> = stream::iter(records).map(fetch).buffered(FETCHES).try_collect().await?;
    // A body may be newer than the metadata that selected it.
    Ok(bodies.into_iter().flatten().filter(|body| query.matches(body)).collect())
}
