use super::{
    added::{Added, Addition},
    process::Process,
    stage::Stage,
};
use crate::{
    client::{Client, remote::Remote},
    cluster::watch::check_namespace,
    controller::{declare::Controller, needs::Defaults},
    model::{Call, Error, ErrorKind, Object, Result},
};
use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};
use tokio::sync::oneshot;

/// A running [`Operator`](crate::Operator).
///
/// Dropping it does not stop the operator, which runs until [`stop`](Self::stop), a failure, or the end of its runtime.
#[derive(Clone)]
pub struct Handle {
    pub(super) process: Arc<Process>,
    client: Client,
    heeds_stop: Arc<AtomicBool>,
}

impl Handle {
    pub(super) fn new(process: &Arc<Process>, client: Client) -> Self {
        Self { process: process.clone(), client, heeds_stop: Arc::default() }
    }

    pub(super) fn heeds_stop(&self) -> bool {
        self.heeds_stop.load(Relaxed)
    }

    /// A client with the caches of [`Operator::cache`](crate::Operator::cache) and `uses`, which writes under the
    /// operator's name. It reads live before they have synced, and after the operator has stopped.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Waits until the CRDs are installed, the webhooks are registered and every cache has synced. It does not wait for
    /// the Lease. It fails if the operator ends first.
    pub fn ready(&self) -> Call<()> {
        self.wait(|stage| match stage {
            Stage::Starting => None,
            Stage::Started => Some(Ok(())),
            Stage::Ended(result) => Some(result.clone().and(Err(stopped()))),
        })
    }

    /// Adds a controller, which runs under the operator's Lease, metrics and page until it is [removed](Added::remove).
    ///
    /// The call fails for a fault in its declarations, or if another has its name or field manager. The controller begins
    /// once its caches have synced, however long that takes, and the operator's readiness does not wait for it. The
    /// manifests know nothing of it, so declare its rights by [`Operator::uses`](crate::Operator::uses) or `rule`.
    ///
    /// It lives in this process alone. Add it from a [`task`](crate::Operator::task), and each new leader does the same.
    pub fn add<K: Object, S: Send + Sync + 'static>(&self, controller: Controller<K, S>) -> Call<Added> {
        self.add_in(Remote::home(), controller)
    }

    /// As [`add`](Self::add), with its primaries, caches, writes and Events in another cluster or under another identity.
    ///
    /// It waits for a cluster that is down, and starts anew in one that has been replaced. A Secret is followed, which
    /// needs get, list and watch on its name.
    pub fn add_in<K: Object, S: Send + Sync + 'static>(
        &self,
        remote: Remote,
        controller: Controller<K, S>,
    ) -> Call<Added> {
        let (process, controller) = (self.process.clone(), controller.erase());
        Call::new(async move {
            let venue = remote.check(None)?;
            let there = Defaults { watches: venue.watches.clone(), namespaces: venue.namespaces.clone() };
            let abroad = (!venue.destination.is_home()).then_some((remote, venue));
            let controller =
                controller.check(&process.name, if abroad.is_some() { &there } else { &process.defaults })?;
            let (reply, added) = oneshot::channel();
            process.additions.send(Addition { controller, abroad, reply }).map_err(|_| stopped())?;
            process.stop.run_until_cancelled(added).await.and_then(Result::ok).ok_or_else(stopped)?
        })
    }

    /// Serves this namespace too, in this process. The call returns once its watches have synced, or after 2 s.
    ///
    /// It fails unless the operator was given [`namespaces`](crate::Options::namespaces) or a
    /// [selector](crate::Options::namespace_selector). Admission webhooks stay registered as those say. When the
    /// operator [shards](crate::Options::shard), every replica must make this call, and that of its removal.
    pub fn add_namespace(&self, name: impl Into<String>) -> Call<()> {
        self.name_namespace(name.into(), true)
    }

    /// Ceases to serve a namespace that was given by name, unless the selector matches it. Nothing there is deleted or cleaned
    /// up. One that is terminating is served until the operator's finalizers in it are done.
    pub fn remove_namespace(&self, name: impl Into<String>) -> Call<()> {
        self.name_namespace(name.into(), false)
    }

    fn name_namespace(&self, name: String, is_wanted: bool) -> Call<()> {
        let process = self.process.clone();
        Call::new(async move {
            check_namespace(&name)?;
            let serves_all =
                || Error::misuse("the operator serves every namespace; give it `namespaces` or a selector");
            process.namespaces.as_ref().ok_or_else(serves_all)?.set_wanted(name, is_wanted);
            process.stop.run_until_cancelled(process.catch_up_with_namespaces()).await.ok_or_else(stopped)?
        })
    }

    /// Whether this process holds the Lease. Always true without an election. Of replicas that shard, it
    /// is true of the one that runs the tasks.
    pub fn is_leader(&self) -> bool {
        self.process.is_leader()
    }

    /// What `/metrics` serves, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.process.metrics()
    }

    /// Completes once the operator begins to stop.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        self.heeds_stop.store(true, Relaxed);
        self.process.stop.clone().cancelled_owned()
    }

    /// Begins a clean stop, at once. Await it to [`join`](Self::join), but not in one of the operator's own tasks.
    pub fn stop(&self) -> Call<()> {
        self.process.stop.cancel();
        self.join()
    }

    /// Waits until the operator has ended, and returns the failure that ended it, if one did.
    pub fn join(&self) -> Call<()> {
        self.wait(|stage| if let Stage::Ended(result) = stage { Some(result.clone()) } else { None })
    }

    fn wait(&self, outcome: fn(&Stage) -> Option<Result<()>>) -> Call<()> {
        let process = self.process.clone();
        Call::new(async move { process.progress.wait(outcome).await })
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::NotSynced, "the operator has been stopped")
}

/// Each is `None` if that server is off.
#[cfg(feature = "servers")]
impl Handle {
    /// Where the probes listen.
    pub fn probe_address(&self) -> Option<std::net::SocketAddr> {
        self.process.addresses.probes
    }

    /// Where the metrics are served.
    pub fn metrics_address(&self) -> Option<std::net::SocketAddr> {
        self.process.addresses.metrics
    }

    /// Where the webhooks listen.
    pub fn webhook_address(&self) -> Option<std::net::SocketAddr> {
        self.process.addresses.webhooks
    }

    /// Where the debug page is served.
    pub fn debug_address(&self) -> Option<std::net::SocketAddr> {
        self.process.addresses.debug
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("operator", &self.process.name).finish_non_exhaustive()
    }
}
