//! One run of a sweep: its namespace, and the operator in it.

use super::{
    lag,
    state::{Resource, State},
};
use crate::{
    Cluster, Fault, Identity, Match, Proxy,
    error::{Context, Error, Result},
    wait::until,
};
use evenkeel::{Client, Handle, Key, Operator, Options};
use memchr::memmem;
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};

/// For what nothing shows from outside: a task between two requests, a short timer, and a change on its way from a
/// cache to a queue.
pub(super) const QUIET: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(20);
const RESTLESS: Duration = Duration::from_secs(60);

/// What a [`Sweep`](crate::Sweep)'s scenario works with.
pub struct Scene {
    namespace: String,
    user: Client,
    /// The user's way to the server, in a run in which that restarts.
    door: Option<Proxy>,
    account: kube::Config,
    /// Each operator has its own, so that nothing of a killed one can arrive late. The last is the present one.
    proxies: Mutex<Vec<Arc<Proxy>>>,
    severed: Mutex<Vec<Fault>>,
    operator: Mutex<Option<Handle>>,
    /// The resource whose watch a fault holds back. Nobody waits for that one.
    held: Mutex<Option<String>>,
    /// How many calls of `settle` are under way.
    settling: AtomicUsize,
}

/// Runs its function when it is dropped.
struct Undo<F: Fn()>(F);

impl<F: Fn()> Drop for Undo<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Scene {
    /// This run's namespace. Put it in the name of each cluster-scoped object too.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The key of an object in the namespace.
    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    /// An administrator, whose requests meet no fault. While the API server restarts, they wait.
    pub fn user(&self) -> &Client {
        &self.user
    }

    /// Waits until the operator has dealt with all that has happened: its watches have brought it every change that the
    /// server has, its queues are empty, no run is under way and each of its requests has been answered. That must then
    /// last for 200 ms without a write, since a task that is between two requests cannot be seen.
    ///
    /// It does not wait for a longer timer, such as a retry's, nor for a watch that is broken or that a fault holds
    /// back. So the operator may rest before it is done. To wait for a result, use [`eventually`](crate::eventually).
    ///
    /// # Panics
    ///
    /// After a minute, with what it was waiting for.
    pub async fn settle(&self) {
        self.settling.fetch_add(1, Relaxed);
        let _settled = Undo(|| _ = self.settling.fetch_sub(1, Relaxed));
        if let Err(error) = self.rest(QUIET).await {
            panic!("{error}");
        }
    }

    pub(super) async fn new(cluster: &Cluster, account: Option<&Identity>, restarts: bool) -> Result<Self> {
        let door = if restarts { Some(Proxy::start(cluster.config()).await?) } else { None };
        let user = door.as_ref().map_or_else(|| cluster.config(), Proxy::config);
        let account = account.map_or_else(|| cluster.config(), Identity::config);
        Ok(Self {
            namespace: cluster.namespace("sweep").await?,
            user: Client::builder("user").config(user).connect().await.or_cannot("connect")?,
            door,
            proxies: Mutex::new(vec![Arc::new(Proxy::start(account.clone()).await?)]),
            account,
            severed: Mutex::default(),
            operator: Mutex::default(),
            held: Mutex::default(),
            settling: AtomicUsize::new(0),
        })
    }

    pub(super) fn proxy(&self) -> Arc<Proxy> {
        let proxies = self.proxies.lock();
        proxies[proxies.len() - 1].clone()
    }

    pub(super) async fn start(&self, operator: Operator) -> Result<()> {
        let proxy = self.proxy();
        let options = Options::default().config(proxy.config()).namespaces([&self.namespace]);
        let operator = operator.start(options.shutdown_grace(Duration::ZERO)).await.or_cannot("start the operator")?;
        *self.operator.lock() = Some(operator.clone());
        match operator.ready().await {
            // It may be killed after a write before all of its caches have synced.
            Err(_) if !Arc::ptr_eq(&proxy, &self.proxy()) => Ok(()),
            ready => ready.or_cannot("start the operator"),
        }
    }

    /// Kills the operator, and starts another.
    pub(super) async fn replace(&self, successor: Operator) -> Result<()> {
        self.severed.lock().push(self.proxy().cut(Match::any()));
        let proxy = Proxy::start(self.account.clone()).await?;
        self.proxies.lock().push(Arc::new(proxy));
        self.stop().await?;
        self.start(successor).await
    }

    async fn stop(&self) -> Result<()> {
        let Some(operator) = self.operator.lock().take() else { return Ok(()) };
        operator.stop().await.or_cannot("keep the operator running")
    }

    /// Stops the operator, and deletes the cluster-scoped objects, which the next run would meet.
    pub(super) async fn close(&self) -> Result<()> {
        self.stop().await?;
        State::read(self, &self.resources()).await?.delete_cluster_scoped(self).await
    }

