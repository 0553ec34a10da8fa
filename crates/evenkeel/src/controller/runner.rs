//! One run: reading the primary, its finalizer, the user's code, and how it all ended.
//!
//! What few runs do is boxed, or each would pay for copying a future that has room for all of it.

use super::{
    background::Background,
    checked::CheckedController,
    context::AnyContext,
    labelled::{self, Strays},
    logic::Prepared,
    outcome::{Action, Failure},
    recorder::Recorder,
    tenancy::Tenancy,
};
use crate::{
    client::{
        Client,
        demand::Demand,
        leftovers::delete_children_in_given_clusters,
        permission::Grants,
        run::{Mandate, RunState},
        scope::Scope,
        target::Target,
    },
    cluster::{Cache, remote::Links},
    env::{self, Happening, Phase},
    model::{
        CacheId, CacheSpec, Destination, ErrorKind, Freshness, Key, Result, Shape,
        panic::{contain, contain_async},
        shard::bucket_of,
    },
};
use evenkeel_core::{
    demand::HeldPrimaries,
    journal::{Interest, Look, Report},
    object::Record,
    plan::{Draft, Outcome},
    recorder::{About, Event},
    scheduler::{Circumstances, Ending},
    write::{Cleanups, Duty, Host, children_finalizer},
};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio_util::sync::{CancellationToken, DropGuard};

const PLAN_TRIES: usize = 3;

/// A controller with its caches.
pub(crate) struct Runner {
    pub controller: Arc<CheckedController>,
    pub client: Client,
    /// Shared with the operator's other controllers that use the same finalizer on the same resource.
    pub cleanups: Arc<Mutex<Cleanups>>,
    /// It has joined the running operator, whose readiness does not depend on it.
    pub is_added: bool,
    /// Only if it is sharded, and the operator shards.
    pub tenancy: Option<Arc<Tenancy>>,
    /// By bucket, `client` behind that one's fence.
    bucket_clients: Vec<Client>,
    pub(super) recorder: Arc<Recorder>,
    pub(super) background: Arc<Background>,
    pub(super) strays: Strays,
    mandate: Arc<Mandate>,
}

pub(super) struct Finished {
    pub result: Result<Action, Failed>,
    pub report: Report,
}

pub(super) struct Failed {
    pub failure: Arc<Failure>,
    /// The failure's `Display` is the user's code too, so it is called once, and guarded.
    pub message: String,
    ending: Ending,
}

impl Finished {
    pub fn ending(&self) -> Ending {
        match &self.result {
            Ok(action) => action.delay.map_or(Ending::Done, Ending::Requeued),
            Err(failed) => failed.ending,
        }
    }
}

impl Failed {
    fn new(failure: Failure) -> Self {
        let retry_after = failure.retry_after;
        let ending = if failure.is_terminal() { Ending::Terminal } else { Ending::Failed { retry_after } };
        match contain(|| failure.to_string()) {
            Ok(message) => Self { failure: Arc::new(failure), message, ending },
            Err(panic) => Self::panicked(&panic),
        }
    }

    fn panicked(panic: &str) -> Self {
        Self { ending: Ending::Panicked, ..Self::new(format!("the run panicked: {panic}").into()) }
    }
}

impl Runner {
    /// `client` has its caches. `links` are those whose Secrets are in its cluster.
    pub fn new(controller: Arc<CheckedController>, client: Client, links: Arc<Links>) -> Self {
        let CheckedController { name, needs, kind, owned, settings, .. } = &*controller;
        let recorder = Arc::new(Recorder::new(Scope::of(client.0.bare.clone()), name));
        let stopped = CancellationToken::new();
        let background = Arc::new(Background::new(settings.backoff, stopped.clone()));
        let strays = Strays::new(client.clone(), &controller);
        let mandate = Arc::new(Mandate {
            controller: name.clone(),
            kind: kind.clone(),
            grants: Grants::new(needs.grants.clone(), needs.any_kind.is_some()),
            owned: owned.clone(),
            owns_elsewhere: needs.owns_elsewhere,
            demand: Demand::new(links),
            stopped,
        });
        let (cleanups, tenancy, bucket_clients) = Default::default();
        Self {
            controller,
            client,
            cleanups,
            is_added: false,
            tenancy,
            bucket_clients,
            recorder,
            background,
            strays,
            mandate,
        }
    }

