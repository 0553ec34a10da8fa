#[cfg(feature = "servers")]
use super::options::Addresses;
use super::{added::Addition, exposition, namespaces::Namespaces, stage::Progress};
use crate::{
    client::{Client, lineage::Lineage, state::ClientState},
    cluster::{
        Connection,
        remote::{Links, RemoteLink},
    },
    controller::{
        inspector::Inspector,
        needs::{Defaults, Needs},
        runner::Runner,
        tenancy::Tenancy,
    },
    env::{self, Happening, metrics::series},
    model::{Result, backoff::PERSISTENT, panic::contain},
};
use evenkeel_core::{election::Fence, reach::Condition};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// Encodes some of the user's metrics.
pub(super) type Exposition = Box<dyn Fn() -> String + Send + Sync>;

/// What all the parts of a running operator share.
pub(super) struct Process {
    pub name: String,
    pub connection: Arc<Connection>,
    /// That of the webhooks and of the tasks on every replica.
    pub client: Client,
    /// Those that the supervisor has started. Nothing else is locked under this.
    pub controllers: Mutex<Vec<Inspector>>,
    /// The clients of the controllers that it ended with, whose caches its metrics still show.
    pub last_clients: OnceLock<Vec<Client>>,
    /// `None` without an election.
    pub fence: Option<Arc<Fence>>,
    /// `None` unless it shards.
    pub tenancy: Option<Arc<Tenancy>>,
    /// `None` if it serves all.
    pub namespaces: Option<Namespaces>,
    pub links: Arc<Links>,
    pub defaults: Defaults,
    pub additions: mpsc::UnboundedSender<Addition>,
    /// Cancelled once the first watches have been started.
    pub watching: CancellationToken,
    pub expositions: Vec<Exposition>,
    /// Whoever holds it is setting the series of caches and clusters.
    pub scraping: Mutex<()>,
    pub stop: CancellationToken,
    pub progress: Progress,
    #[cfg(feature = "servers")]
    pub addresses: Addresses,
}

impl Process {
    pub fn controllers(&self) -> Vec<Inspector> {
        self.controllers.lock().clone()
    }

    pub fn sharded_controllers(&self) -> Vec<Inspector> {
        self.controllers.lock().iter().filter(|it| it.runner.tenancy.is_some()).cloned().collect()
    }

    /// Its own, and those of the controllers that it began with.
    pub fn clients(&self) -> Vec<Client> {
        let (controllers, selected) = (self.controllers(), self.namespaces.iter().flat_map(|it| &it.selected));
        let of_controllers = controllers.iter().filter(|it| !it.runner.is_added).map(|it| &it.runner.client);
        of_controllers.chain([&self.client]).chain(selected).cloned().collect()
    }

    pub fn client_with(&self, bare: ClientState, needs: &Needs) -> Result<Client> {
        client_with(self.namespaces.as_ref(), bare, needs)
    }

    /// Waits until the watches may start, and gives every client the namespaces that are wanted now.
    pub async fn catch_up_with_namespaces(&self) -> Result<()> {
        self.watching.cancelled().await;
        match &self.namespaces {
            Some(namespaces) => namespaces.catch_up(&self.controllers()).await,
            None => Ok(()),
        }
    }

    /// Lets a controller share its finalizer with those that have the same on the same resource.
    pub fn enrol(&self, mut runner: Runner) -> Runner {
        let Some(primaries) = runner.primaries().filter(|_| runner.controller.settings.finalizer.is_some()) else {
            return runner;
        };
        let shares_it = |other: &&Inspector| {
            other.runner.client.connection().id == runner.client.connection().id
                && other.runner.controller.shares_a_finalizer_with(&runner.controller)
        };
        if let Some(other) = self.controllers().iter().find(shares_it) {
            runner.cleanups = other.runner.cleanups.clone();
        }
        runner.cleanups.lock().join(runner.controller.name.clone(), primaries.spec.clone());
        runner
    }

    /// Counts an added controller among the others, for as long as the result lives.
    pub fn show(self: &Arc<Self>, inspector: Inspector) -> Shown {
        self.controllers.lock().push(inspector.clone());
        Shown { process: self.clone(), runner: inspector.runner }
    }

