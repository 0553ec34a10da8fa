//! One run: reading the primary, its finalizer, the user's code, and how it all ended.

use super::{
    context::Context,
    declare::Blueprint,
    events::{Event, Recorder},
    outcome::{Action, Cleanup, Failure},
};
use crate::{
    cache::Cache,
    client::{
        Client,
        connection::{Connection, Fence, View},
        journal::{Interest, Journal, Need, Report},
        patch::Patch,
    },
    model::{Error, ErrorKind, Key, Kind, Object, Result, panic::contain_async},
};
use futures_util::{FutureExt, future::BoxFuture};
use serde_json::json;
use std::sync::Arc;
use tokio::time::timeout;

/// How often the removal of a finalizer meets a conflict before the whole cleanup is repeated.
const CONFLICTS: usize = 5;

type Handler<K, S, T> = Arc<dyn Fn(Arc<K>, Context<K, S>) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync>;
type Reporter<K, S> =
    Arc<dyn Fn(Arc<K>, Context<K, S>, Arc<Failure>) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;
type Forget<S> = Arc<dyn Fn(&Key, &S) + Send + Sync>;

/// The user's code.
pub(super) struct Logic<K, S> {
    state: Arc<S>,
    reconcile: Handler<K, S, Action>,
    pub cleanup: Option<Handler<K, S, Cleanup>>,
    pub on_failure: Option<Reporter<K, S>>,
    pub on_gone: Option<Forget<S>>,
}

impl<K, S> Logic<K, S> {
    pub fn new(state: S, reconcile: Handler<K, S, Action>) -> Self {
        Self { state: Arc::new(state), reconcile, cleanup: None, on_failure: None, on_gone: None }
    }
}

impl<K, S> Clone for Logic<K, S> {
    fn clone(&self) -> Self {
        let Self { state, reconcile, cleanup, on_failure, on_gone } = self;
        Self {
            state: state.clone(),
            reconcile: reconcile.clone(),
            cleanup: cleanup.clone(),
            on_failure: on_failure.clone(),
            on_gone: on_gone.clone(),
        }
    }
}

/// [`Logic`] without its types.
pub(super) trait Reconciler: Send + Sync {
    fn run<'a>(&'a self, runner: &'a Runner, journal: Arc<Journal>) -> BoxFuture<'a, Result<Action, Failed>>;
    fn gone(&self, key: &Key);
}

/// A run's failure, and what sort it is.
pub(super) struct Failed {
    pub failure: Arc<Failure>,
    pub sort: Sort,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    Error,
    Panic,
    Timeout,
    /// The world moved under the run. That is nobody's fault, and is not reported.
    Overtaken,
}

/// One run, from [`Controller::run_once`](crate::Controller::run_once).
#[derive(Debug)]
pub struct Run {
    result: Result<Action, Arc<Failure>>,
    sent: Vec<String>,
}

impl Run {
    /// What the reconciler returned. A cleanup that finished is [`Action::done`].
    pub fn result(&self) -> Result<&Action, &Failure> {
        self.result.as_ref().map_err(|failure| &**failure)
    }

    /// How many writes it sent, whether or not they succeeded. Skipped applies, dry runs and Events are not counted.
    /// `Debug` names each one.
    pub fn writes(&self) -> usize {
        self.sent.len()
    }
}

/// A controller with its caches.
pub(crate) struct Runner {
    pub(super) blueprint: Blueprint,
    pub client: Client,
    pub(super) recorder: Arc<Recorder>,
    grants: Arc<[(Kind, Need)]>,
}

impl Runner {
    pub fn new(blueprint: Blueprint, connection: &Arc<Connection>, fence: Option<Arc<Fence>>) -> Self {
        let view = View { fence, ..View::new(connection, blueprint.manager.clone(), blueprint.plan.watches.clone()) };
        let recorder = Recorder::new(connection.transport.clone(), blueprint.kind.clone(), blueprint.manager.clone());
        Self { client: Client(Arc::new(view)), recorder, grants: blueprint.plan.grants.clone().into(), blueprint }
    }

    pub fn name(&self) -> &str {
        &self.blueprint.name
    }

    pub(super) fn primaries(&self) -> Option<&Arc<Cache>> {
        self.client.0.bound(&self.blueprint.kind).map(|bound| &bound.cache)
    }

    /// Makes one run, and waits for its writes. `ask` hears of each question before it is answered.
    pub(super) async fn run(
        &self,
        key: Key,
        traced: bool,
        ask: impl Fn(Interest) + Send + Sync + 'static,
    ) -> (Result<Action, Failed>, Report) {
        let Blueprint { name, kind, reconciler, .. } = &self.blueprint;
        let journal = Arc::new(Journal::new(name.clone(), (kind.clone(), key), self.grants.clone(), traced, ask));
        (reconciler.run(self, journal.clone()).await, journal.end().await)
    }

