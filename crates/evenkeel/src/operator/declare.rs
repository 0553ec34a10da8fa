#[cfg(feature = "servers")]
use super::health::{Checks, Probe};
use super::{handle::Handle, process::Exposition, task::Task};
#[cfg(feature = "cli")]
use crate::model::upstream::api::apps::v1::Deployment;
#[cfg(feature = "servers")]
use crate::webhook::{
    admission::{Admission, AnyAdmission},
    conversion::{Converter, Versions},
};
use crate::{
    cluster::watch::{CheckedWatch, Watch},
    controller::{
        access::{Access, CheckedAccess},
        checked::AnyController,
        declare::Controller,
        outcome::Failure,
    },
    model::{
        Object, Result,
        upstream::{CustomResourceDefinition, api::rbac::v1::PolicyRule, kube::CustomResourceExt},
    },
};
use std::fmt;

#[cfg(feature = "cli")]
pub(super) type DeploymentEdit = Box<dyn Fn(&mut Deployment) + Send + Sync>;

/// A program of controllers, webhooks and tasks.
///
/// It starts in this order: probes and webhooks, caches, the election, controllers. Each controller waits for its own
/// caches alone. It stops in the reverse order: it takes no more work, lets runs finish while it still renews its
/// Lease, releases that, and closes its probes last. A fault in the declarations is reported when it starts.
#[must_use]
pub struct Operator {
    pub(super) name: String,
    pub(super) crds: Vec<CustomResourceDefinition>,
    pub(super) watches: Vec<Result<CheckedWatch>>,
    pub(super) uses: Vec<Result<CheckedAccess>>,
    pub(super) rules: Vec<PolicyRule>,
    pub(super) controllers: Vec<AnyController>,
    pub(super) tasks: Vec<Task>,
    pub(super) metrics: Vec<Exposition>,
    #[cfg(feature = "servers")]
    pub(super) admissions: Vec<Result<AnyAdmission>>,
    #[cfg(feature = "servers")]
    pub(super) conversions: Vec<Result<Converter>>,
    #[cfg(feature = "servers")]
    pub(super) checks: Checks,
    #[cfg(feature = "cli")]
    pub(super) version: Option<&'static str>,
    #[cfg(feature = "cli")]
    pub(super) args: Option<Vec<std::ffi::OsString>>,
    #[cfg(feature = "cli")]
    pub(super) deployment_edits: Vec<DeploymentEdit>,
}

impl Operator {
    /// `name` is at most 50 of a-z, 0-9 and '-', and begins with a letter. It names the Lease, the field managers and
    /// the objects in the manifests, so keep it for good.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            crds: Vec::new(),
            watches: Vec::new(),
            uses: Vec::new(),
            rules: Vec::new(),
            controllers: Vec::new(),
            tasks: Vec::new(),
            metrics: Vec::new(),
            #[cfg(feature = "servers")]
            admissions: Vec::new(),
            #[cfg(feature = "servers")]
            conversions: Vec::new(),
            #[cfg(feature = "servers")]
            checks: Checks::new(),
            #[cfg(feature = "cli")]
            version: None,
            #[cfg(feature = "cli")]
            args: None,
            #[cfg(feature = "cli")]
            deployment_edits: Vec::new(),
        }
    }

    /// Adds a CRD to those that `crds` and `manifests` print and `--install-crds` applies.
    pub fn crd<K: CustomResourceExt>(mut self) -> Self {
        self.crds.push(K::crd());
        self
    }

    /// Adds a controller. No two may share a name or a field manager.
    pub fn controller<K: Object, S: Send + Sync + 'static>(mut self, controller: Controller<K, S>) -> Self {
        self.controllers.push(controller.erase());
        self
    }

    /// Caches `T` in this way for the tasks, the webhooks, and each controller that reads it and has no `Watch` of its
    /// own.
    pub fn cache<T: Object>(mut self, watch: Watch<T>) -> Self {
        self.watches.push(watch.check());
        self
    }

    /// Declares a use of a kind by the tasks and webhooks, which gives its RBAC rules and, if it reads, its cache.
    pub fn uses<T: Object>(mut self, access: Access<T>) -> Self {
        self.uses.push(access.check());
        self
    }

    /// Adds a rule to the ClusterRole in the manifests, for what no declaration can say.
    pub fn rule(mut self, rule: PolicyRule) -> Self {
        self.rules.push(rule);
        self
    }

    /// Serves metrics of your own beside evenkeel's, from any library.
    ///
    /// `encode` is called at each scrape, and returns Prometheus or OpenMetrics text. It must not block, nor use one of
    /// evenkeel's metric names. If it panics, that scrape lacks its metrics.
    pub fn metrics(mut self, encode: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.metrics.push(Box::new(encode));
        self
    }

    /// Runs `task` on the leader, once the operator's own caches have synced.
    ///
    /// A task may end. One that fails or panics stops the operator. At a stop, a task that has called
    /// [`Handle::stopping`] has the grace period to finish, and any other is cancelled. When the Lease is lost it is
    /// cancelled, and its handle's client refuses to write.
    pub fn task<Fut>(mut self, name: impl Into<String>, task: impl FnOnce(Handle) -> Fut + Send + 'static) -> Self
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.tasks.push(Task::new(name.into(), true, task));
        self
    }

    /// As [`task`](Self::task), but on a standby too, and without waiting for caches.
    pub fn task_on_every_replica<Fut>(
        mut self,
        name: impl Into<String>,
        task: impl FnOnce(Handle) -> Fut + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.tasks.push(Task::new(name.into(), false, task));
        self
    }
}

