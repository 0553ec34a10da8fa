use super::{
    permission::Permission,
    run::RunState,
    state::{CacheUse, ClientState},
};
use crate::{
    cluster::Cache,
    env::{Act, Happening, Phase},
    model::{Address, Key, Kind, Object, Result, kind::type_name},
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
}

/// The kind that a call is about, and the caller's cache of it.
pub(crate) struct Resolved<'a> {
    pub kind: Cow<'a, Kind>,
    pub used: Option<&'a CacheUse>,
}

impl Scope {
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
        if let Some(run) = &self.run {
            run.admit(&kind, needed, || given.is_none().then(type_name::<K>))?;
        }
        Ok(Resolved { kind, used })
    }

    /// Completes the key. It fails in a run that may not use this name in this way.
    #[inline]
    pub fn locate(&self, kind: &Kind, key: Key, needed: &Permission) -> Result<Key> {
        let key = kind.locate(key, self.namespace())?;
        if let Some(run) = &self.run {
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

    /// Tells those who observe a run.
    pub fn emit(&self, act: Act<'_>) {
        if let Some(run) = &self.run {
            let (controller, key) = (&run.mandate.controller, run.key());
            self.transport().telemetry.emit(Happening::Primary { controller, key, phase: Phase::Acted(act) });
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
