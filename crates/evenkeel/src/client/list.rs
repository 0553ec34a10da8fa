use super::{
    get::{ReadOptions, read_options},
    journal::{Need, Subject},
    opaque_debug,
    scope::{Scope, Target},
    trace::{Act, describe},
};
use crate::{
    cache::{
        Cache, Lookup, Query, Record,
        index::{AnyIndex, Index},
        live,
        watch::check_namespace,
    },
    model::{Call, Error, ErrorKind, Freshness, Kind, Labels, Object, Result, fields::Fields},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::{marker::PhantomData, sync::Arc};

/// How many bodies a list on a `metadata_only` cache fetches at once.
const FETCHES: usize = 8;

/// A read of many objects. Await it.
///
/// In a run of a namespaced primary it covers that namespace. Otherwise it covers every cached namespace. In a run,
/// reading is subscribing: the primary runs again when an object that matches, or did, appears, changes or goes.
///
/// It fails, naming the key, if an object that matches cannot be decoded. A list from the server is a snapshot of its
/// own, and is not ordered against the cache.
#[must_use = "nothing happens until this is awaited"]
pub struct List<K> {
    scope: Scope,
    options: ReadOptions,
    /// The outer `None` is the default, and the inner one all namespaces.
    namespace: Option<Option<String>>,
    labels: Labels,
    lookups: Vec<(AnyIndex, String)>,
    owned: bool,
    skip_undecodable: bool,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> List<K> {
    pub(crate) fn new(scope: Scope) -> Self {
        Self {
            scope,
            options: ReadOptions::default(),
            namespace: None,
            labels: Labels::everything(),
            lookups: Vec::new(),
            owned: false,
            skip_undecodable: false,
            object: PhantomData,
        }
    }

    read_options!();

    /// Only this namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(Some(namespace.into()));
        self
    }

    /// Every cached namespace, and not only the primary's.
    pub fn all_namespaces(mut self) -> Self {
        self.namespace = Some(None);
        self
    }

    /// Only objects with these labels. Several calls must all match.
    pub fn labels(mut self, labels: impl Into<Labels>) -> Self {
        self.labels = self.labels.and(labels.into());
        self
    }

    /// Only objects with this value in an index of the kind's `Watch`. Several calls must all match.
    pub fn index(mut self, index: &Index<impl Object>, value: &str) -> Self {
        self.lookups.push((AnyIndex::of(index), value.into()));
        self
    }

    /// Only objects that the run's primary controls.
    pub fn owned(mut self) -> Self {
        self.owned = true;
        self
    }

    /// Sets aside the objects that do not decode, in [`Listing::undecodable`], and does not fail for them.
    pub fn skip_undecodable(mut self) -> Self {
        self.skip_undecodable = true;
        self
    }

    fn query(&self, target: &Target<'_>) -> Result<Query> {
        let kind = &*target.kind;
        let namespace = match &self.namespace {
            Some(Some(_)) if !kind.is_namespaced() => {
                return Err(Error::misuse(format!("{kind} is cluster-scoped; remove `.namespace(..)`")));
            }
            Some(Some(namespace)) => check_namespace(namespace).map(|()| Some(namespace.clone()))?,
            Some(None) => None,
            None => self.scope.namespace().filter(|_| kind.is_namespaced()).map(Into::into),
        };
        let mut lookups = Vec::new();
        let mut look_up = |index: &AnyIndex, value: &str, built_in: bool| {
            let bound = target
                .bound
                .filter(|bound| built_in || bound.watch.indexes.iter().any(|known| known.id == index.id))
                .ok_or_else(|| {
                    let message = format!("{kind} has no index {:?}; add `.index(..)` to its `Watch`", index.name);
                    Error::new(ErrorKind::Undeclared, message)
                })?;
            lookups.push(Lookup { index: index.clone(), value: value.into(), decoder: bound.cache.decoder.clone() });
            Ok::<_, Error>(())
        };
        if self.owned {
            let run = self
                .scope
                .run
                .as_ref()
                .ok_or_else(|| Error::misuse("`.owned()` needs a primary; list through a `Context`"))?;
            look_up(&AnyIndex::by_controller(), &run.primary_uid(), true)?;
        }
        self.lookups.iter().try_for_each(|(index, value)| look_up(index, value, false))?;
        Ok(Query { namespace, labels: self.labels.0.clone()?, lookups })
    }

    /// The kind, and the records that match.
    pub(super) async fn records(&self) -> Result<(Kind, Vec<Arc<Record>>)> {
        let scope = &self.scope;
        let target = scope.target::<K>(self.options.kind.as_ref(), Some(Need::List))?;
        let (query, freshness) = (self.query(&target)?, self.options.freshness(scope, &target.kind)?);
        let namespace = query.namespace.as_deref();
        scope.ask(target.cache(namespace).filter(|_| !self.options.untracked), || Subject::Query(query.clone()));

        let records = match scope.reading_cache(target.bound, namespace, &freshness)? {
            Some(cache) if cache.is_fresh(&freshness, namespace, None) => Self::cached(cache, &query).await?,
            cache => self.live(&target, &query, &freshness, cache).await?,
        };
        records.iter().for_each(|record| scope.saw(&target.kind, &record.key, Some(record)));
        scope.trace(|| Act::List {
            query: format!("{} {}", target.kind, describe(&Subject::Query(query))),
            found: records.len(),
        });
        Ok((target.kind.into_owned(), records))
    }

    async fn cached(cache: &Arc<Cache>, query: &Query) -> Result<Vec<Arc<Record>>> {
        let records = cache.list(query).await?;
        if K::metadata_api() || !cache.spec.metadata_only {
            return Ok(records);
        }
        let fetch = |record: Arc<Record>| async move { cache.body(&record.key).await };
        let bodies: Vec<_> = stream::iter(records).map(fetch).buffered(FETCHES).try_collect().await?;
        // A body may be newer than the metadata that selected it.
        Ok(bodies.into_iter().flatten().filter(|body| query.matches(body)).collect())
    }

    async fn live(
        &self,
        target: &Target<'_>,
        query: &Query,
        freshness: &Freshness,
        cache: Option<&Arc<Cache>>,
    ) -> Result<Vec<Arc<Record>>> {
        let spec = target.bound.map(|bound| &bound.cache.spec);
        let labels = spec.map(|spec| spec.labels.clone()).unwrap_or_default().and(query.labels.clone());
        let fields = spec.map_or_else(Fields::default, |spec| spec.fields.clone());
        let namespaces: Vec<Option<&str>> = match (&query.namespace, spec.and_then(|spec| spec.namespaces.as_ref())) {
            (None, Some(cached)) => cached.iter().map(|namespace| Some(namespace.as_str())).collect(),
            (namespace, _) => vec![namespace.as_deref()],
        };
        let metadata_only = K::metadata_api() && query.lookups.iter().all(|lookup| !lookup.index.needs_body);
        let optional = target.bound.is_some_and(|bound| bound.watch.optional);
        let (mut records, mut passed) = (Vec::new(), false);
        for namespace in namespaces {
            let place = (&*target.kind, namespace);
            let (listed, version) =
                match live::list(self.scope.transport(), place, (&labels, &fields), freshness, metadata_only).await {
                    Err(error) if optional && error.is(ErrorKind::UnknownKind) => continue,
                    listed => listed?,
                };
            passed |= cache.is_some_and(|cache| cache.is_fresh(&Freshness::AtLeast(version), namespace, None));
            records.extend(listed.into_iter().filter(|record| query.matches(record)));
        }
        records.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        // If the cache is already past this answer, no step will come to tell the run what it missed.
        if let (Some(run), Some(cache)) = (&self.scope.run, cache.filter(|_| passed && !self.options.untracked)) {
            let cached = cache.list(query).await?;
            let same = cached.len() == records.len() && cached.iter().zip(&records).all(|(a, b)| a.same_version(b));
            run.report(|report| report.stale |= !same);
        }
        Ok(records)
    }
}

impl<K: Object> IntoFuture for List<K> {
    type Output = Result<Listing<K>, Error>;
    type IntoFuture = Call<Listing<K>>;

    fn into_future(self) -> Self::IntoFuture {
        Call::new(async move {
            let (kind, records) = self.records().await?;
            let mut listing = Listing { objects: Vec::with_capacity(records.len()), undecodable: Vec::new() };
            for record in records {
                match self.options.decode(&self.scope, &kind, &record) {
                    Ok(object) => listing.objects.push(object),
                    Err(error) if self.skip_undecodable => listing.undecodable.push(error),
                    Err(error) => return Err(error),
                }
                // Decoding thousands of objects must not keep this thread from probes and the Lease.
                tokio::task::coop::consume_budget().await;
            }
            Ok(listing)
        })
    }
}

opaque_debug!(List);

/// The objects that a [`List`] found, sorted by key.
#[derive(Debug)]
pub struct Listing<K> {
    objects: Vec<Arc<K>>,
    undecodable: Vec<Error>,
}

impl<K> Listing<K> {
    /// How many objects there are, apart from the undecodable ones.
    pub fn len(&self) -> usize {
        self.objects.len()
    }

    /// Whether there are no objects, apart from the undecodable ones.
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// The objects.
    pub fn iter(&self) -> std::slice::Iter<'_, Arc<K>> {
        self.objects.iter()
    }

    /// What [`List::skip_undecodable`] set aside. Each error names its object.
    pub fn undecodable(&self) -> &[Error] {
        &self.undecodable
    }
}

impl<K> IntoIterator for Listing<K> {
    type Item = Arc<K>;
    type IntoIter = std::vec::IntoIter<Arc<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.objects.into_iter()
    }
}

impl<'a, K> IntoIterator for &'a Listing<K> {
    type Item = &'a Arc<K>;
    type IntoIter = std::slice::Iter<'a, Arc<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
