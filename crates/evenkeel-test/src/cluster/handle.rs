//! The cluster as a test holds it, whichever sort its servers are.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use evenkeel::Options;
use tokio::sync::OnceCell;

use super::real::{Real, Settings};
use super::rest::Rest;
use super::simulated::Simulated;
use crate::error::{Context, Error, Result};
use crate::proxy::Proxy;
use crate::world::{Connection, World};

/// etcd, kube-apiserver and, if asked for, kube-controller-manager, on free loopback ports.
///
/// RBAC and the `OwnerReferencesPermissionEnforcement` admission plugin are on. There is no scheduler and no kubelet.
/// Any number can run side by side, and a `Cluster` is tied to no Tokio runtime.
///
/// Its processes and files go when it is dropped, and when this process ends, even by `SIGKILL`. A terminal's Ctrl-C
/// does not reach the servers, so a program that handles it can still use them.
///
/// Within [`simulate`](crate::simulate) it is a server in memory, which lasts no longer than the simulation. That has
/// every method, except those that say otherwise.
pub struct Cluster {
    proxy: Proxy,
    pub(super) servers: Servers,
    controller_manager: bool,
}

pub(super) enum Servers {
    Real(Box<Real>),
    Simulated(Box<Simulated>),
}

/// The settings of a [`Cluster`] that is yet to start.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `start` is awaited"]
pub struct ClusterBuilder {
    settings: Settings,
}

impl ClusterBuilder {
    /// Whether to run kube-controller-manager, which collects garbage, finishes the deletion of namespaces and runs
    /// the workload controllers. Off by default; `ServiceAccount` admission is then off too, so Pods can be created.
    ///
    /// A simulated one collects garbage and finishes namespaces, and has no workload controllers.
    pub fn controller_manager(mut self, enabled: bool) -> Self {
        self.settings.controller_manager = enabled;
        self
    }

    /// Adds an argument for kube-apiserver, such as `--watch-cache=false`. It comes after the kit's own, so it
    /// overrides a flag with one value and extends a list. Paths must be absolute. A simulated cluster
    /// refuses to start with one.
    pub fn api_server_arg(mut self, arg: impl Into<String>) -> Self {
        self.settings.api_server_args.push(arg.into());
        self
    }

    /// Starts the servers, and returns once they are ready. Binaries are first installed if need be, as the
    /// [crate documentation](crate#binaries) describes.
    ///
    /// # Errors
    ///
    /// If there are no binaries, the error says what to install. If a server ends or is not ready in five minutes, it
    /// quotes that server's log. Nothing is left running.
    pub async fn start(self) -> Result<Cluster> {
        let controller_manager = self.settings.controller_manager;
        let Some(world) = World::current() else {
            let real = Real::start(self.settings).await?;
            let proxy = Proxy::on_loopback(real.plan.config.clone(), &real.plan.dir).await?;
            return Ok(Cluster { proxy, servers: Servers::Real(Box::new(real)), controller_manager });
        };
        if let Some(arg) = self.settings.api_server_args.first() {
            return Err(Error::not_simulated(&format!("kube-apiserver to give {arg} to")));
        }
        let simulated = Simulated::start(world, controller_manager)?;
        let proxy = Proxy::in_memory(&simulated.world, simulated.config.clone())?;
        Ok(Cluster { proxy, servers: Servers::Simulated(Box::new(simulated)), controller_manager })
    }
}