    pub fn added(self) -> Self {
        Self { is_added: true, ..self }
    }

    pub fn sharded(self, tenancy: Option<Arc<Tenancy>>) -> Self {
        let fences = tenancy.iter().flat_map(|tenancy| &tenancy.fences.buckets);
        let bucket_clients = fences.map(|fence| Client(self.client.0.behind(fence.clone()))).collect();
        Self { tenancy, bucket_clients, ..self }
    }

    fn client_for(&self, key: &Key) -> &Client {
        if self.bucket_clients.is_empty() { &self.client } else { &self.bucket_clients[bucket_of(key)] }
    }

    pub fn demand(&self) -> &Demand {
        &self.mandate.demand
    }

    /// The cluster and identity of a cache, unless they are the controller's own.
    pub fn place_of(&self, cache: CacheId) -> Option<Destination> {
        let place = self.demand().watch_of_cache(cache)?.client.connection.destination();
        (place != self.client.connection().destination()).then_some(place)
    }

    pub fn name(&self) -> &str {
        &self.controller.name
    }

    /// Dropping the result ends the background work, and the writes of runs that were cancelled.
    pub fn until_stopped(&self) -> DropGuard {
        self.mandate.stopped.clone().drop_guard()
    }

    pub fn primaries(&self) -> Option<Arc<Cache>> {
        self.client.0.present().cache_of(&self.controller.kind).map(|used| used.cache.clone())
    }

    /// Those that it may have put on a primary.
    pub(super) fn finalizers(&self) -> impl Iterator<Item = String> {
        let CheckedController { settings, needs, manager, .. } = &*self.controller;
        settings.finalizer.clone().into_iter().chain(needs.records_children().then(|| children_finalizer(manager)))
    }

    pub fn held_primaries(&self, namespace: &str) -> HeldPrimaries {
        let (finalizers, mut records) = (Vec::from_iter(self.finalizers()), Vec::new());
        if let Some(primaries) =
            self.primaries().filter(|_| !finalizers.is_empty() && self.controller.kind.is_namespaced())
        {
            let feeds = primaries.feeds(Some(namespace));
            feeds.for_each(|feed| feed.read(|mirror| records.extend(mirror.store.records(Some(namespace)).cloned())));
        }
        let held =
            records.iter().filter(|it| finalizers.iter().any(|name| it.has_finalizer(&self.controller.kind, name)));
        let states = held.map(|it| if it.terminating { HeldPrimaries::Terminating } else { HeldPrimaries::Living });
        states.max().unwrap_or(HeldPrimaries::None)
    }

    /// While its namespaces change, no other controller's cleanup may take any for beyond its reach.
    pub fn follow_namespaces(&self, is_changing: bool) {
        let spec = self.primaries().map(|it| if is_changing { it.spec.in_any_namespace() } else { it.spec.clone() });
        spec.inspect(|spec| self.cleanups.lock().follow(self.name(), spec));
    }

    pub(super) fn primary(&self, key: &Key) -> Option<Arc<Record>> {
        self.primaries()?.shown(key)
    }

    pub(super) fn record_event(&self, primary: &Record, event: &Event) {
        self.recorder.record(About::of(&self.controller.kind, primary), event);
    }

    pub(super) fn emit(&self, key: &Key, phase: Phase<'_>) {
        self.client.connection().telemetry().emit(Happening::Primary { controller: self.name(), key, phase });
    }

    /// Makes one run, and waits for its writes. `ask` hears of each question before it is answered.
    pub(super) fn run(
        &self,
        key: &Key,
        ask: impl Fn(Interest) + Send + Sync + 'static,
    ) -> impl Future<Output = Finished> {
        self.run_through(self.client_for(key).clone(), key, ask)
    }

