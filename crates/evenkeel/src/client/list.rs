use super::{
    macros::{opaque_debug, read_options},
    on_demand::{Need, Watching},
    permission::Permission,
    read::ReadOptions,
    scope::{Resolved, Scope},
    selection::{Found, Namespaces, Selection},
};
use crate::{
    cluster::{
        Cache,
        index::{AnyIndex, Index},
        view::{Lens, View},
    },
    model::{Call, Error, Freshness, Key, Kind, Labels, Object, Result, Shape},
};
use evenkeel_core::{
    journal::{Aspect, Look},
    object::{Record, hot::Demand},
};
use std::{marker::PhantomData, sync::Arc};
use tokio::task::coop::consume_budget;

/// A list of this many makes its objects hot at once.
const BULK: usize = 1000;

/// A read of many objects. Await it.
///
/// In a run of a namespaced primary it covers that namespace. Otherwise it covers every cached namespace. In a run,
/// reading is subscribing: the primary runs again when an object that matches, or did, appears, changes or goes.
///
/// It fails, naming the key, if an object that matches cannot be decoded. A list from the server is a snapshot of its
/// own, and may be older than the cache.
#[must_use = "nothing happens until this is awaited"]
pub struct List<K> {
    scope: Scope,
    selection: Selection,
    skip_undecodable: bool,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> List<K> {
    pub(crate) fn new(scope: Scope) -> Self {
        Self { scope, selection: Selection::default(), skip_undecodable: false, object: PhantomData }
    }

    fn options(&mut self) -> &mut ReadOptions {
        &mut self.selection.options
    }

    read_options!();

    /// Only this namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.selection.namespaces = Namespaces::One(namespace.into());
        self
    }

    /// Every cached namespace, and not only the primary's. Under `--namespace`, that is only those which are served.
    pub fn all_namespaces(mut self) -> Self {
        self.selection.namespaces = Namespaces::All;
        self
    }

    /// Only objects with these labels. Several calls must all match.
    pub fn labels(mut self, labels: impl Into<Labels>) -> Self {
        self.selection.labels.push(labels.into());
        self
    }

    /// Only objects with this value in an index of the kind's `Watch`. Several calls must all match.
    pub fn index(mut self, index: &Index<impl Object>, value: &str) -> Self {
        self.selection.lookups.push((AnyIndex::of(index), value.into()));
        self
    }

    /// Only objects that the run's primary controls. Of a kind that is owned
    /// [`by_label`](crate::Access::by_label), it covers every cached namespace.
    pub fn owned(mut self) -> Self {
        self.selection.owned = true;
        self
    }

    /// Sets aside the objects that do not decode, in [`Listing::undecodable`], and does not fail for them.
    pub fn skip_undecodable(mut self) -> Self {
        self.skip_undecodable = true;
        self
    }