    /// For what an added controller needs in order to begin.
    pub async fn keep_trying<T, Fut: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> Fut) -> T {
        let mut failures = 0;
        loop {
            let error = match attempt().await {
                Ok(done) => return done,
                Err(error) => error,
            };
            let outcome = "the controller that was added goes on waiting";
            self.connection.telemetry().emit(Happening::Setback { error: &error, outcome });
            env::sleep(PERSISTENT.delay(failures, &mut env::random())).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Lets go of the user's reconcilers and their state, however long a handle lives.
    pub fn drop_controllers(&self) {
        let controllers = std::mem::take(&mut *self.controllers.lock());
        self.last_clients.get_or_init(|| controllers.iter().map(|it| it.runner.client.clone()).collect());
    }

    pub fn metrics(&self) -> String {
        let (connection, telemetry) = (&self.connection, self.connection.telemetry());
        let tasks = connection.runtime.metrics().num_alive_tasks() + connection.background.tasks();
        series(&telemetry.metrics.tasks, &[("name", &self.name)]).set(tasks as f64);
        series(&telemetry.metrics.hot_bytes, &[("name", &self.name)]).set(connection.hot.bytes() as f64);
        series(&telemetry.metrics.hot_budget, &[("name", &self.name)]).set(connection.hot.budget() as f64);
        let mut text = String::new();
        for encode in &self.expositions {
            match contain(encode) {
                Ok(own) => exposition::append(&mut text, &own),
                Err(message) => {
                    let code = "the function that was given to `Operator::metrics`";
                    telemetry.emit(Happening::Panic { code, object: None, message: &message });
                }
            }
        }
        let _scraping = self.scraping.lock();
        self.take_snapshots();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &telemetry.metrics.registry);
        text
    }

    /// With their names. A controller in another cluster has links of its own, whose names begin with its.
    pub fn open_links(&self) -> Vec<(String, Arc<RemoteLink>)> {
        let mut all: Vec<_> = self.links.all().into_iter().map(|link| (link.name.to_string(), link)).collect();
        for Inspector { runner, .. } in &self.controllers() {
            let own = Some(&runner.demand().links).filter(|links| !Arc::ptr_eq(links, &self.links));
            let own = own.into_iter().flat_map(|links| links.all());
            all.extend(own.map(|link| (format!("{}: {}", runner.name(), link.name), link)));
        }
        all
    }

    fn take_snapshots(&self) {
        let metrics = &self.connection.telemetry().metrics;
        metrics.clear_snapshots();
        self.connection.caches().iter().for_each(|cache| cache.set_metrics());
        for (name, link) in self.open_links() {
            let (status, labels) = (link.status(), [("cluster", name.as_str())]);
            series(&metrics.cluster_up, &labels).set(matches!(status.condition, Condition::Up).into());
            series(&metrics.cluster_watches, &labels).set(status.watches as f64);
            series(&metrics.cluster_bytes, &labels).set(status.bytes as f64);
        }
    }

    pub fn is_leader(&self) -> bool {
        self.fence.as_ref().is_none_or(|fence| fence.check(env::now()).is_ok())
    }
}

/// It follows the operator's namespaces, if that has any.
pub(super) fn client_with(namespaces: Option<&Namespaces>, bare: ClientState, needs: &Needs) -> Result<Client> {
    match namespaces {
        Some(namespaces) => namespaces.client(bare, needs),
        None => Ok(Client(Lineage::fixed(bare, needs.layout()))),
    }
}

pub(super) struct Shown {
    process: Arc<Process>,
    runner: Arc<Runner>,
}

impl Drop for Shown {
    fn drop(&mut self) {
        self.process.controllers.lock().retain(|other| !Arc::ptr_eq(&other.runner, &self.runner));
        self.runner.cleanups.lock().leave(self.runner.name());
        let news = format!("the controller {:?}, which shared the finalizer, has gone", self.runner.name()).into();
        let others = self.process.controllers();
        let sharing = others.iter().filter(|other| Arc::ptr_eq(&other.runner.cleanups, &self.runner.cleanups));
        sharing.for_each(|other| other.wake_all(&news));
    }
}