    /// Makes one run that stores nothing. It is repeated if somebody else's write overtakes it.
    pub async fn plan(&self, key: &Key) -> Outcome {
        let mut tries = 0;
        loop {
            let draft = Arc::<Draft>::default();
            let failed = self.run_through(Client(self.client.0.drafting(&draft)), key, drop).await.result.err();
            tries += 1;
            if tries == PLAN_TRIES || failed.as_ref().is_none_or(|failed| failed.ending != Ending::Overtaken) {
                return draft.close(failed.as_ref().map(|failed| failed.message.as_str()));
            }
        }
    }

    async fn run_through(&self, client: Client, key: &Key, ask: impl Fn(Interest) + Send + Sync + 'static) -> Finished {
        let run = Arc::new(RunState::new(self.mandate.clone(), client.0.present(), key, ask));
        let cx = AnyContext { client, run, recorder: self.recorder.clone(), background: self.background.clone() };
        // The user's values are dropped in here too, which may panic.
        let result = contain_async(self.call_user(&cx)).await.unwrap_or_else(|panic| Err(Failed::panicked(&panic)));
        cx.run.end().await;
        let is_retried = result.as_ref().is_err_and(|failed| failed.ending.is_retried());
        let result = match self.tidy_up(&cx, result.is_ok()).await {
            Err(error) if !is_retried => Err(self.report(&cx, Failed::new(error.into()))),
            _ => result,
        };
        Finished { result, report: cx.run.journal.close() }
    }

    async fn call_user(&self, cx: &AnyContext) -> Result<Action, Failed> {
        let mut prepared = None;
        let failed = match self.guard(self.attempt(cx, &mut prepared)).await {
            Ok(action) => return Ok(action),
            Err(failed) => self.report(cx, failed),
        };
        let Some(prepared) = prepared.filter(|_| failed.ending != Ending::Overtaken) else { return Err(failed) };
        let on_failure = async {
            cx.run.home.check_fence()?;
            match prepared.on_failure(failed.failure.clone()) {
                Some(reporting) => reporting.await,
                None => Ok(()),
            }
        };
        let Err(also) = Box::pin(self.guard(on_failure)).await else { return Err(failed) };
        self.emit(cx.run.key(), Phase::Failed { code: "`on_failure`", message: &also.message });
        // Even a terminal failure must come again, or it would never be reported.
        Err(if failed.ending.is_retried() { failed } else { also })
    }

    /// Calls the user's code within the timeout, and contains its panic.
    async fn guard<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failed> {
        let limit = self.controller.settings.timeout;
        match contain_async(env::timeout(limit, work)).await {
            Ok(Ok(result)) => result.map_err(Failed::new),
            Ok(Err(_)) => {
                let message =
                    format!("the run was cancelled after {limit:?}; make it shorter, or raise `.timeout(..)`");
                Err(Failed { ending: Ending::TimedOut, ..Failed::new(message.into()) })
            }
            Err(panic) => Err(Failed::panicked(&panic)),
        }
    }

    /// Logs a failure and records its Event, unless the run was only overtaken.
    fn report(&self, cx: &AnyContext, failed: Failed) -> Failed {
        let last_conflict = cx.run.journal.report(|report| report.conflict.take());
        let ending = failed.ending.given(&Circumstances {
            error: failed.failure.error().downcast_ref(),
            message: &failed.message,
            last_conflict: last_conflict.as_ref(),
            primary_is_gone: self.primary(cx.run.key()).is_none(),
            fence_is_closed: cx.run.home.check_fence().is_err(),
        });
        // A plan tells of it, without the values of Secrets.
        if ending.is_failure() && cx.run.home.draft.is_none() {
            self.emit(cx.run.key(), Phase::Failed { code: "the run", message: &failed.message });
            cx.event(&Event::warning("ReconcileFailed", &failed.message));
        }
        Failed { ending, ..failed }
    }

    fn target(&self, cx: &AnyContext) -> Target {
        Target::of_primary(&cx.run)
    }

