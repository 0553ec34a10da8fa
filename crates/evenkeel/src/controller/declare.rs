use super::{
    access::{Access, Mode, Use},
    context::Context,
    outcome::{Action, Cleanup, Failure},
    plan::{Defaults, Plan, Rule},
    run::{Logic, Reconciler, Run, Runner},
    trigger::{Filter, Mapper, Origin, Trigger},
};
use crate::{
    cache::watch::{Declared, Watch},
    client::{Client, connection::check_manager, journal::Need},
    model::{
        Call, Error, Key, Kind, Object, Result,
        backoff::{Backoff, FOREVER},
        labels::is_qualified_name,
    },
};
use futures_util::{FutureExt, stream::BoxStream};
use parking_lot::Mutex;
use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

/// A reconciler, its shared state, and the kinds that it uses.
///
/// The reconciler is called for each object of `K`, its *primary*: at start, when the object changes, and when
/// anything changes that its last run read or that it owns. An object never has two runs at once. A run never sees a
/// world older than its own writes, and never sees a terminating primary.
///
/// The declarations start the caches and give the RBAC rules. A fault in them is reported when the operator starts.
#[must_use]
pub struct Controller<K, S = ()> {
    declared: Declarations,
    logic: Logic<K, S>,
}

/// All of a controller that has no type.
pub(crate) struct Declarations {
    name: String,
    kind: Result<Kind>,
    primary_is_metadata: bool,
    uses: Vec<Result<Use>>,
    watches: Vec<Result<Declared>>,
    mappers: Vec<(Result<Use>, Arc<Mapper>)>,
    streams: Mutex<Vec<BoxStream<'static, Key>>>,
    filters: Vec<Filter>,
    manager: Option<String>,
    settings: Settings,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub finalizer: Option<String>,
    pub workers: usize,
    pub backoff: Backoff,
    pub timeout: Duration,
    pub period: Duration,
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
            timeout: Duration::from_secs(600),
            period: Duration::from_secs(10 * 3600),
        };
        let declared = Declarations {
            name: name.into(),
            kind: Kind::resolve::<K>(None),
            primary_is_metadata: K::metadata_api(),
            uses: Vec::new(),
            watches: Vec::new(),
            mappers: Vec::new(),
            streams: Mutex::default(),
            filters: Vec::new(),
            manager: None,
            settings,
        };
        Self { declared, logic: Logic::new(state, Arc::new(move |primary, cx| reconcile(primary, cx).boxed())) }
    }

    /// Holds each primary with a finalizer, such as `example.com/cleanup`, and calls `cleanup` when it is deleted.
    ///
    /// The finalizer is added before the first run. `cleanup` may be called more than once, and for an object that
    /// was never reconciled. A primary that leaves the cache's selectors is not deleted, so it keeps the finalizer
    /// and is not cleaned up until it matches again; a Warning Event says so.
    pub fn finalizer<Fut>(
        mut self,
        name: impl Into<String>,
        cleanup: impl Fn(Arc<K>, Context<K, S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Cleanup, Failure>> + Send + 'static,
    {
        if self.declared.settings.finalizer.replace(name.into()).is_some() {
            self.declared.uses.push(Err(Error::misuse("it has two finalizers; do both cleanups in one")));
        }
        self.logic.cleanup = Some(Arc::new(move |primary, cx| cleanup(primary, cx).boxed()));
        self
    }

    /// Calls `report` when a run or a cleanup fails, times out or panics, to put that in the status.
    ///
    /// It is part of the failed run, so its writes wake nothing and the backoff holds. It is not called for a conflict,
    /// which is repeated quietly, or for a primary that does not decode.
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

    /// The primary's kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.declared.kind = Kind::resolve::<K>(Some(kind));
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

    /// Lets runs write `T`, the primary's own spec and metadata included. Short for [`Access::write`].
    pub fn writes<T: Object<DynamicType = ()>>(self) -> Self {
        self.uses(Access::<T>::write())
    }

    /// Declares any use of a kind.
    pub fn uses<T: Object>(mut self, access: Access<T>) -> Self {
        self.declared.uses.push(access.declare());
        self
    }

    /// How this controller caches `T`, which may be the primary. It overrides
    /// [`Operator::cache`](crate::Operator::cache), and lets runs read `T`.
    pub fn cache<T: Object>(mut self, watch: Watch<T>) -> Self {
        self.declared.watches.push(watch.declare());
        self
    }

    /// Adds an explicit reason to run.
    pub fn watches(mut self, trigger: impl Into<Trigger>) -> Self {
        match trigger.into().0 {
            Origin::Kind(used, mapper) => self.declared.mappers.push((used, mapper)),
            Origin::Stream(keys) => self.declared.streams.get_mut().push(keys),
        }
        self
    }

    /// Lets an update of `T` wake a primary only if `changed(before, after)`, whether `T` is primary, owned or read.
    ///
    /// Creation, deletion and the start of deletion always wake. Of several filters on one kind, any one is enough.
    /// With a dynamic type, it filters every kind. See [`generation_changed`](crate::generation_changed).
    pub fn wake_when<T: Object>(mut self, changed: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Self {
        self.declared.filters.push(Filter::new(changed));
        self
    }

    /// The field manager, in place of `<operator>/<controller>`. Use it to keep the old name after a rename, or to
    /// take over from another program.
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.declared.manager = Some(name.into());
        self
    }

    /// How many primaries may run at once. The default is 16.
    pub fn workers(mut self, count: usize) -> Self {
        self.declared.settings.workers = count;
        self
    }

    /// The delay after an object's first failed run, which doubles up to `most`. The default is 5 ms to 5 minutes.
    pub fn backoff(mut self, first: Duration, most: Duration) -> Self {
        self.declared.settings.backoff = Backoff { first, most };
        self
    }

    /// Cancels and fails a run that takes longer than this. The default is 10 minutes.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.declared.settings.timeout = limit.min(FOREVER);
        self
    }

    /// How long a settled object rests before it runs anyway, give or take a twentieth. The default is 10 hours.
    pub fn period(mut self, period: Duration) -> Self {
        self.declared.settings.period = period.min(FOREVER);
        self
    }

    /// Brings the declared caches up to date and makes one run, for tests.
    ///
    /// The client stands in for the operator: its caches are shared, and its field manager is the operator's name.
    /// The call fails if the run cannot be made. How the run itself ended is in the [`Run`].
    pub fn run_once(&self, client: &Client, key: impl Into<Key>) -> Call<Run> {
        let defaults =
            Defaults { watches: client.0.caches.iter().map(|bound| bound.watch.clone()).collect(), namespaces: None };
        let (blueprint, client, key) = (
            self.declared.resolve(Arc::new(self.logic.clone()), &client.0.manager, &defaults),
            client.clone(),
            key.into(),
        );
        Call::new(async move { Runner::new(blueprint?, &client.0.connection, None).run_once(key).await })
    }

    pub(crate) fn erase(self) -> AnyController {
        AnyController { declared: self.declared, reconciler: Arc::new(self.logic) }
    }
}

