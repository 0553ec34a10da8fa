use super::{
    permission::Permission,
    run::RunState,
    state::{CacheUse, ClientState},
    venue::Venue,
};
use crate::{
    cluster::Cache,
    env::{Act, Happening, Phase},
    model::{Address, Error, Key, Kind, Object, Result, kind::type_name},
    wire::transport::Transport,
};
use evenkeel_core::{
    journal::{Aspect, Interest, Look, Subject},
    object::{Record, hot::Demand},
};
use std::{borrow::Cow, sync::Arc};

/// Who makes a call: a client, or one run of a controller.
#[derive(Clone)]
pub(crate) struct Scope {
    pub client: Arc<ClientState>,
    pub run: Option<Arc<RunState>>,
    /// Where a run makes it, if not in its own cluster and name.
    pub venue: Option<Arc<Venue>>,
}

/// The kind that a call is about, and the caller's cache of it.
pub(crate) struct Resolved<'a> {
    pub kind: Cow<'a, Kind>,
    pub used: Option<&'a CacheUse>,
}

impl Scope {
    #[inline]
    pub fn of(client: Arc<ClientState>) -> Self {
        Self { client, run: None, venue: None }
    }

    pub fn of_run(run: &Arc<RunState>) -> Self {
        Self { client: run.home.clone(), run: Some(run.clone()), venue: None }
    }

    pub fn transport(&self) -> &Transport {
        &self.client.connection.transport
    }

    /// What a bare name means.
    pub fn namespace(&self) -> Option<&str> {
        self.run.as_ref()?.key().namespace()
    }

    pub fn address(&self, kind: &Kind, key: &Key) -> Address {
        Address::new(self.client.connection.id, kind, key)
    }

    /// Fails in a run that may not use the kind in this way.
    pub fn resolve<K: Object>(&self, given: Option<&Kind>, needed: &Permission) -> Result<Resolved<'_>> {
        let used = self.client.caches.iter().find(|used| used.cache.kind().is_meant_by::<K>(given));
        let kind = match used {
            Some(used) => Cow::Borrowed(used.cache.kind()),
            None => Cow::Owned(Kind::resolve::<K>(given)?),
        };
        match (&self.run, &self.venue) {
            (Some(run), None) => run.admit(&kind, needed, || given.is_none().then(type_name::<K>))?,
            (Some(run), Some(_)) => run.check_running()?,
            (None, _) => {}
        }
        Ok(Resolved { kind, used })
    }

    /// Completes the key. It fails in a run that may not use this name in this way.
    #[inline]
    pub fn locate(&self, kind: &Kind, key: Key, needed: &Permission) -> Result<Key> {
        let key = kind.locate(key, self.namespace())?;
        if let Some(run) = self.run.as_ref().filter(|_| self.venue.is_none()) {
            run.mandate.grants.check_name(&run.mandate.controller, kind, needed, &key)?;
        }
        Ok(key)
    }

    /// Has the run woken when this aspect of the subject changes.
    pub fn subscribe(&self, cache: &Cache, question: impl FnOnce() -> (Subject, Aspect)) {
        if let Some(run) = &self.run {
            let (subject, aspect) = question();
            run.ask(Interest { cache: cache.id, subject, aspect });
        }
    }

    /// A namespace that a cache lacks may come to be served, which then wakes the run.
    pub fn not_covered(&self, error: Error) -> Error {
        self.run.iter().for_each(|run| run.depend_on_the_namespaces());
        error
    }

    /// Whether the run's primary may have children of this kind here by label, and so in any namespace.
    pub fn owns_by_label(&self, kind: &Kind) -> bool {
        self.run.as_ref().is_some_and(|run| {
            self.venue.is_some()
                || (run.home.any_kind.is_some() && run.has_children_by_label())
                || run.home.by_label.iter().any(|place| place.kind().same_endpoint(kind))
        })
    }

    /// Tells those who observe a run.
    pub fn emit(&self, act: Act<'_>) {
        if let Some(run) = &self.run {
            let (controller, key) = (&run.mandate.controller, run.key());
            let phase = Phase::Acted(act, self.venue.as_ref().map(|venue| &venue.destination));
            self.transport().telemetry.emit(Happening::Primary { controller, key, phase });
        }
    }

    /// Decodes, through the hot set if there is a cache.
    pub fn decode<K: Object>(&self, kind: &Kind, record: &Arc<Record>) -> Result<Arc<K>> {
        match self.client.cache_of(kind) {
            Some(used) => used.cache.decoder.read(record, Demand::Read),
            None => record.decode(kind).map(Arc::new),
        }
    }

    /// Notes what a run's code is shown.
    pub fn show(&self, kind: &Kind, key: &Key, record: Option<&Arc<Record>>, look: Look, subscribed: bool) {
        if let Some(run) = &self.run {
            run.journal.look(self.address(kind, key), record, look);
            self.emit(Act::Got { kind, key, found: record.is_some(), subscribed });
        }
    }
}