    /// Reads only this view of each object, with its key. They are sorted by key.
    ///
    /// A run is woken when a value changes, or an object begins or ceases to match. With
    /// [`skip_undecodable`](Self::skip_undecodable), an object whose value cannot be computed is left out.
    pub fn view<V: PartialEq + Send + Sync + 'static>(self, view: &View<K, V>) -> Call<Vec<(Key, Arc<V>)>> {
        let lens = Lens::of(view);
        self.when_ready(|list| Call::new(list.views(lens)))
    }

    async fn views<V: PartialEq + Send + Sync + 'static>(self, lens: Lens<K, V>) -> Result<Vec<(Key, Arc<V>)>> {
        self.selection.options.check_for_view()?;
        let (resolved, shape) = (self.resolve()?, Shape::of_object(K::metadata_api()));
        let records = self.find(&resolved, shape, Some(lens.look()), |cache| lens.aspect(cache)).await?;
        let decoder = resolved.used.map(|used| &*used.cache.decoder);
        let mut values = Vec::with_capacity(records.len());
        for record in records.iter() {
            match lens.show(record, &resolved.kind, decoder) {
                Ok(value) => values.push((record.key.clone(), value)),
                Err(_) if self.skip_undecodable => {}
                Err(error) => return Err(error),
            }
            consume_budget().await;
        }
        Ok(values)
    }

    /// Reads only the objects' keys, in order. A run is woken only when an object begins or ceases to match.
    ///
    /// It decodes and fetches nothing that an index does not need, so objects that would not decode are among them.
    pub fn keys(self) -> Call<Vec<Key>> {
        self.members(Some(Look::Glimpse(None)), |records| records.iter().map(|record| record.key.clone()).collect())
    }

    /// Reads only how many [`keys`](Self::keys) there are.
    pub fn count(self) -> Call<usize> {
        self.members(None, <[_]>::len)
    }

    fn members<T: Send + 'static>(self, look: Option<Look>, tell: fn(&[Arc<Record>]) -> T) -> Call<T> {
        self.when_ready(move |list| {
            Call::new(async move {
                Ok(tell(&list.find(&list.resolve()?, Shape::Metadata, look, |_| Aspect::Membership).await?))
            })
        })
    }

    fn resolve(&self) -> Result<Resolved<'_>> {
        self.scope.resolve::<K>(self.selection.options.kind.as_ref(), &Permission::List)
    }

    /// Finds the records, and notes that a run's code has this `look` at each.
    async fn find(
        &self,
        resolved: &Resolved<'_>,
        shape: Shape,
        look: Option<Look>,
        aspect: impl FnOnce(&Cache) -> Aspect,
    ) -> Result<Arc<Vec<Arc<Record>>>> {
        let Self { scope, selection, .. } = self;
        let Found { records, query } = selection.find(scope, resolved, shape, aspect).await?;
        if let Some(run) = &scope.run {
            match look {
                Some(look) => run.journal.look_at_all(&resolved.kind, scope.client.connection.id, &records, look),
                None => run.journal.counted(&records),
            }
            if !selection.options.untracked {
                run.journal.listed(&resolved.kind, &query);
            }
        }
        Ok(records)
    }

    async fn list(self) -> Result<Listing<K>> {
        let (resolved, shape, options) =
            (self.resolve()?, Shape::of_object(K::metadata_api()), &self.selection.options);
        let records = self.find(&resolved, shape, Some(Look::At(shape)), |_| Aspect::Whole).await?;
        let decoder = resolved.used.map(|used| &used.cache.decoder).filter(|_| !options.managed_fields);
        let demand = if records.len() >= BULK { Demand::Bulk } else { Demand::Read };
        let mut listing = Listing { objects: Vec::with_capacity(records.len()), undecodable: Vec::new() };
        for record in records.iter() {
            if let Some(object) = decoder.and_then(|_| record.memo().read()) {
                listing.objects.push(object);
                continue;
            }
            let decoded = match decoder {
                Some(decoder) => decoder.read(record, demand),
                None => options.decode(&self.scope, &resolved.kind, record),
            };
            match decoded {
                Ok(object) => listing.objects.push(object),
                Err(error) if self.skip_undecodable => listing.undecodable.push(error),
                Err(error) => return Err(error),
            }
            // Decoding thousands of objects must not keep this thread from its other tasks.
            consume_budget().await;
        }
        Ok(listing)
    }
}

impl<K: Object> Watching for List<K> {
    fn scope(&mut self) -> &mut Scope {
        &mut self.scope
    }

    fn need(&self) -> Result<Option<Need>> {
        let Self { scope, selection, .. } = self;
        let kind = Kind::resolve::<K>(selection.options.kind.as_ref())?;
        selection.options.need::<K>(selection.namespace(scope, &kind), Permission::List)
    }
}

impl<K: Object> IntoFuture for List<K> {
    type Output = Result<Listing<K>, Error>;
    type IntoFuture = Call<Listing<K>>;

    fn into_future(self) -> Self::IntoFuture {
        self.when_ready(|list| Call::new(list.list()))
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
