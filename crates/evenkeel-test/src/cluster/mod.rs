//! A real control plane on loopback.

mod identity;
mod install;
mod objects;
mod pki;
mod port;
mod rest;
mod servers;
mod storage;

use std::fmt;
use std::path::{Path, PathBuf};

use tokio::sync::{Mutex, OnceCell};

pub use self::identity::Identity;
use self::servers::{Plan, Running};
pub use self::storage::Backup;
use crate::assets;
use crate::error::{Context, Result};
use crate::wait::blocking;

const KUBECONFIG: &str = "kubeconfig";

/// etcd, kube-apiserver and, if asked for, kube-controller-manager, on free loopback ports.
///
/// RBAC and the `OwnerReferencesPermissionEnforcement` admission plugin are on. There is no scheduler and no kubelet.
/// Any number can run side by side, and a `Cluster` is tied to no Tokio runtime.
///
/// Its processes and files go when it is dropped, and when this process ends, even by `SIGKILL`. A terminal's Ctrl-C
/// does not reach the servers, so a program that handles it can still use them.
pub struct Cluster {
    // Declared first, so that the servers stop before their directory goes.
    running: Mutex<Running>,
    plan: Plan,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
}

/// The settings of a [`Cluster`] that is yet to start.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `start` is awaited"]
pub struct ClusterBuilder {
    controller_manager: bool,
    api_server_args: Vec<String>,
}

impl ClusterBuilder {
    /// Whether to run kube-controller-manager, which collects garbage, finishes the deletion of namespaces and runs
    /// the workload controllers. Off by default; `ServiceAccount` admission is then off too, so Pods can be created.
    pub fn controller_manager(mut self, enabled: bool) -> Self {
        self.controller_manager = enabled;
        self
    }

    /// Adds an argument for kube-apiserver, such as `--watch-cache=false`. It comes after the kit's own, so it
    /// overrides a flag with one value and extends a list. Paths must be absolute.
    pub fn api_server_arg(mut self, arg: impl Into<String>) -> Self {
        self.api_server_args.push(arg.into());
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
        let plan = blocking(move || Plan::new(self)).await?;
        let mut cluster = Cluster {
            running: Mutex::default(),
            kubeconfig: plan.dir.path().join(KUBECONFIG),
            kubectl: plan.binaries.join(assets::KUBECTL),
            plan,
        };
        cluster.plan.start_all(cluster.running.get_mut()).await?;
        Ok(cluster)
    }
}

impl Cluster {
    /// Starts a cluster with the default settings. See [`ClusterBuilder::start`].
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// The default settings, to be changed before a start.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder { controller_manager: false, api_server_args: Vec::new() }
    }

    /// The one cluster that this process shares, with the default settings. The first call starts it, and it lasts
    /// until the process ends. A failed start is tried again by the next call.
    ///
    /// Keep each test in its own [`namespace`](Self::namespace). A test that restarts, compacts or restores disturbs
    /// all others, and should start a cluster of its own.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await
    }

    /// The configuration of an administrator, who may do anything. It stays valid through restarts and restores.
    pub fn config(&self) -> kube::Config {
        self.plan.config.clone()
    }

    /// A new administrator's client, which lives on the current Tokio runtime.
    pub fn client(&self) -> Result<kube::Client> {
        tokio::runtime::Handle::try_current().or_cannot("make a client")?;
        kube::Client::try_from(self.config()).or_cannot("make a client")
    }

    /// A kubeconfig file equal to [`config`](Self::config), with a `token` and a `certificate-authority` path.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The kubectl that came with the servers.
    pub fn kubectl(&self) -> &Path {
        &self.kubectl
    }

    /// Whether the cluster was started with kube-controller-manager.
    pub fn has_controller_manager(&self) -> bool {
        self.plan.options.controller_manager
    }

    /// Kills the API server, which breaks every connection, and returns once a new one is ready on the same port.
    pub async fn restart_api_server(&self) -> Result<()> {
        let mut running = self.running.lock().await;
        running.api_server = None;
        self.plan.start_all(&mut running).await
    }

    /// Kills the API server, if it runs, and returns once its port refuses connections. etcd keeps the data.
    pub async fn stop_api_server(&self) -> Result<()> {
        self.running.lock().await.api_server = None;
        Ok(())
    }

    /// Starts the API server on its old port, unless it runs, and returns once it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        self.plan.start_all(&mut *self.running.lock().await).await
    }

    /// Kills the servers and removes their files. Dropping does the same, but blocks and reports no error.
    pub async fn stop(mut self) -> Result<()> {
        blocking(move || {
            drop(std::mem::take(self.running.get_mut()));
            self.plan.dir.remove()
        })
        .await
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("url", &self.plan.config.cluster_url)
            .field("kubeconfig", &self.kubeconfig)
            .finish_non_exhaustive()
    }
}

/// A suffix that makes a name unique.
fn unique() -> String {
    // Not the thread's generator, which a test may have seeded.
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    format!("{:010x}", random >> 24)
}