    pub(super) async fn run_once(self, key: Key) -> Result<Run> {
        let (kind, view) = (&self.blueprint.kind, &self.client.0);
        let key = kind.locate(key, None)?;
        view.resync().await?;
        if self.primaries().and_then(|cache| cache.shown(&key)).is_none() {
            let message = format!(
                "there is no {kind} {key} in the controller's cache; create it first, within the cache's scope"
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let (result, report) = self.run(key, false, drop).await;
        self.recorder.flush().await;
        Ok(Run { result: result.map_err(|failed| failed.failure), sent: report.sent })
    }

    /// Calls the user's code within the timeout, and contains its panic.
    async fn guard<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failed> {
        let limit = self.blueprint.settings.timeout;
        let (failure, sort) = match contain_async(timeout(limit, work)).await {
            Ok(Ok(Ok(value))) => return Ok(value),
            Ok(Ok(Err(failure))) => (failure, Sort::Error),
            Ok(Err(_)) => (
                format!("the run was cancelled after {limit:?}; make it shorter, or raise `.timeout(..)`").into(),
                Sort::Timeout,
            ),
            Err(panic) => (format!("the run panicked: {panic}").into(), Sort::Panic),
        };
        Err(Failed { failure: Arc::new(failure), sort })
    }

    fn was_overtaken(&self, journal: &Journal, failure: &Failure) -> bool {
        let mut conflict = None;
        journal.report(|report| conflict = report.conflict.take());
        // By its text, which survives every error wrapper, where its type does not.
        let conflicted = conflict.is_some_and(|conflict| failure.to_string().contains(&conflict.to_string()));
        conflicted || self.primaries().and_then(|cache| cache.shown(&journal.key)).is_none()
    }
}

impl<K: Object, S: Send + Sync + 'static> Reconciler for Logic<K, S> {
    fn run<'a>(&'a self, runner: &'a Runner, journal: Arc<Journal>) -> BoxFuture<'a, Result<Action, Failed>> {
        let cx = Context::new(runner.client.clone(), journal, runner.recorder.clone(), self.state.clone());
        let run = async move {
            let mut primary = None;
            let failed = match runner.guard(self.attempt(runner, &cx, &mut primary)).await {
                Err(failed) if failed.sort == Sort::Error && runner.was_overtaken(cx.journal(), &failed.failure) => {
                    return Err(Failed { sort: Sort::Overtaken, ..failed });
                }
                Err(failed) => failed,
                done => return done,
            };
            tracing::error!("the run failed: {}", failed.failure);
            cx.event(Event::warning("ReconcileFailed", failed.failure.to_string()));
            if let (Some(report), Some(primary)) = (&self.on_failure, primary)
                && let Err(also) =
                    runner.guard(async { report(primary, cx.clone(), failed.failure.clone()).await }).await
            {
                tracing::error!("`on_failure` failed too: {}", also.failure);
                // Even a terminal failure must come again, or it would never be reported.
                return Err(if failed.failure.is_terminal() { also } else { failed });
            }
            Err(failed)
        };
        run.boxed()
    }

    fn gone(&self, key: &Key) {
        if let Some(forget) = &self.on_gone {
            forget(key, &self.state);
        }
    }
}

impl<K: Object, S: Send + Sync + 'static> Logic<K, S> {
    async fn attempt(&self, runner: &Runner, cx: &Context<K, S>, seen: &mut Option<Arc<K>>) -> Result<Action, Failure> {
        let Blueprint { kind, settings, .. } = &runner.blueprint;
        let primary = match cx.get::<K>(cx.key()).kind(kind).await {
            Ok(Some(primary)) => seen.insert(primary),
            Ok(None) => return Ok(Action::done()),
            Err(error) if error.is(ErrorKind::Undecodable) => return Err(Failure::terminal(error)),
            Err(error) => return Err(error.into()),
        };
        let meta = primary.meta();
        let finalizer = settings.finalizer.as_ref().zip(self.cleanup.as_ref());
        let held = finalizer.is_some_and(|(name, _)| meta.finalizers.iter().flatten().any(|other| other == name));
        match (finalizer, meta.deletion_timestamp.is_some()) {
            (Some((name, cleanup)), true) if held => {
                return match cleanup(primary.clone(), cx.clone()).await?.pending {
                    Some(next) => Ok(next),
                    None => Ok(release(cx, kind, name).await.map(|()| Action::done())?),
                };
            }
            (_, true) => return Ok(Action::done()),
            (Some((name, _)), false) if !held => *primary = set_finalizer(cx, kind, primary, name, true).await?,
            _ => {}
        }
        (self.reconcile)(primary.clone(), cx.clone()).await
    }
}

/// On condition of the version that the list was read at, so nobody else's entry is lost or brought back.
async fn set_finalizer<K: Object, S>(
    cx: &Context<K, S>,
    kind: &Kind,
    primary: &K,
    name: &str,
    held: bool,
) -> Result<Arc<K>> {
    let meta = primary.meta();
    let others = meta.finalizers.iter().flatten().map(String::as_str).filter(|other| *other != name);
    let finalizers: Vec<&str> = others.chain(held.then_some(name)).collect();
    let patch =
        json!({"metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version, "finalizers": finalizers}});
    cx.patch(cx.key(), Patch::merge(patch)).kind(kind).internal().await
}

async fn release<K: Object, S>(cx: &Context<K, S>, kind: &Kind, name: &str) -> Result<()> {
    let (uid, mut conflicts) = (cx.journal().primary_uid(), 0);
    loop {
        let primary = cx.get::<K>(cx.key()).kind(kind).await?;
        let Some(primary) = primary.filter(|primary| primary.meta().uid.as_ref() == Some(&uid)) else { return Ok(()) };
        match set_finalizer(cx, kind, &primary, name, false).await {
            Err(error) if error.is(ErrorKind::Conflict) && conflicts < CONFLICTS => conflicts += 1,
            Err(error) if !error.is(ErrorKind::NotFound) => return Err(error),
            _ => return Ok(()),
        }
    }
}
