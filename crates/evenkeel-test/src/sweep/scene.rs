//! One run of a sweep: its namespace, and the operator in it.

use super::state::{Resource, State};
use crate::{
    Cluster, Fault, Identity, Match, Proxy,
    error::{Context, Error, Result},
};
use evenkeel::{Client, Handle, Key, Operator, Options};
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

pub(super) const QUIET: Duration = Duration::from_millis(200);
const RESTLESS: Duration = Duration::from_secs(60);

/// What a [`Sweep`](crate::Sweep)'s scenario works with.
pub struct Scene {
    namespace: String,
    user: Client,
    account: kube::Config,
    /// Each operator has its own, so that nothing of a killed one can arrive late. The last is the present one.
    proxies: Mutex<Vec<Arc<Proxy>>>,
    severed: Mutex<Vec<Fault>>,
    operator: Mutex<Option<Handle>>,
    /// Moves while the scenario is in `settle`.
    pulse: AtomicUsize,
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

    /// An administrator, whose requests meet no fault but a restart.
    pub fn user(&self) -> &Client {
        &self.user
    }

    /// Waits until the operator has neither run nor written for a moment, and panics if it does not within a minute.
    ///
    /// Under a fault it may rest before it is done. To wait for a result, use [`eventually`](crate::eventually).
    pub async fn settle(&self) {
        let rested = self.quiet(QUIET, || {
            self.pulse.fetch_add(1, Relaxed);
            0
        });
        timeout(RESTLESS, rested).await.expect("the operator does not come to rest");
    }

    pub(super) async fn new(cluster: &Cluster, account: Option<&Identity>) -> Result<Self> {
        let account = account.map_or_else(|| cluster.config(), Identity::config);
        Ok(Self {
            namespace: cluster.namespace("sweep").await?,
            user: Client::builder("user").config(cluster.config()).connect().await.or_cannot("connect")?,
            proxies: Mutex::new(vec![Arc::new(Proxy::start(account.clone()).await?)]),
            account,
            severed: Mutex::default(),
            operator: Mutex::default(),
            pulse: AtomicUsize::new(0),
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

    pub(super) async fn rest(&self, span: Duration) -> Result<()> {
        let restless = |_| Error::new(format!("the operator did not come to rest within {RESTLESS:?}"));
        timeout(RESTLESS, self.quiet(span, || 0)).await.map_err(restless)
    }

    /// Waits until the scenario has stopped making progress too.
    pub(super) async fn lull(&self, span: Duration) {
        let _ = timeout(RESTLESS, self.quiet(span, || self.pulse.load(Relaxed))).await;
    }

    async fn quiet(&self, span: Duration, activity: impl Fn() -> usize) {
        let (mut last, mut since) = (None, Instant::now());
        while since.elapsed() < span {
            sleep(Duration::from_millis(20)).await;
            let now = Some((self.writes(), activity()));
            if std::mem::replace(&mut last, now) != now
                || !self.is_zero(&["controller_runtime_active_workers", "workqueue_depth"])
            {
                since = Instant::now();
            }
        }
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.is_zero(&["evenkeel_cache_failing"])
    }

    /// False while there is no operator.
    fn is_zero(&self, gauges: &[&str]) -> bool {
        self.operator.lock().as_ref().map(Handle::metrics).is_some_and(|metrics| {
            gauges.iter().all(|gauge| crate::scrape::sum(metrics.lines(), gauge).unwrap_or_default() == 0.0)
        })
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
        self.used(|request| request.query().contains("watch=true"))
            .into_iter()
            .map(|resource| resource.plural)
            .collect()
    }
}

impl fmt::Debug for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scene").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
