//! Finding the records of a list, in the cache or on the server.

use super::{
    read::ReadOptions,
    scope::{Resolved, Scope},
    state::CacheUse,
};
use crate::{
    cluster::{Cache, feed::Feed, index::AnyIndex, server, watch::check_namespace},
    env::Act,
    model::{CacheSpec, Error, ErrorKind, Freshness, Kind, Labels, Result, Selector, Shape},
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

#[derive(Clone, Copy)]
struct Asked<'a> {
    query: &'a Query,
    freshness: &'a Freshness,
    metadata_only: bool,
}

impl Asked<'_> {
    /// What the server is asked for, under the selectors of a feed.
    fn within(&self, feed: &CacheSpec) -> CacheSpec {
        let base = feed.in_namespace(self.query.namespace.as_deref().or(feed.namespace()));
        let labels = base.labels.clone().and(self.query.labels.clone());
        CacheSpec { labels, metadata_only: self.metadata_only, ..base }
    }

    async fn on_the_server(&self, scope: &Scope, feed: &CacheSpec) -> Result<Vec<Arc<Record>>> {
        Ok(sorted(server::list(scope.transport(), &self.within(feed), self.freshness).await?.matching(self.query)))
    }

    /// Asks the server without the cache's selectors, in its namespaces, to which alone the rights reach.
    async fn beside(&self, scope: &Scope, used: &CacheUse) -> Result<Vec<Arc<Record>>> {
        let CacheSpec { kind, namespaces, metadata_only, .. } = &used.cache.spec;
        let all = CacheSpec { namespaces: namespaces.clone(), ..CacheSpec::everything(kind.clone()) };
        let places = self.query.namespace.as_deref().map_or_else(|| all.feeds(), |it| vec![all.in_namespace(Some(it))]);
        let mut records = Vec::new();
        for place in places {
            let has_loaded =
                |feed: &&Feed| scope.route(used, feed, self.freshness).is_ok_and(|it| it == Route::Through);
            let feeds = used.cache.feeds(place.namespace()).filter(has_loaded);
            let marks: Vec<_> = feeds.map(|feed| (feed, feed.mark())).collect();
            // What the feeds take in must come as they keep it.
            let spec = CacheSpec { metadata_only: self.metadata_only && *metadata_only, ..self.within(&place) };
            let listed = server::list(scope.transport(), &spec, self.freshness).await?;
            for (feed, mark) in marks {
                feed.reader().take_in_wider_list(&mark, self.query, &listed).await;
            }
            records.append(&mut sorted(listed.matching(self.query)));
        }
        Ok(records)
    }
}

impl Selection {
    /// The one that it covers, if the kind has namespaces. `None` is all.
    pub fn namespace<'a>(&'a self, scope: &'a Scope, kind: &Kind) -> Option<&'a str> {
        let namespace = match &self.namespaces {
            Namespaces::One(namespace) => Some(namespace.as_str()),
            Namespaces::Usual if !(self.owned && scope.owns_by_label(kind)) => scope.namespace(),
            Namespaces::Usual | Namespaces::All => None,
        };
        namespace.filter(|_| kind.is_namespaced())
    }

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
        let asked = Asked { query: &query, freshness: &freshness, metadata_only: !needs_body };
        let covering = resolved.used.filter(|used| freshness == Freshness::Cached || used.cache.spec.covers(namespace));
        if let Some(used) = covering {
            used.cache.check_covers(namespace).map_err(|error| scope.not_covered(error))?;
            if !self.options.untracked {
                scope.subscribe(&used.cache, || (Subject::Query(query.clone()), aspect(&used.cache)));
            }
        }
        let mut records = match (covering, resolved.used.filter(|_| !self.options.ignores_selectors)) {
            (Some(_), Some(used)) => self.find_in_feeds(scope, used, &asked).await?,
            (None, Some(used)) => asked.on_the_server(scope, &used.cache.spec.in_any_namespace()).await?,
            (Some(used), None) => asked.beside(scope, used).await?,
            (None, None) => asked.on_the_server(scope, &CacheSpec::everything(kind.clone())).await?,
        };
        if let Some(draft) = scope.draft() {
            let is_covered = |it: &Record| covering.is_none_or(|used| used.cache.spec.covers(it.key.namespace()));
            let is_selected =
                |it: &Record| self.options.ignores_selectors || resolved.used.is_none_or(|used| used.may_select(it));
            let place = (scope.client.connection.id, kind);
            draft.show_in(&mut records, place, |it| is_covered(it) && is_selected(it) && query.matches(it));
        }
        scope.emit(Act::Listed { kind, query: &query, found: records.len() });
        Ok(Found { records: Arc::new(records), query })
    }

    async fn find_in_feeds(&self, scope: &Scope, used: &CacheUse, asked: &Asked<'_>) -> Result<Vec<Arc<Record>>> {
        let (Asked { query, freshness, metadata_only }, mut records) = (*asked, Vec::new());
        for feed in used.cache.feeds(query.namespace.as_deref()) {
            let spec_here = || asked.within(&feed.spec);
            // What the feed takes in must come as the feed keeps it.
            let spec_to_keep = || CacheSpec { metadata_only: metadata_only && feed.spec.metadata_only, ..spec_here() };
            let mut found = match scope.route(used, feed, freshness)? {
                Route::Through if feed.reader().is_fresh(freshness, None) => {
                    let cached = feed.reader().list(query).await?;
                    let lacks_bodies = feed.spec.metadata_only && !metadata_only;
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
                Route::Around => asked.on_the_server(scope, &feed.spec).await?,
            };
            if records.is_empty() {
                records = found;
            } else {
                records.append(&mut found);
            }
        }
        // Other feeds are in the order of their namespaces.
        Ok(if used.cache.spec.alternatives.is_empty() { records } else { sorted(records) })
    }

    fn query(&self, scope: &Scope, Resolved { kind, used }: &Resolved<'_>) -> Result<Query> {
        let by_label = self.owned && scope.owns_by_label(kind);
        match &self.namespaces {
            Namespaces::One(_) if !kind.is_namespaced() => {
                return Err(Error::misuse(format!("{kind} is cluster-scoped; remove `.namespace(..)`")));
            }
            Namespaces::One(namespace) => check_namespace(namespace)?,
            Namespaces::Usual | Namespaces::All => {}
        }
        let namespace = self.namespace(scope, kind).map(Into::into);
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
            let index =
                if by_label { AnyIndex::by_owner(kind, &scope.client.manager) } else { AnyIndex::by_controller() };
            lookups.push(look_up(&index, run.journal.primary_uid(), *used)?);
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
    let fetch = |record: Arc<Record>| async move { cache.covering_feed(&record.key)?.reader().body(&record.key).await };
    let bodies: Vec<_> = stream::iter(records).map(fetch).buffered(FETCHES).try_collect().await?;
    // A body may be newer than the metadata that selected it.
    Ok(bodies.into_iter().flatten().filter(|body| query.matches(body)).collect())
}