impl Cluster {
    /// Starts a cluster with the default settings. See [`ClusterBuilder::start`].
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// The default settings, to be changed before a start.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder { settings: Settings::default() }
    }

    /// The one cluster that this process shares, with the default settings. The first call starts it, and it lasts
    /// until the process ends. A failed start is tried again by the next call.
    ///
    /// Keep each test in its own [`namespace`](Self::namespace). A test that restarts, compacts or restores disturbs
    /// all others, and should start a cluster of its own.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start), and within a simulation, where a test is given its cluster.
    pub async fn shared() -> Result<&'static Self> {
        if World::current().is_some() {
            let remedy = "take the one that `simulate` gives, or use a real cluster outside it";
            return Err(Error::new(format!("a simulation has no shared cluster: {remedy}")));
        }
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await
    }

    /// The configuration of an administrator, who may do anything. It stays valid through restarts and restores.
    pub fn config(&self) -> kube::Config {
        match &self.servers {
            Servers::Real(real) => real.plan.config.clone(),
            Servers::Simulated(simulated) => simulated.config.clone(),
        }
    }

    /// A new administrator's client, which lives on the current Tokio runtime.
    pub fn client(&self) -> Result<kube::Client> {
        tokio::runtime::Handle::try_current().or_cannot("make a client")?;
        let config = self.config();
        match &self.servers {
            Servers::Real(_) => kube::Client::try_from(config).or_cannot("make a client"),
            Servers::Simulated(simulated) => {
                Ok(Connection::new(simulated.world.clone(), &config).into_kube_client(&config.default_namespace))
            }
        }
    }

    /// The options with which an operator connects as an administrator, through [`proxy`](Self::proxy). All else in
    /// them is the default. [`Identity::options`](crate::Identity::options) gives it fewer permissions.
    pub fn options(&self) -> Options {
        Options::default().config(self.proxy.config())
    }

    /// The proxy that every operator with this cluster's [`options`](Self::options), or an identity's, goes through.
    /// Ask it which requests they sent, or give it faults. The test's own requests do not pass it.
    ///
    /// On the [`shared`](Self::shared) cluster it serves all tests, so narrow each [`Match`](crate::Match) to a
    /// namespace.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// Lets `duration` pass, while everything else goes on. On a real cluster that is a plain wait. A simulation takes
    /// only as long as it needs for what falls due meanwhile, each thing at its own time.
    pub async fn advance(&self, duration: Duration) {
        let passed = tokio::time::sleep(duration);
        if let Servers::Simulated(simulated) = &self.servers {
            simulated.world.note_busy_until(passed.deadline());
        }
        passed.await;
    }

    /// A kubeconfig file equal to [`config`](Self::config), with a `token` and a `certificate-authority` path.
    ///
    /// # Panics
    ///
    /// If the cluster is simulated.
    #[track_caller]
    pub fn kubeconfig(&self) -> &Path {
        &self.expect_real("kubeconfig files").kubeconfig
    }

    /// The kubectl that came with the servers.
    ///
    /// # Panics
    ///
    /// If the cluster is simulated.
    #[track_caller]
    pub fn kubectl(&self) -> &Path {
        &self.expect_real("kubectl").kubectl
    }

    /// Whether the cluster was started with kube-controller-manager.
    pub fn has_controller_manager(&self) -> bool {
        self.controller_manager
    }

    /// Kills the API server, which breaks every connection, and returns once a new one is ready on the same port.
    pub async fn restart_api_server(&self) -> Result<()> {
        match &self.servers {
            Servers::Real(real) => real.restart_api_server().await?,
            Servers::Simulated(simulated) => {
                simulated.server.stop();
                simulated.server.start().await;
            }
        }
        Ok(())
    }

    /// Kills the API server, if it runs, and returns once its port refuses connections. etcd keeps the data.
    pub async fn stop_api_server(&self) -> Result<()> {
        match &self.servers {
            Servers::Real(real) => real.stop_api_server().await,
            Servers::Simulated(simulated) => simulated.server.stop(),
        }
        Ok(())
    }

    /// Starts the API server on its old port, unless it runs, and returns once it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        match &self.servers {
            Servers::Real(real) => real.start_api_server().await?,
            Servers::Simulated(simulated) => simulated.server.start().await,
        }
        Ok(())
    }

    /// For evenkeel's own tests. Starts another API server, which reaches this cluster's etcd at `etcd_url`.
    #[doc(hidden)]
    pub async fn start_second_api_server(&self, etcd_url: &str) -> Result<kube::Config> {
        self.expect_real("second API server").start_second_api_server(etcd_url).await
    }

    /// Kills the servers and removes their files. Dropping does the same, but blocks and reports no error.
    pub async fn stop(self) -> Result<()> {
        match self.servers {
            Servers::Real(real) => real.stop().await,
            Servers::Simulated(_) => Ok(()),
        }
    }

    /// For the kit's own requests, as an administrator.
    pub(super) fn api(&self) -> &Rest {
        match &self.servers {
            Servers::Real(real) => &real.plan.api,
            Servers::Simulated(simulated) => &simulated.api,
        }
    }

    pub(super) fn real(&self) -> Option<&Real> {
        match &self.servers {
            Servers::Real(real) => Some(real),
            Servers::Simulated(_) => None,
        }
    }

    /// For a method that needs `what` of a real cluster, and can return no error.
    #[track_caller]
    pub(super) fn expect_real(&self, what: &str) -> &Real {
        match self.real() {
            Some(real) => real,
            None => panic!("{}", Error::not_simulated(what)),
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Cluster");
        fields.field("url", &self.config().cluster_url);
        if let Some(real) = self.real() {
            fields.field("kubeconfig", &real.kubeconfig);
        }
        fields.finish_non_exhaustive()
    }
}
