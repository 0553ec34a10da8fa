//! Calls whose caches no declaration has started: under `any_kind`, and in a venue.
//!
//! Such a call is given a scope whose client has the one cache that it needs, and then goes the way of any other.

use super::{demand::Watched, permission::Permission, run::RunState, scope::Scope, state::ClientState};
use crate::{
    cluster::{discovery::discover, feed::Feed, watch::CheckedWatch},
    env,
    model::{CacheSpec, Call, ClusterName, Error, ErrorKind, Kind, Result},
};
use evenkeel_core::{demand::Standing, journal::Interest, reflector::Mirror};
use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

/// A run keeps its worker while a request to another cluster takes no longer than this.
const PATIENCE: Duration = Duration::from_millis(100);
/// After this much more, the cluster is probed.
const SUSPICION: Duration = Duration::from_secs(1);
/// No change of state tells that a slow first list has ended.
const AFTER_A_SLOW_LIST: Duration = Duration::from_secs(10);

/// What a call needs a cache for.
pub(super) struct Need {
    pub kind: Kind,
    /// `None` is every one that is watched.
    pub namespace: Option<String>,
    pub permission: Permission,
}

/// The builder of a call that may start a watch.
pub(super) trait Watching: Send + Sized + 'static {
    fn scope(&mut self) -> &mut Scope;

    /// `None` if it does without a cache.
    fn need(&self) -> Result<Option<Need>>;

    /// Makes the call, once its cache is there.
    #[inline]
    fn when_ready<T: Send + 'static>(mut self, call: impl FnOnce(Self) -> Call<T> + Send + 'static) -> Call<T> {
        if self.scope().is_declared() {
            return call(self);
        }
        let need = self.need();
        Call::new(async move {
            let scope = self.scope().clone();
            let is_write = matches!(&need, Ok(Some(need)) if need.permission == Permission::Own);
            let kind = need.as_ref().ok().and_then(|need| Some(need.as_ref()?.kind.clone()));
            let made = async {
                if let Some(need) = need? {
                    *self.scope() = scope.with_cache(&need).await.map_err(|error| scope.placed(error))?;
                }
                // A write is patient by itself.
                if is_write { call(self).await } else { scope.patiently(call(self)).await }
            };
            let result = made.await;
            if let (Some(run), Err(error)) = (&scope.run, &result) {
                if let Some(kind) = kind.filter(|_| error.is(ErrorKind::UnknownKind)) {
                    scope.wake_when_it_comes(run, kind.api_version(), kind.name());
                }
                // Any child there might have followed from what it would have read.
                if !is_write {
                    run.visits.lock().intentions.doubt_cluster(scope.cluster_name());
                }
            }
            result
        })
    }
}

impl Scope {
    /// Whether all its caches come from declarations.
    #[inline]
    fn is_declared(&self) -> bool {
        self.run.as_ref().is_none_or(|run| self.venue.is_none() && run.home.any_kind.is_none())
    }

    pub(super) fn cluster_name(&self) -> Option<&ClusterName> {
        self.venue.as_ref()?.destination.cluster.as_ref()
    }

    /// Says where the error arose.
    pub(super) fn placed(&self, error: Error) -> Error {
        self.venue.iter().fold(error, |error, venue| error.during(&venue.destination))
    }