#[cfg(feature = "servers")]
impl Operator {
    /// Adds a CRD with several versions, in place of [`crd`](Self::crd), and serves its conversion webhook.
    pub fn versions<Hub: Object + serde::Serialize + CustomResourceExt>(mut self, versions: Versions<Hub>) -> Self {
        self.conversions.push(versions.declare());
        self
    }

    /// Serves an admission webhook.
    pub fn admission<K: Object>(mut self, webhook: Admission<K>) -> Self {
        self.admissions.push(webhook.declare());
        self
    }

    /// Makes `/readyz` fail while `check` does. A replica that is not ready gets no webhook calls, and holds up a rollout.
    /// Its controllers go on.
    ///
    /// Each probe calls it, on every replica and from the start, unless a call is still under way. It also fails by a
    /// panic, or by outlasting the [timeout](Self::check_timeout). It has a thread of the runtime's blocking pool, so one
    /// that blocks holds up nothing else. The probe's answer names the check, and the log gives the cause. `name` is at
    /// most 63 of a-z, 0-9 and '-'.
    ///
    /// ```
    /// use evenkeel::Operator;
    ///
    /// let operator = Operator::new("shop").readiness_check("broker", async |_| {
    ///     tokio::net::TcpStream::connect("broker:5672").await?;
    ///     Ok(())
    /// });
    /// ```
    pub fn readiness_check<Fut>(
        mut self,
        name: impl Into<String>,
        check: impl Fn(Handle) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.checks.add(Probe::Readiness, name.into(), check);
        self
    }

    /// As [`readiness_check`](Self::readiness_check), for `/healthz`. The kubelet restarts a process that keeps failing
    /// it, so check only what a restart would mend.
    pub fn liveness_check<Fut>(
        mut self,
        name: impl Into<String>,
        check: impl Fn(Handle) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.checks.add(Probe::Liveness, name.into(), check);
        self
    }

    /// Fails and cancels a health check that takes longer than this. At most 60 s, and 3 s by default. The probes in
    /// the manifests wait long enough for it.
    pub fn check_timeout(mut self, limit: std::time::Duration) -> Self {
        self.checks.timeout = limit;
        self
    }
}

#[cfg(feature = "cli")]
impl Operator {
    /// Adds the flag `--version`, which prints the operator's name and this. It is usually `env!("CARGO_PKG_VERSION")`.
    /// A semantic version is also that of the Helm chart that `manifests` writes.
    pub fn version(mut self, version: &'static str) -> Self {
        self.version = Some(version);
        self
    }

    /// Changes the Deployment that `manifests` makes, in every format. Edits are made in the order of these calls. The
    /// flags of `manifests` and the values of a chart come after them, and win.
    ///
    /// The Deployment has no namespace yet, and its one container is named `operator`. `manifests` fails if an edit
    /// panics, removes that container, or asks for several replicas without the election. It also fails if an edit
    /// changes the name, the namespace, the selector, the label that it selects or the ServiceAccount, because the other
    /// objects rely on those.
    ///
    /// ```
    /// use evenkeel::Operator;
    ///
    /// let operator = Operator::new("shop").edit_deployment(|deployment| {
    ///     let pod = deployment.spec.get_or_insert_default().template.spec.get_or_insert_default();
    ///     pod.priority_class_name = Some("system-cluster-critical".into());
    /// });
    /// ```
    pub fn edit_deployment(mut self, edit: impl Fn(&mut Deployment) + Send + Sync + 'static) -> Self {
        self.deployment_edits.push(Box::new(edit));
        self
    }

    /// What [`main`](Self::main) and [`main_with`](Self::main_with) parse in place of the process's arguments. The
    /// program's name may come first.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<std::ffi::OsString>>) -> Self {
        self.args = Some(args.into_iter().map(Into::into).collect());
        self
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operator").field("name", &self.name).finish_non_exhaustive()
    }
}
