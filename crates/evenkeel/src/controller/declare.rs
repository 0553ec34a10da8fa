use super::{
    access::Access,
    checked::{AnyController, Declarations, Settings},
    context::Context,
    logic::Callbacks,
    outcome::{Action, Cleanup, Failure},
    trigger::{Filter, Origin, Trigger},
};
use crate::{
    cluster::watch::Watch,
    model::{
        Error, Key, Kind, Object,
        backoff::{Backoff, FOREVER},
        pacer::Rate,
    },
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use std::{fmt, sync::Arc, time::Duration};

/// A reconciler, its shared state, and the kinds that it uses.
///
/// The reconciler is called for each object of `K`, its *primary*: at start, when the object changes, and when
/// anything changes that its last run read or that it owns. An object never has two runs at once. A run's cached
/// reads reflect its own writes. The reconciler is never given a terminating primary.
///
/// The declarations start the caches and give the RBAC rules. A fault in them is reported when the operator starts.
#[must_use]
pub struct Controller<K, S = ()> {
    pub(super) declarations: Declarations,
    pub(super) logic: Callbacks<K, S>,
}

impl<K: Object> Controller<K> {
    /// A controller without state. `name` is in its logs, its metrics and its field manager, so keep it for good.
    pub fn new<Fut>(
        name: impl Into<String>,
        reconcile: impl Fn(Arc<K>, Context<K>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Action, Failure>> + Send + 'static,
    {
        Self::with_state(name, (), reconcile)
    }
}

impl<K: Object, S: Send + Sync + 'static> Controller<K, S> {
    /// A controller whose runs share `state`, through [`Context::state`].
    pub fn with_state<Fut>(
        name: impl Into<String>,
        state: S,
        reconcile: impl Fn(Arc<K>, Context<K, S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Action, Failure>> + Send + 'static,
    {
        let settings = Settings {
            finalizer: None,
            workers: 16,
            backoff: Backoff { first: Duration::from_millis(5), most: Duration::from_secs(300) },
            retry_rate: Rate { per_second: 10.0, burst: 100 },
            timeout: Duration::from_secs(600),
            period: Duration::from_secs(10 * 3600),
            is_sharded: false,
            is_plannable: false,
        };
        let declarations = Declarations {
            name: name.into(),
            kind: Kind::resolve::<K>(None),
            primary_is_metadata: K::metadata_api(),
            uses: Vec::new(),
            watches: Vec::new(),
            mappers: Vec::new(),
            streams: Mutex::default(),
            filters: Vec::new(),
            pause: None,
            has_status: true,
            owns_remotely: false,
            manager: None,
            settings,
        };
        Self { declarations, logic: Callbacks::new(state, Arc::new(move |primary, cx| reconcile(primary, cx).boxed())) }
    }

    /// Holds each primary with a finalizer, such as `example.com/cleanup`, and calls `cleanup` when it is deleted.
    ///
    /// The finalizer is added before the first run, and again if somebody removes it. If several controllers of the
    /// operator use one name on one kind, it goes when all have finished. `cleanup` may be called more than once, and
    /// for an object that was never reconciled.
    ///
    /// A primary that leaves the cache's selectors is not deleted, so it keeps the finalizer
    /// and is not cleaned up until it matches again; a Warning Event says so.
    pub fn finalizer<Fut>(
        mut self,
        name: impl Into<String>,
        cleanup: impl Fn(Arc<K>, Context<K, S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Cleanup, Failure>> + Send + 'static,
    {
        if self.declarations.settings.finalizer.replace(name.into()).is_some() {
            self.declarations.uses.push(Err(Error::misuse("it has two finalizers; do both cleanups in one")));
        }
        self.logic.cleanup = Some(Arc::new(move |primary, cx| cleanup(primary, cx).boxed()));
        self
    }

    /// Calls `report` when a run or a cleanup fails, times out or panics, to put that in the status.
    ///
    /// It is part of the failed run, so its writes wake nothing and the backoff holds. It is not called for a conflict,
    /// which is repeated quietly, for a primary that has gone or does not decode, or once the Lease is lost.
    ///
    /// A status that it sets replaces the one that the run has set, as any later `set_status` does.
    pub fn on_failure<Fut>(
        mut self,
        report: impl Fn(Arc<K>, Context<K, S>, Arc<Failure>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.logic.on_failure = Some(Arc::new(move |primary, cx, failure| report(primary, cx, failure).boxed()));
        self
    }

    /// Calls `forget` when a primary has left the cache and its last run has ended, to drop what the state holds of it.
    ///
    /// It must be quick. It is not called for what goes while the operator is down: use a finalizer for outside things.
    pub fn on_gone(mut self, forget: impl Fn(&Key, &S) + Send + Sync + 'static) -> Self {
        self.logic.on_gone = Some(Arc::new(forget));
        self
    }

    /// Lets the replicas divide its primaries among them, when the operator [shards](crate::Options::shard).
    ///
    /// A primary still never has two runs at once, and each run sees the confirmed writes of its earlier ones. But it may
    /// not yet see what another primary's run has just written. So do not shard a controller that needs to be the only
    /// writer, as one does that allocates from a pool. One that is [added](crate::Handle::add) later is never sharded.
    pub fn sharded(mut self) -> Self {
        self.declarations.settings.is_sharded = true;
        self
    }

    /// Lets a [plan](crate::Operator::plan) run this controller.
    ///
    /// In a plan, evenkeel stores none of a run's writes. It cannot stop what the code does by other means, such as a call
    /// to a cloud provider. So the reconciler, the cleanup and `on_failure` must leave that out while [`Context::is_plan`].
    pub fn plannable(mut self) -> Self {
        self.declarations.settings.is_plannable = true;
        self
    }

    /// Calls `forget` when a primary has moved to another replica and its last run here has ended, to drop what the state
    /// holds of it. It must be quick. The primary still exists, and its background work has been cancelled.
    ///
    /// [`on_gone`](Self::on_gone) is called only by the replica that has a primary when it goes.
    pub fn on_moved(mut self, forget: impl Fn(&Key, &S) + Send + Sync + 'static) -> Self {
        self.logic.on_moved = Some(Arc::new(forget));
        self
    }

    /// Leaves a primary alone for as long as `is_paused` holds of it.
    ///
    /// Neither the reconciler nor the cleanup is called, and no finalizer is added or removed. So a paused primary that
    /// is deleted stays until it is resumed, and an Event says so. A run or background work that is under way goes on.
    /// Resuming wakes the primary, whatever [`wake_when`](Self::wake_when) says.
    pub fn paused_when(mut self, is_paused: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        let is_paused = Arc::new(is_paused);
        if self.logic.is_paused.replace(is_paused.clone()).is_some() {
            self.declarations.uses.push(Err(Error::misuse("it has two `paused_when`; test both in one")));
        }
        self.declarations.pause = Some(Filter::new(move |before: &K, after: &K| is_paused(before) != is_paused(after)));
        self
    }

    /// Asks for no right to write the primary's status, as for a ConfigMap or for somebody else's kind. `set_status`
    /// then fails with [`Undeclared`](crate::ErrorKind::Undeclared).
    pub fn without_status(mut self) -> Self {
        self.declarations.has_status = false;
        self
    }

    /// The primary's kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.declarations.kind = Kind::resolve::<K>(Some(kind));
        self
    }

    /// Lets runs read `T`. Short for [`Access::read`].
    pub fn reads<T: Object<DynamicType = ()>>(self) -> Self {
        self.uses(Access::<T>::read())
    }

    /// Lets runs own `T`, and wakes a primary when a child of this kind changes. Short for [`Access::own`].
    pub fn owns<T: Object<DynamicType = ()>>(self) -> Self {
        self.uses(Access::<T>::own())
    }

    /// Lets runs own children in other clusters, through [`Context::cluster`]. Needs patch on the primary, which records
    /// where they are and is held until their deletion has been accepted. It does not wait for their own finalizers.
    pub fn owns_remotely(mut self) -> Self {
        self.declarations.owns_remotely = true;
        self
    }

    /// Lets runs write `T`, the primary's own spec and metadata included. Short for [`Access::write`].
    ///
    /// It starts no cache, so by itself it makes no read of `T` wake a run, and no apply of it is skipped.
    pub fn writes<T: Object<DynamicType = ()>>(self) -> Self {
        self.uses(Access::<T>::write())
    }

    /// Declares any use of a kind.
    pub fn uses<T: Object>(mut self, access: Access<T>) -> Self {
        self.declarations.uses.push(access.check());
        self
    }

    /// How this controller caches `T`, which may be the primary. It overrides
    /// [`Operator::cache`](crate::Operator::cache), and lets runs read `T`.
    pub fn cache<T: Object>(mut self, watch: Watch<T>) -> Self {
        self.declarations.watches.push(watch.check());
        self
    }

    /// Adds an explicit reason to run.
    pub fn watches(mut self, trigger: impl Into<Trigger>) -> Self {
        match trigger.into().0 {
            Origin::Kind(used, mapper) => self.declarations.mappers.push((used, mapper)),
            Origin::Stream(keys) => self.declarations.streams.get_mut().push(keys),
        }
        self
    }

    /// Lets an update of `T` wake a primary only if `changed(before, after)`, whether `T` is primary, owned or read.
    ///
    /// Creation, deletion and the start of deletion always wake. Of several filters on one kind, any one is enough.
    /// Triggers are not filtered.
    /// With a dynamic type, it filters every kind. See [`generation_changed`](crate::generation_changed).
    pub fn wake_when<T: Object>(mut self, changed: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Self {
        self.declarations.filters.push(Filter::new(changed));
        self
    }

    /// The field manager, in place of `<operator>/<controller>`. Use it to keep the old name after a rename, or to
    /// take over from another program.
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.declarations.manager = Some(name.into());
        self
    }

    /// How many primaries may run at once. The default is 16. A run that waits for a watch that it has started, or
    /// for another cluster, does not count meanwhile.
    pub fn workers(mut self, count: usize) -> Self {
        self.declarations.settings.workers = count;
        self
    }

    /// The delay after an object's first failed run, which doubles up to `most`. The default is 5 ms to 5 minutes.
    pub fn backoff(mut self, first: Duration, most: Duration) -> Self {
        self.declarations.settings.backoff = Backoff { first, most };
        self
    }

    /// Retries at most this many failed runs a second, of all objects together, after a first `burst`. The default is 10
    /// and 100. Both numbers must be above 0.
    ///
    /// A retry that succeeds does not count, and objects that have failed least go first. A run for a change is no
    /// retry, nor is one at a time that the reconciler has named.
    pub fn retry_rate(mut self, per_second: f64, burst: u32) -> Self {
        self.declarations.settings.retry_rate = Rate { per_second, burst };
        self
    }

    /// Cancels and fails a run that takes longer than this. The default is 10 minutes.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.declarations.settings.timeout = limit.min(FOREVER);
        self
    }

    /// How long a settled object rests before it runs anyway, give or take a twentieth. The default is 10 hours.
    pub fn period(mut self, period: Duration) -> Self {
        self.declarations.settings.period = period.min(FOREVER);
        self
    }

    pub(crate) fn erase(self) -> AnyController {
        AnyController { declarations: self.declarations, logic: Arc::new(self.logic) }
    }
}

impl<K, S> fmt::Debug for Controller<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("name", &self.declarations.name).finish_non_exhaustive()
    }
}
