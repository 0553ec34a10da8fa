use super::{
    handle::Client,
    lineage::Lineage,
    state::{ClientState, Layout, check_manager},
};
use crate::{
    cluster::{
        Connection,
        connection::Connecting,
        watch::{CheckedWatch, Watch},
    },
    env::Telemetry,
    model::{Call, Object, Result, upstream::kube},
    wire::config::ConfigSource,
};
use evenkeel_core::model::pacer::Rate;
use std::{fmt, path::PathBuf, time::Duration};

/// Describes a [`Client`].
#[must_use]
pub struct ClientBuilder {
    manager: String,
    connecting: Connecting,
    watches: Vec<Result<CheckedWatch>>,
}

impl Client {
    /// Starts to describe a client. Its writes carry this field manager.
    pub fn builder(field_manager: impl Into<String>) -> ClientBuilder {
        ClientBuilder { manager: field_manager.into(), connecting: Connecting::default(), watches: Vec::new() }
    }
}

impl ClientBuilder {
    /// Connects with this configuration. The default is `KUBECONFIG`, then the Pod's service account, then
    /// `~/.kube/config`.
    pub fn config(mut self, config: kube::Config) -> Self {
        self.connecting.source = ConfigSource::Given(Box::new(config));
        self
    }

    /// Connects with this file, which is read again when the server refuses its credentials.
    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.connecting.source = ConfigSource::Found { kubeconfig: Some(path.into()), context: None };
        self
    }

    /// Caches a kind. A client has one cache for each kind and API version.
    pub fn cache<T: Object>(mut self, watch: Watch<T>) -> Self {
        self.watches.push(watch.check());
        self
    }

    /// How long the server may take over one attempt at a request, and how long a list or a watch may be silent before
    /// it is replaced. The default is 55 s, and the least is 2 s.
    pub fn request_timeout(mut self, limit: Duration) -> Self {
        self.connecting.request_timeout = limit;
        self
    }

    /// Sends at most this many requests a second, after a first `burst`, like client-go's `QPS` and `Burst`. The default
    /// is no limit, which leaves it to the server's priority and fairness. Both numbers must be above 0.
    ///
    /// Watches, an operator's Lease and the requests of its webhook handlers are not counted, and never wait.
    pub fn rate_limit(mut self, per_second: f64, burst: u32) -> Self {
        self.connecting.rate = Some(Rate { per_second, burst });
        self
    }

    /// How long [`connect`](Self::connect) retries a cache that cannot sync. The default is 2 minutes.
    pub fn cache_sync_timeout(mut self, limit: Duration) -> Self {
        self.connecting.sync_timeout = limit;
        self
    }

    /// How many bytes the hot set may take: the objects that stay decoded because they are read again and again, and
    /// the bodies that a `metadata_only` cache has fetched. All caches share it. Past it, reads cost more in proportion.
    ///
    /// The default is a quarter of the container's memory limit, or else of the machine's memory. With 0, nothing stays.
    pub fn hot_set_budget(mut self, bytes: usize) -> Self {
        self.connecting.hot_set_budget = Some(bytes);
        self
    }

    /// Starts the caches, and waits until they have synced. It needs a tokio runtime. Lists and watches are read on one
    /// thread that all clients share, which a paused tokio clock does not reach.
    ///
    /// A cache that cannot sync is logged at once, and ends in [`NotSynced`](crate::ErrorKind::NotSynced) with the
    /// cause. A client without caches does not contact the server here.
    pub fn connect(self) -> Call<Client> {
        Call::new(async move {
            check_manager(&self.manager)?;
            let mut watches = Vec::new();
            for watch in self.watches {
                watch?.merge_into(&mut watches)?;
            }
            let connection = Connection::open(self.connecting, Telemetry::default()).await?;
            let client = Lineage::fixed(ClientState::new(&connection, self.manager), Layout::of(watches));
            client.present().synced().await?;
            Ok(Client(client))
        })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("field_manager", &self.manager).finish_non_exhaustive()
    }
}
