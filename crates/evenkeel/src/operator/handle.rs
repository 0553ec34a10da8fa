use super::{process::Process, stage::Stage};
use crate::{
    client::Client,
    model::{Call, Error, ErrorKind, Result},
};
use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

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
            Stage::Ended(result) => {
                Some(result.clone().and(Err(Error::new(ErrorKind::NotSynced, "the operator has been stopped"))))
            }
        })
    }

    /// Whether this process holds the Lease. Always true without an election.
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
