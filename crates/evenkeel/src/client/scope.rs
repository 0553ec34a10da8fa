use super::{
    connection::{Bound, View},
    journal::{Interest, Journal, Need, Subject},
    trace::Act,
};
use crate::{
    cache::{Cache, Record},
    model::{ErrorKind, Freshness, Key, Kind, Object, Result, kind::type_name},
    wire::transport::Transport,
};
use std::{borrow::Cow, sync::Arc};

/// Who makes a call: a client, or one run of a controller.
#[derive(Clone)]
pub(crate) struct Scope {
    pub view: Arc<View>,
    pub run: Option<Arc<Journal>>,
}

/// The kind that a call is about, and this view's cache of it.
pub(crate) struct Target<'a> {
    pub kind: Cow<'a, Kind>,
    pub bound: Option<&'a Bound>,
}

impl<'a> Target<'a> {
    /// The cache, if it covers this namespace.
    pub fn cache(&self, namespace: Option<&str>) -> Option<&'a Arc<Cache>> {
        self.bound.map(|bound| &bound.cache).filter(|cache| cache.covers(namespace))
    }
}

impl Scope {
    pub fn transport(&self) -> &Transport {
        &self.view.connection.transport
    }

    /// What a bare name means.
    pub fn namespace(&self) -> Option<&str> {
        self.run.as_ref()?.key.namespace()
    }

    /// `need` is `None` for what evenkeel does on its own account.
    pub fn target<K: Object>(&self, given: Option<&Kind>, need: Option<Need>) -> Result<Target<'_>> {
        let bound = self.view.caches.iter().find(|bound| bound.cache.kind().is_meant_by::<K>(given));
        let kind = match bound {
            Some(bound) => Cow::Borrowed(bound.cache.kind()),
            None => Cow::Owned(Kind::resolve::<K>(given)?),
        };
        if let (Some(run), Some(need)) = (&self.run, need) {
            run.admit(&kind, need, || given.is_none().then(type_name::<K>))?;
        }
        Ok(Target { kind, bound })
    }

    /// The cache through which a read goes, or `None` if it goes straight to the server.
    pub fn reading_cache<'a>(
        &self,
        bound: Option<&'a Bound>,
        namespace: Option<&str>,
        freshness: &Freshness,
    ) -> Result<Option<&'a Arc<Cache>>> {
        let Some(Bound { cache, .. }) = bound else { return Ok(None) };
        match cache.can_answer(namespace) {
            Ok(ordered) => Ok(ordered.then_some(cache)),
            Err(_) if *freshness != Freshness::Cached => Ok(None),
            Err(error) if error.is(ErrorKind::NotSynced) && self.view.live_until_synced => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Has the run woken when the subject changes.
    pub fn ask(&self, cache: Option<&Arc<Cache>>, subject: impl FnOnce() -> Subject) {
        if let (Some(run), Some(cache)) = (&self.run, cache) {
            run.ask(Interest { cache: cache.id, subject: subject() });
        }
    }

    pub fn saw(&self, kind: &Kind, key: &Key, record: Option<&Arc<Record>>) {
        if let Some(run) = &self.run {
            run.saw(kind, key, record);
        }
    }

    pub fn trace(&self, act: impl FnOnce() -> Act) {
        if let Some(run) = &self.run {
            run.trace(|trace| trace.push(act));
        }
    }

    /// Decodes, through the cache's memory of decoded objects if there is a cache.
    pub fn decode<K: Object>(&self, kind: &Kind, record: &Record) -> Result<Arc<K>> {
        match self.view.bound(kind) {
            Some(bound) => bound.cache.decoder.read(record),
            None => record.decode(kind).map(Arc::new),
        }
    }
}