    /// Awaits a call. If another cluster is slow over it, the run gives up its worker meanwhile.
    pub(super) async fn patiently<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = pin!(call);
        let result = match self.run.as_ref().zip(self.venue.as_ref().and_then(|venue| venue.link.as_ref())) {
            None => call.await,
            Some((run, link)) => match env::timeout(PATIENCE, &mut call).await {
                Ok(result) => result,
                Err(_) => {
                    let slowly = async {
                        match env::timeout(SUSPICION, &mut call).await {
                            Ok(result) => return result,
                            Err(_) => link.probe_soon(),
                        }
                        call.await
                    };
                    Box::pin(run.aside(slowly)).await
                }
            },
        };
        result.map_err(|error| self.placed(error))
    }

    /// The watch that would serve this use of the kind, unless the scope's own cache does, or a live read is declared.
    fn watch_on_demand(&self, Need { kind, namespace, permission }: &Need) -> Option<(&Arc<RunState>, CheckedWatch)> {
        let run = self.run.as_ref().filter(|_| !self.is_declared())?;
        let cached = self.client.cache_of(kind).map(|used| &used.cache.spec);
        let (namespaces, given) = match &self.venue {
            Some(_) if cached.is_some() => return None,
            Some(venue) => (venue.namespaces.clone(), venue.watches.iter().find(|it| it.spec.kind.same_endpoint(kind))),
            None if !Arc::ptr_eq(&self.client, &run.home) => return None,
            None => {
                let watched = &run.home.any_kind.as_ref()?.watched;
                let is_read = matches!(permission, Permission::Get | Permission::List);
                let is_declared = run.mandate.grants.declares(kind, permission);
                let will_do = |spec: &CacheSpec| {
                    (is_declared && spec.covers(namespace.as_deref())) || spec.shows_all_in(watched.as_ref())
                };
                if cached.map_or(is_read && is_declared, will_do) {
                    return None;
                }
                // The primary's own namespace has a watch apart, which no change of the others concerns.
                let is_own = |name: &&String| {
                    Some(name.as_str()) == self.namespace() && watched.as_ref().is_some_and(|all| all.contains(*name))
                };
                (namespace.as_ref().filter(is_own).map(|own| [own.clone()].into()).or_else(|| watched.clone()), None)
            }
        };
        let mut watch = given.cloned().unwrap_or_else(|| CheckedWatch::implied(CacheSpec::everything(kind.clone())));
        watch.spec = watch.spec.by_default_in(namespaces.as_ref().filter(|_| kind.is_namespaced())).ok()?;
        Some((run, watch))
    }

    /// For a write, which starts no watch, and takes its conditions from one that runs.
    pub(super) fn with_running_cache(self, kind: &Kind, namespace: Option<&str>) -> Self {
        if self.is_declared() {
            return self;
        }
        let is_ready = |it: &Watched| it.cache.feeds(namespace).all(|feed| feed.read(Standing::of) == Standing::Ready);
        let running = [namespace, None].into_iter().find_map(|namespace| {
            let need = Need { kind: kind.clone(), namespace: namespace.map(Into::into), permission: Permission::Patch };
            let (run, watch) = self.watch_on_demand(&need)?;
            let watched = run.mandate.demand.running_watch(&self.client.connection, &watch).filter(is_ready)?;
            run.ask(Interest::in_state_of(watched.id));
            Some(watched.client)
        });
        running.map(|client| self.reading_from(client)).unwrap_or(self)
    }

    async fn with_cache(&self, need: &Need) -> Result<Self> {
        let Some((run, watch)) = self.watch_on_demand(need) else { return Ok(self.clone()) };
        let (kind, namespace) = (&need.kind, need.namespace.as_deref());
        run.check_running()?;
        if self.venue.is_none() && kind.is_namespaced() && namespace.is_none_or(|it| Some(it) != self.namespace()) {
            run.depend_on_the_namespaces();
        }
        let Watched { mut id, client, cache, .. } = run.mandate.demand.watch(&self.client, &watch);
        let connection = &self.client.connection;
        let is_loading = |mirror: &Mirror| Standing::of(mirror) == Standing::Loading;
        let deadline = env::now() + connection.sync_timeout;
        // The arrival of a bucket makes a watch load again, which may happen during the wait.
        let ready = loop {
            let (mut waited, mut is_behind) = (Ok(()), false);
            if cache.feeds(namespace).any(|feed| feed.read(is_loading)) {
                let loaded = Box::pin(until_loaded(cache.feeds(namespace).collect(), deadline));
                waited = run.aside(connection.transport.unless_down(loaded)).await;
                // No interest has kept it meanwhile.
                id = run.mandate.demand.watch(&self.client, &watch).id;
            }
            run.ask(Interest::in_state_of(id));
            let mut check = |mirror: &Mirror| {
                is_behind |= is_loading(mirror) && env::now() < deadline;
                if is_behind || (watch.optional && mirror.is_gone()) { Ok(()) } else { check_ready(mirror, run) }
            };
            let ready = waited.and_then(|()| cache.feeds(namespace).try_for_each(|feed| feed.read(&mut check)));
            if !is_behind {
                break ready;
            }
        };
        if ready.is_err() && need.permission == Permission::Own {
            run.visits.lock().intentions.doubt_kind(self.cluster_name(), kind.name());
        }
        ready.map(|()| self.reading_from(client))
    }

    /// The run that started the watch may have been of another bucket.
    fn reading_from(&self, client: Arc<ClientState>) -> Self {
        let has_a_bucket = self.client.fence.as_ref().is_some_and(|fence| fence.bucket.is_some());
        let client = if has_a_bucket { Arc::new(client.refenced(self.client.fence.clone())) } else { client };
        Self { client, run: self.run.clone(), venue: self.venue.clone() }
    }

    fn wake_when_it_comes(&self, run: &RunState, api_version: &str, name: &str) {
        let (demand, connection) = (&run.mandate.demand, &self.client.connection);
        run.ask(Interest::in_state_of(demand.known_kind(connection.id, api_version, name).0));
        demand.look_out_for(connection, api_version, name);
    }

    /// A run that finds the kind missing is woken when it comes.
    pub fn discover(self, api_version: &str, name: &str) -> Call<Kind> {
        let (api_version, name) = (api_version.to_owned(), name.to_owned());
        Call::new(async move {
            let connection = &self.client.connection;
            let ask = || self.patiently(discover(&connection.transport, &api_version, &name));
            let Some(run) = &self.run else { return ask().await };
            run.check_running()?;
            let demand = &run.mandate.demand;
            let (id, known) = demand.known_kind(connection.id, &api_version, &name);
            run.ask(Interest::in_state_of(id));
            if let Some(kind) = known {
                return Ok(kind);
            }
            ask().await.inspect(|kind| demand.found(connection, &api_version, kind)).inspect_err(|error| {
                run.visits.lock().intentions.doubt_kind(self.cluster_name(), &name);
                if !error.is(ErrorKind::Invalid) {
                    self.wake_when_it_comes(run, &api_version, &name);
                }
            })
        })
    }
}

async fn until_loaded(feeds: Vec<&Feed>, deadline: Instant) {
    for feed in feeds {
        feed.wait_until(deadline.saturating_duration_since(env::now()), |it| Standing::of(it) != Standing::Loading)
            .await;
    }
}

fn check_ready(mirror: &Mirror, run: &RunState) -> Result<()> {
    match (Standing::of(mirror), &mirror.health.error) {
        (Standing::Ready, _) => Ok(()),
        (_, Some(error)) => Err(error.clone()),
        (_, None) => {
            run.journal.report(|report| report.wake_by(env::now() + AFTER_A_SLOW_LIST));
            Err(mirror.health.not_synced(&mirror.spec))
        }
    }
}
