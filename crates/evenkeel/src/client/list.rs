use super::{
    macros::{opaque_debug, read_options},
    read::ReadOptions,
    run::Permission,
    scope::Scope,
    selection::{Found, Namespaces, Selection},
};
use crate::{
    cluster::index::{AnyIndex, Index},
    model::{Call, Error, Freshness, Kind, Labels, Object, Result, Shape},
};
use std::{marker::PhantomData, sync::Arc};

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

    /// Every cached namespace, and not only the primary's.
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

    /// Only objects that the run's primary controls.
    pub fn owned(mut self) -> Self {
        self.selection.owned = true;
        self
    }

    /// Sets aside the objects that do not decode, in [`Listing::undecodable`], and does not fail for them.
    pub fn skip_undecodable(mut self) -> Self {
        self.skip_undecodable = true;
        self
    }

    async fn list(self) -> Result<Listing<K>> {
        let Self { scope, selection, .. } = &self;
        let resolved = scope.resolve::<K>(selection.options.kind.as_ref(), Permission::List)?;
        let (kind, shape) = (&*resolved.kind, Shape::of_object(K::metadata_api()));
        let Found { records, query } = selection.find(scope, &resolved, shape).await?;
        if let Some(run) = &scope.run {
            records.iter().for_each(|record| run.journal.read(scope.address(kind, &record.key), Some(record), shape));
            if !selection.options.untracked {
                run.journal.listed(kind, &query);
            }
        }
        let mut listing = Listing { objects: Vec::with_capacity(records.len()), undecodable: Vec::new() };
        for record in records {
            match selection.options.decode(scope, kind, &record) {
                Ok(object) => listing.objects.push(object),
                Err(error) if self.skip_undecodable => listing.undecodable.push(error),
                Err(error) => return Err(error),
            }
            // Decoding thousands of objects must not keep this thread from its other tasks.
            tokio::task::coop::consume_budget().await;
        }
        Ok(listing)
    }
}

impl<K: Object> IntoFuture for List<K> {
    type Output = Result<Listing<K>, Error>;
    type IntoFuture = Call<Listing<K>>;

    fn into_future(self) -> Self::IntoFuture {
        Call::new(self.list())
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
