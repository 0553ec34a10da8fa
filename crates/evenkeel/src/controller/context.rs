use super::{
    background::{Background, Job, Progress},
    outcome::Failure,
    recorder::Recorder,
};
use crate::{
    client::{
        Client, elsewhere::RemoteContext, leftovers::prune_all, own::Own, permission::Permission, prune::Prune,
        remote::Remote, run::RunState, scope::Scope, verbs, write::Write,
    },
    cluster::waiter::Waiter,
    env,
    model::{
        Call, Error, Key, Kind, Object,
        backoff::FOREVER,
        upstream::{jiff::Timestamp, kube::core::object::HasStatus},
    },
};
use evenkeel_core::{
    journal::{PrimaryChange, primary_change},
    object::Record,
    recorder::{About, Event},
    write::StatusCall,
};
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
    /// The primary as the user's code was given it.
    given: Arc<Record>,
    state: Arc<S>,
    primary: PhantomData<fn() -> K>,
}

/// A [`Context`] without its types.
#[derive(Clone)]
pub(super) struct AnyContext {
    pub client: Client,
    pub run: Arc<RunState>,
    pub recorder: Arc<Recorder>,
    pub background: Arc<Background>,
}

impl AnyContext {
    pub fn scope(&self) -> Scope {
        Scope::of_run(&self.run)
    }

    pub fn event(&self, event: &Event) {
        if let Some(primary) = self.run.journal.last_met(&self.run.journal.primary) {
            self.recorder.record(About::of(&self.run.mandate.kind, &primary), event);
        }
    }
}

impl<K, S> Clone for Context<K, S> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.given.clone(), self.state.clone())
    }
}

