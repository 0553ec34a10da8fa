use super::recorder::Recorder;
use crate::{
    client::{Client, own::Own, prune::Prune, run::RunState, scope::Scope, verbs, write::Write},
    model::{Key, Object, upstream::kube::core::object::HasStatus},
};
use evenkeel_core::{recorder::Event, write::StatusCall};
use serde::Serialize;
use std::{fmt, marker::PhantomData, sync::Arc};

/// The client for one run of one primary.
///
/// Reading is subscribing: the primary runs again when anything cached that this run read changes, absences included.
/// The run's own writes do not wake it, but for deleting what an earlier run made. A bare name means the primary's
/// namespace. Only declared kinds may be touched, and calls made after the run has ended fail with
/// [`RunEnded`](crate::ErrorKind::RunEnded).
pub struct Context<K, S = ()> {
    inner: AnyContext,
    state: Arc<S>,
    primary: PhantomData<fn() -> K>,
}

/// A [`Context`] without its types.
#[derive(Clone)]
pub(super) struct AnyContext {
    pub client: Client,
    pub run: Arc<RunState>,
    pub recorder: Arc<Recorder>,
}

impl AnyContext {
    pub fn scope(&self) -> Scope {
        Scope { client: self.client.0.clone(), run: Some(self.run.clone()) }
    }

    pub fn event(&self, event: &Event) {
        if let Some(primary) = self.run.journal.last_met(&self.run.journal.primary) {
            self.recorder.record(&primary, event);
        }
    }
}

impl<K, S> Clone for Context<K, S> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.state.clone())
    }
}

impl<K, S> Context<K, S> {
    pub(super) fn new(inner: AnyContext, state: Arc<S>) -> Self {
        Self { inner, state, primary: PhantomData }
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
        self.inner.run.key()
    }

    /// A client with this controller's caches and field manager, which outlives the run. Its reads do not subscribe,
    /// its writes wake the primary like anybody else's, and its keys need their namespaces.
    pub fn client(&self) -> &Client {
        &self.inner.client
    }

    /// Makes `child` exist as described, controlled by the primary. It needs a name, and takes the primary's namespace.
    pub fn own<T: Object + Serialize>(&self, child: T) -> Own<T> {
        Own::new(self.scope(), self.inner.run.clone(), child)
    }

    /// Deletes the children of this kind that this run did not try to [`own`](Self::own).
    pub fn prune<T: Object>(&self) -> Prune<T> {
        Prune::new(self.scope(), self.inner.run.clone())
    }

    /// Applies the primary's status, with force. Fields that this controller set before and now leaves out are
    /// removed. Nothing is sent if nothing would change.
    pub fn set_status(&self, status: K::Status) -> Write<K>
    where
        K: HasStatus<Status: Serialize>,
    {
        self.write_status(&status, StatusCall::Whole)
    }

    /// As [`set_status`](Self::set_status), from anything that serializes to the status's fields. For built-in kinds,
    /// dynamic types, and one controller's part of a shared status.
    ///
    /// The fields of all the calls of one run stay, and conditions are merged by type. What a run no longer sets is
    /// gone at the latest when that run has succeeded.
    pub fn set_status_fields(&self, fields: impl Serialize) -> Write<K> {
        self.write_status(&fields, StatusCall::Part)
    }

    fn write_status(&self, status: &impl Serialize, call: StatusCall) -> Write<K> {
        Write::set_status(self.scope(), self.key().clone(), status, call).kind(&self.inner.run.mandate.kind)
    }

    /// Records a Kubernetes Event on the primary. It is queued, and never fails or delays the run.
    ///
    /// Equal events are merged into one with a count. For each object and reason, 25 are sent at once and then one
    /// every five minutes.
    pub fn event(&self, event: Event) {
        self.inner.event(&event);
    }

    fn scope(&self) -> Scope {
        self.inner.scope()
    }
}

impl<K, S> fmt::Debug for Context<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("controller", &self.inner.run.mandate.controller)
            .field("key", self.inner.run.key())
            .finish_non_exhaustive()
    }
}