    async fn attempt<'a>(
        &'a self,
        cx: &AnyContext,
        slot: &mut Option<Box<dyn Prepared + 'a>>,
    ) -> Result<Action, Failure> {
        let CheckedController { kind, logic, settings, .. } = &*self.controller;
        let target = self.target(cx);
        let Target { scope, key, .. } = &target;
        target.subscribe(key);
        let shape = Shape::of_object(!logic.wants_body());
        let primary = scope.read(kind, key, &Freshness::Cached, shape).await?;
        scope.show(kind, key, primary.as_ref(), Look::At(shape), true);
        let Some(primary) = primary else { return Ok(Action::done()) };
        let prepared = slot.insert(logic.prepare(&primary, cx).map_err(Failure::terminal)?);
        if prepared.is_paused() {
            self.emit(key, Phase::Paused);
            if primary.terminating {
                cx.event(&Event::warning("Paused", "it is paused, so its deletion may wait; resume it to let it go"));
            }
            return Ok(Action::done());
        }

        match Duty::of(&primary, settings.finalizer.as_deref(), |name| prepared.has_finalizer(name)) {
            Duty::CleanUp(name) => return Box::pin(self.clean_up(&target, &**prepared, name, &primary)).await,
            Duty::Nothing => {
                Box::pin(labelled::release_primary(&target, &primary)).await?;
                return Ok(Action::done());
            }
            Duty::Hold(name) => *prepared = logic.prepare(&Box::pin(target.writer().hold(name, primary)).await?, cx)?,
            Duty::Reconcile => {}
        }
        cx.run.home.check_fence()?;
        prepared.reconcile().await
    }

    async fn clean_up(
        &self,
        target: &Target,
        prepared: &dyn Prepared,
        name: &str,
        primary: &Record,
    ) -> Result<Action, Failure> {
        target.scope.client.check_fence()?;
        self.cleanups.lock().forget(self.name(), primary.uid());
        if let Some(cleanup) = prepared.cleanup()
            && let Some(next) = cleanup.await?.pending
        {
            return Ok(next);
        }
        // While the finalizer still brings the cleanup back, after a restart too.
        if let Some(run) = &target.scope.run {
            let newest = run.journal.last_met(&run.journal.primary);
            delete_children_in_given_clusters(run, newest.as_deref().unwrap_or(primary)).await?;
        }
        let may_show = |spec: &CacheSpec| {
            let cache = self.client.connection().cache(spec);
            let feed = cache.as_ref().and_then(|cache| cache.feed(&primary.key));
            feed.is_some_and(|feed| feed.read(|it| !it.health.has_listed || it.store.get(&primary.key).is_some()))
        };
        let is_last = self.cleanups.lock().finish(self.name(), primary, may_show);
        if is_last {
            target.writer().release(name, primary.uid()).await?;
            // Last, so that no cleanup can come after it and make another child.
            if let Some(held) = self.primary(&primary.key).filter(|held| held.uid() == primary.uid()) {
                labelled::release_primary(target, &held).await?;
            }
        }
        Ok(Action::done())
    }

    /// What is due after the user's last write, which wakes nothing and so would otherwise wait for the next change.
    async fn tidy_up(&self, cx: &AnyContext, succeeded: bool) -> Result<()> {
        let journal = &cx.run.journal;
        let (kind, finalizer) = (&self.controller.kind, self.controller.settings.finalizer.as_deref());
        if let Some(primary) = journal.primary_as_written()
            && let Duty::Hold(name) = Duty::of(&primary, finalizer, |name| primary.has_finalizer(kind, name))
        {
            Box::pin(async { self.target(cx).writer().hold(name, primary).await }).await?;
        }
        for manager in journal.unfinished_statuses().into_iter().filter(|_| succeeded) {
            let mut target = self.target(cx);
            (target.options.manager, target.options.status, target.options.force) = (manager, true, true);
            match Box::pin(target.writer().finish_status()).await {
                Err(error) if !error.is(ErrorKind::NotFound) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