impl<K, S> fmt::Debug for Controller<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("name", &self.declared.name).finish_non_exhaustive()
    }
}

/// A [`Controller`] without its types.
pub(crate) struct AnyController {
    declared: Declarations,
    reconciler: Arc<dyn Reconciler>,
}

impl AnyController {
    pub fn resolve(self, operator: &str, defaults: &Defaults) -> Result<Blueprint> {
        let blueprint = self.declared.resolve(self.reconciler, operator, defaults)?;
        Ok(Blueprint { streams: self.declared.streams, ..blueprint })
    }
}

/// A controller whose declarations have been checked.
pub(crate) struct Blueprint {
    pub name: Arc<str>,
    pub manager: String,
    pub plan: Plan,
    pub(super) kind: Kind,
    pub(super) owned: Vec<Kind>,
    pub(super) mappers: Vec<(Kind, Arc<Mapper>)>,
    pub(super) streams: Mutex<Vec<BoxStream<'static, Key>>>,
    pub(super) filters: Vec<Filter>,
    pub(super) settings: Settings,
    pub(super) reconciler: Arc<dyn Reconciler>,
}

impl Declarations {
    fn resolve(&self, reconciler: Arc<dyn Reconciler>, operator: &str, defaults: &Defaults) -> Result<Blueprint> {
        let resolve = || {
            self.check_settings()?;
            let manager = self.manager.clone().unwrap_or_else(|| format!("{operator}/{}", self.name));
            check_manager(&manager)?;
            let kind = self.kind.clone()?;
            let primary =
                Use { kind: kind.clone(), mode: Mode::Read, namespaces: None, metadata_only: self.primary_is_metadata };
            let mapped: Vec<Use> = self.mappers.iter().map(|(used, _)| used.clone()).collect::<Result<_>>()?;
            let uses: Vec<Use> = self
                .uses
                .iter()
                .cloned()
                .chain(mapped.iter().cloned().chain([primary]).map(Ok))
                .collect::<Result<_>>()?;
            let mut plan = Plan::new(&uses, &self.watches.iter().cloned().collect::<Result<Vec<_>>>()?, defaults)?;
            let owned: Vec<Kind> =
                uses.iter().filter(|used| used.mode == Mode::Own).map(|used| used.kind.clone()).collect();
            self.check_kinds(&plan, &kind, &owned, &mapped)?;
            self.add_primary_needs(&mut plan, &kind, !owned.is_empty());
            Ok(Blueprint {
                name: self.name.as_str().into(),
                manager,
                plan,
                kind,
                owned,
                mappers: mapped
                    .into_iter()
                    .zip(&self.mappers)
                    .map(|(used, (_, mapper))| (used.kind, mapper.clone()))
                    .collect(),
                streams: Mutex::default(),
                filters: self.filters.clone(),
                settings: self.settings.clone(),
                reconciler,
            })
        };
        resolve().map_err(|error: Error| error.during(format_args!("in the controller {:?}", self.name)))
    }

