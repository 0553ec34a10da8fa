use super::events::{Event, Recorder};
use crate::{
    client::{
        Client,
        journal::Journal,
        own::{Own, Prune},
        patch::Patch,
        scope::Scope,
        verbs,
        write::Write,
    },
    model::{Key, Object, upstream::kube::core::object::HasStatus},
};
use serde::Serialize;
use std::{fmt, marker::PhantomData, sync::Arc};

/// The client for one run of one primary.
///
/// Reading is subscribing: the primary runs again when anything that this run read changes, absences included. The
/// run's own writes do not wake it. A bare name means the primary's namespace. Only declared kinds may be touched,
/// and calls made after the run has ended fail with [`RunEnded`](crate::ErrorKind::RunEnded).
pub struct Context<K, S = ()> {
    client: Client,
    journal: Arc<Journal>,
    recorder: Arc<Recorder>,
    state: Arc<S>,
    primary: PhantomData<fn() -> K>,
}

impl<K, S> Clone for Context<K, S> {
    fn clone(&self) -> Self {
        Self::new(self.client.clone(), self.journal.clone(), self.recorder.clone(), self.state.clone())
    }
}

impl<K, S> Context<K, S> {
    pub(super) fn new(client: Client, journal: Arc<Journal>, recorder: Arc<Recorder>, state: Arc<S>) -> Self {
        Self { client, journal, recorder, state, primary: PhantomData }
    }
}

impl<K: Object, S> Context<K, S> {
    verbs!();

    /// The state that was given to [`Controller::with_state`](crate::Controller::with_state).
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The primary's key.
    pub fn key(&self) -> &Key {
        &self.journal.key
    }

    /// A client with this controller's caches and field manager, which outlives the run. Its reads do not subscribe,
    /// its writes wake the primary like anybody else's, and its keys need their namespaces.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Makes `child` exist as described, controlled by the primary. It needs a name, and takes the primary's namespace.
    pub fn own<T: Object + Serialize>(&self, child: T) -> Own<T> {
        Own::new(self.scope(), self.journal.clone(), child)
    }

    /// Deletes the children of this kind that this run did not try to [`own`](Self::own).
    pub fn prune<T: Object>(&self) -> Prune<T> {
        Prune::new(self.scope(), self.journal.clone())
    }

    /// Applies the primary's status, with force. Fields that this controller set before and now leaves out are
    /// removed. Nothing is sent if nothing would change.
    pub fn set_status(&self, status: K::Status) -> Write<K>
    where
        K: HasStatus<Status: Serialize>,
    {
        self.set_status_fields(status)
    }

    /// As [`set_status`](Self::set_status), from anything that serializes to the status's fields. For built-in kinds,
    /// dynamic types, and one controller's part of a shared status.
    pub fn set_status_fields(&self, fields: impl Serialize) -> Write<K> {
        #[derive(Serialize)]
        struct Body<T> {
            status: T,
        }
        self.patch(self.key(), Patch::apply(Body { status: fields })).kind(&self.journal.kind).status().force(true)
    }

    /// Records a Kubernetes Event on the primary. It is queued, and never fails or delays the run.
    ///
    /// Equal events are merged into one with a count. For each object and reason, 25 are sent at once and then one
    /// every five minutes.
    pub fn event(&self, event: Event) {
        if let Some(primary) = self.journal.last_seen(&self.journal.kind, self.key()) {
            self.recorder.record(&primary, event);
        }
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.journal
    }

    fn scope(&self) -> Scope {
        Scope { view: self.client.0.clone(), run: Some(self.journal.clone()) }
    }
}

impl<K, S> fmt::Debug for Context<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("controller", &self.journal.controller)
            .field("key", &self.journal.key)
            .finish_non_exhaustive()
    }
}