    /// Restarts the server between two of the scenario's requests, since a failure of those is not the operator's.
    pub(super) async fn restart(&self, cluster: &Cluster) -> Result<()> {
        let _closed = self.door.as_ref().map(|door| door.delay_request(Match::any()));
        let is_clear = || async { Ok(!self.door.as_ref().is_some_and(Proxy::awaits_the_server)) };
        until("the scenario's request to be answered", is_clear).await?;
        cluster.restart_api_server().await
    }

    /// Holds back the watch of `resource` during `work`. Says whether there was such a watch.
    pub(super) async fn hold(&self, resource: &str, work: impl Future<Output = ()>) -> bool {
        *self.held.lock() = Some(resource.into());
        let _released = Undo(|| *self.held.lock() = None);
        let hold = self.proxy().hold(Match::watch(resource));
        work.await;
        hold.hits() > 0
    }

    pub(super) async fn rest(&self, span: Duration) -> Result<()> {
        self.quiet(span, || false).await
    }

    /// Waits until the scenario has stopped making progress too.
    pub(super) async fn lull(&self, span: Duration) {
        // The scenario's own wait reports an operator that does not rest.
        let _ = self.quiet(span, || self.settling.load(Relaxed) > 0).await;
    }

    /// Waits until the operator has heard everything, and has then been idle for `span`.
    async fn quiet(&self, span: Duration, also_busy: impl Fn() -> bool) -> Result<()> {
        let mut obstacle = String::from("the API server does not answer");
        let wait = async {
            let (mut writes, mut since) = (self.writes(), None);
            loop {
                let before = std::mem::replace(&mut writes, self.writes());
                // The operator's metrics cost the most, so they come last.
                let mut found = (before != writes).then(|| "it keeps writing".into());
                found = found.or_else(|| also_busy().then(|| "the scenario goes on".into())).or_else(|| self.work());
                // Once is enough. On a shared cluster, others may never stop changing what it watches.
                if found.is_none() && since.is_none() {
                    found = self.lag().await;
                }
                match (found, since) {
                    (Some(found), _) => (obstacle, since) = (found, None),
                    (None, None) => since = Some(Instant::now()),
                    (None, Some(since)) if since.elapsed() >= span => return,
                    (None, Some(_)) => {}
                }
                sleep(POLL).await;
            }
        };
        let rested = timeout(RESTLESS, wait).await;
        rested.map_err(|_| Error::new(format!("the operator did not come to rest within {RESTLESS:?}: {obstacle}")))
    }

    /// What the operator is busy with.
    fn work(&self) -> Option<String> {
        let Some(metrics) = self.metrics() else { return Some("it is being replaced".into()) };
        if !is_zero(&metrics, "controller_runtime_active_workers") || !is_zero(&metrics, "workqueue_depth") {
            return Some("a run is under way or queued".into());
        }
        self.proxy().unanswered().map(|request| format!("it waits for {request:?}"))
    }

    /// What the operator has yet to hear of.
    async fn lag(&self) -> Option<String> {
        let (watches, held) = (self.proxy().open_watches(), self.held.lock().clone());
        for watch in &watches {
            if Resource::of(watch.request.path()).is_some_and(|resource| Some(resource.plural) != held)
                && let Some(unsent) = lag::unsent(&self.user.kube(), watch).await
            {
                return Some(unsent);
            }
        }
        lag::unread(&self.metrics().unwrap_or_default(), &watches)
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.metrics().is_some_and(|metrics| is_zero(&metrics, "evenkeel_cache_failing"))
    }

    /// `None` while there is no operator.
    pub(super) fn metrics(&self) -> Option<String> {
        self.operator.lock().as_ref().map(Handle::metrics)
    }

    pub(super) fn writes(&self) -> usize {
        self.proxy().count(Match::writes())
    }

    fn used(&self, wanted: impl Fn(&crate::Request) -> bool) -> BTreeSet<Resource> {
        let requests: Vec<_> = self.proxies.lock().iter().flat_map(|proxy| proxy.requests(Match::any())).collect();
        requests.iter().filter(|request| wanted(request)).filter_map(|request| Resource::of(request.path())).collect()
    }

    pub(super) fn resources(&self) -> BTreeSet<Resource> {
        self.used(|_| true)
    }

    pub(super) fn watched(&self) -> Vec<String> {
        self.used(crate::Request::is_watch).into_iter().map(|resource| resource.plural).collect()
    }
}

/// An operator without controllers or caches has no such series.
fn is_zero(metrics: &str, gauge: &str) -> bool {
    let series = format!("\n{gauge}{{");
    let lines = memmem::find_iter(metrics.as_bytes(), &series).filter_map(|at| metrics[at + 1..].lines().next());
    crate::scrape::sum(lines, "").unwrap_or_default() == 0.0
}

impl fmt::Debug for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scene").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