    fn check_settings(&self) -> Result<()> {
        let Settings { finalizer, workers, backoff, timeout, period } = &self.settings;
        let fault = if self.name.is_empty() {
            "its name is empty; name it after its primary"
        } else if finalizer.as_ref().is_some_and(|name| !name.contains('/') || !is_qualified_name(name)) {
            "its finalizer must be a domain and a name, such as example.com/cleanup"
        } else if *workers == 0 {
            "`.workers(0)` would never run anything; give it at least one"
        } else if backoff.first.is_zero() || backoff.first > backoff.most {
            "`.backoff(first, most)` needs 0 < first <= most"
        } else if timeout.is_zero() || period.is_zero() {
            "`.timeout(..)` and `.period(..)` must be longer than zero"
        } else {
            return Ok(());
        };
        Err(Error::misuse(fault))
    }

    fn check_kinds(&self, plan: &Plan, primary: &Kind, owned: &[Kind], mapped: &[Use]) -> Result<()> {
        if let Some(child) = owned.iter().find(|child| primary.is_namespaced() && !child.is_namespaced()) {
            let remedy = "declare `reads` and `writes`, use `apply`, and delete it in a finalizer";
            return Err(Error::misuse(format!("a namespaced {primary} cannot own a cluster-scoped {child}; {remedy}")));
        }
        if let Some(kind) =
            self.filters.iter().filter_map(|filter| filter.kind.as_ref()).find(|kind| plan.watch(kind).is_none())
        {
            return Err(Error::misuse(format!(
                "`wake_when` filters {kind}, which it does not read; add `.reads::<{kind}>()`"
            )));
        }
        let metadata_only = plan.watches.iter().filter(|watch| watch.spec.metadata_only).map(|watch| &watch.spec.kind);
        for kind in metadata_only {
            if self.filters.iter().any(|filter| filter.needs_body && filter.applies_to(kind))
                || mapped.iter().any(|used| !used.metadata_only && used.kind.same_endpoint(kind))
            {
                let remedy = format!("give its triggers and `wake_when` the type `PartialObjectMeta<{kind}>`");
                return Err(Error::misuse(format!("{kind} is cached by metadata alone; {remedy}")));
            }
        }
        Ok(())
    }

    fn add_primary_needs(&self, plan: &mut Plan, kind: &Kind, owns: bool) {
        let namespaces = plan.watch(kind).and_then(|watch| watch.spec.namespaces.clone());
        let rule = |subresource, verb| Rule::new(kind, subresource, &[verb], namespaces.as_ref());
        plan.grants.push((kind.clone(), Need::Status));
        plan.rules.push(rule(Some("status"), "patch"));
        plan.rules.extend(self.settings.finalizer.as_ref().map(|_| rule(None, "patch")));
        // Setting `blockOwnerDeletion` needs this where OwnerReferencesPermissionEnforcement is on.
        plan.rules.extend(owns.then(|| rule(Some("finalizers"), "update")));
        // The events of a cluster-scoped object go to the default namespace.
        let namespaces =
            if kind.is_namespaced() { namespaces.clone() } else { Some(BTreeSet::from(["default".into()])) };
        plan.rules.push(Rule::new(
            &Kind::namespaced("v1", "Event", "events"),
            None,
            &["create", "patch"],
            namespaces.as_ref(),
        ));
    }
}