impl<K, S> Context<K, S> {
    pub(super) fn new(inner: AnyContext, given: Arc<Record>, state: Arc<S>) -> Self {
        Self { inner, given, state, primary: PhantomData }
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

    /// Whether this run is part of a [plan](crate::Operator::plan). Its writes are then dry runs, and it must have no effect
    /// outside the cluster either.
    pub fn is_plan(&self) -> bool {
        self.inner.run.home.draft.is_some()
    }

    /// Makes `child` exist as described, controlled by the primary. It needs a name, and takes the primary's namespace.
    pub fn own<T: Object + Serialize>(&self, child: T) -> Own<T> {
        Own::new(self.scope(), self.inner.run.clone(), child)
    }

    /// Deletes the children of this kind that this run did not try to [`own`](Self::own).
    pub fn prune<T: Object>(&self) -> Prune<T> {
        Prune::new(self.scope(), self.inner.run.clone())
    }

    /// Deletes every child that this run did not try to own, of whatever kind and in whatever cluster. So it also takes those
    /// of a kind or a cluster that an earlier run used and this one does not. Await it after every `own`.
    ///
    /// It spares a cluster that this run could not reach or read, and a kind that it could not discover or watch, in
    /// whatever group. If it could not reach a new cluster, it also spares those that it has not used. It returns how many it
    /// has deleted, or the first failure once it has tried everything.
    pub fn prune_all(&self) -> Call<usize> {
        Call::new(prune_all(self.inner.run.clone()))
    }

    /// A kind's plural and scope, for [`Access::any_kind`](crate::Access::any_kind).
    ///
    /// It fails with [`UnknownKind`](crate::ErrorKind::UnknownKind) if the server has no such kind. The primary then runs
    /// again within 5 s of the kind's coming.
    pub fn discover(&self, api_version: &str, kind: &str) -> Call<Kind> {
        self.scope().discover(api_version, kind)
    }

    /// Opens another cluster, or this one as another identity, for the rest of the run.
    ///
    /// A Secret is read as by [`get`](Self::get), so declare that. The primary runs again when the Secret changes, and when
    /// the cluster goes down, comes up or is rebuilt. The call fails, with the cause, while the cluster is down. Until it is
    /// known whether a new one is up, which takes at most 5 s, the run waits without a worker.
    pub fn cluster(&self, remote: Remote) -> Call<RemoteContext> {
        RemoteContext::open(self.inner.run.clone(), remote)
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

    /// As [`event`](Self::event), on any other object that has been read. It fails only if the controller has not declared
    /// [`Access::events`](crate::Access::events) for its kind, or if the object has no UID.
    pub fn event_on<T: Object<DynamicType = ()>>(&self, object: &Arc<T>, event: Event) -> Result<(), Error> {
        let scope = self.scope();
        let kind = scope.resolve::<T>(None, &Permission::Events)?.kind;
        let key = scope.locate(&kind, Key::of(&**object), &Permission::Events)?;
        let lacks_uid = || Error::misuse(format!("an Event needs {kind} {key} as it was read, with its UID"));
        let uid = object.meta().uid.as_deref().ok_or_else(lacks_uid)?;
        self.inner.recorder.record(About { kind: &kind, key: &key, uid }, &event);
        Ok(())
    }

    /// The time, which in a simulated cluster is virtual. Reading it wakes nothing: decide by [`reached`](Self::reached).
    pub fn now(&self) -> Timestamp {
        env::wall_clock()
    }

    /// Whether this time has come. If it has not, the primary runs again when it does, as for any other read that changes.
    ///
    /// It takes the `Timestamp` inside a `Time`, from `k8s_openapi::jiff`.
    pub fn reached(&self, time: Timestamp) -> bool {
        let left = time.duration_since(self.now());
        if left.is_positive() {
            self.inner.run.journal.report(|report| report.wake_by(env::now() + left.unsigned_abs().min(FOREVER)));
        }
        !left.is_positive()
    }

    /// Starts work that outlives the run, or tells how far it has got. Its end wakes the primary.
    ///
    /// A primary has one piece of work under each `name`, and `id` says which is wanted. `work` is called only if that is
    /// neither running nor done. A result is given to every later run that asks with the same `id`. A failure is given
    /// once, and the next call starts the work again, after the controller's backoff.
    ///
    /// The work is cancelled when a run gives another `id`, when the primary has gone or moved to another replica, and when
    /// the controller stops or its Lease is lost. Its successor begins only after that. It lives in memory, so a restart does
    /// it again: make it safe to repeat, and record its result in the status. It takes no worker and has no timeout. To
    /// reach the cluster, give it a clone of [`client`](Self::client). A [plan](Self::is_plan) starts none.
    pub fn background<T, Fut>(&self, name: &str, id: impl fmt::Display, work: impl FnOnce() -> Fut) -> Progress<T>
    where
        T: Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        if let Err(error) = self.inner.run.check_running() {
            return Progress::Done(Err(error.into()));
        }
        if let Some(draft) = &self.inner.run.home.draft {
            draft.cannot_foresee(format!("it would start the background work {name:?}"));
            return Progress::Running;
        }
        let fence = self.client().0.bare.fence.clone();
        let job = Job { key: self.key().clone(), uid: self.given.uid().into(), name: name.into(), fence };
        self.inner.background.ask(job, id.to_string(), work)
    }

    /// Cancels the primary's [`background`](Self::background) work of this name, or forgets its result.
    pub fn cancel_background(&self, name: &str) {
        self.inner.background.cancel(self.given.uid(), name);
    }

    /// Waits until the primary is no longer what this run was given, so that a long run can give up early in a `select!`.
    ///
    /// An edit is a new `metadata.generation`, whoever made it. For a kind that has none, it is any change. The primary
    /// runs again after somebody else's edit whether or not this is awaited.
    pub fn primary_changed(&self) -> Call<PrimaryChange> {
        let (scope, given, kind) = (self.scope(), self.given.clone(), self.inner.run.mandate.kind.clone());
        Call::new(async move {
            let primaries =
                scope.client.cache_of(&kind).ok_or_else(|| Error::misuse("a controller caches its primaries"))?;
            let mut waiter = Waiter::new(primaries.cache.clone(), given.key.clone())?;
            loop {
                if let Some(change) = primary_change(&given, waiter.shown().as_deref(), &kind) {
                    return Ok(change);
                }
                waiter.changed().await;
            }
        })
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
