#[cfg(feature = "servers")]
use crate::webhook::registration::Url;
use crate::{
    cluster::{connection::Connecting, watch::check_namespace},
    model::{Error, Labels, Result, Selector, backoff::FOREVER, upstream::kube},
    wire::config::ConfigSource,
};
use evenkeel_core::{election::Timings, model::pacer::Rate};
#[cfg(feature = "servers")]
use std::net::SocketAddr;
use std::{collections::BTreeSet, fmt, path::PathBuf, time::Duration};

/// The settings of [`Operator::start`](crate::Operator::start), which `Operator::main` takes from its flags.
///
/// By default it works in all namespaces, installs nothing, elects no leader and serves nothing.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(super) connecting: Connecting,
    pub(super) namespaces: Option<BTreeSet<String>>,
    pub(super) namespace_selector: Option<Labels>,
    pub(super) install_namespace: Option<String>,
    pub(super) install_crds: bool,
    pub(super) leader_elect: bool,
    pub(super) shard: bool,
    pub(super) election_namespace: Option<String>,
    pub(super) election_id: Option<String>,
    pub(super) timings: Timings,
    pub(super) grace: Duration,
    #[cfg(feature = "servers")]
    pub(super) serving: Serving,
}

#[cfg(feature = "servers")]
#[derive(Clone, Default)]
pub(super) struct Serving {
    pub addresses: Addresses,
    pub cert_path: Option<PathBuf>,
    pub url: Option<Result<Url>>,
    pub ca_lifetime: Option<Duration>,
    pub debug_hosts: Vec<String>,
    /// `/metrics` is served over TLS, to callers that the API server allows.
    pub is_metrics_secure: bool,
    /// A directory with the certificate of `/metrics`.
    pub metrics_cert_path: Option<PathBuf>,
}

/// `None` is off.
#[cfg(feature = "servers")]
#[derive(Clone, Copy, Default)]
pub(super) struct Addresses {
    pub probes: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub webhooks: Option<SocketAddr>,
    pub debug: Option<SocketAddr>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            connecting: Connecting::default(),
            namespaces: None,
            namespace_selector: None,
            install_namespace: None,
            install_crds: false,
            leader_elect: false,
            shard: false,
            election_namespace: None,
            election_id: None,
            timings: Timings::default(),
            grace: Duration::from_secs(30),
            #[cfg(feature = "servers")]
            serving: Serving::default(),
        }
    }
}

impl Options {
    /// Connects with this configuration. The default is `KUBECONFIG`, then the Pod's service account, then
    /// `~/.kube/config`.
    pub fn config(self, config: kube::Config) -> Self {
        Self { connecting: Connecting { source: ConfigSource::Given(Box::new(config)), ..self.connecting }, ..self }
    }

    /// Connects with this file, which is read again when the server refuses its credentials.
    pub fn kubeconfig(self, path: impl Into<PathBuf>) -> Self {
        Self {
            connecting: Connecting {
                source: ConfigSource::Found { kubeconfig: Some(path.into()), context: None },
                ..self.connecting
            },
            ..self
        }
    }

    /// Works in these namespaces only, wherever a declaration does not name its own. See also
    /// [`Handle::add_namespace`](crate::Handle::add_namespace).
    pub fn namespaces(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.namespaces.get_or_insert_default().extend(names.into_iter().map(Into::into));
        self
    }

    /// Works in the namespaces with these labels as they come and go. The start fails if
    /// [`namespaces`](Self::namespaces) is given too.
    ///
    /// Each has watches of its own. One that ceases to match is left as it is: nothing there is deleted or cleaned up. But
    /// one that is terminating is served until the operator's finalizers in it are done.
    pub fn namespace_selector(self, labels: impl Into<Labels>) -> Self {
        Self { namespace_selector: Some(labels.into()), ..self }
    }

    /// Where the operator's own Lease, Secret and Service are. The default is the Pod's namespace, or else the
    /// kubeconfig's.
    pub fn install_namespace(self, name: impl Into<String>) -> Self {
        Self { install_namespace: Some(name.into()), ..self }
    }

    /// Applies the operator's CRDs, and waits until they are served, before its caches start.
    pub fn install_crds(self, install: bool) -> Self {
        Self { install_crds: install, ..self }
    }

    /// Runs controllers and tasks only while this process holds the operator's [Lease](Self::leader_election_id).
    pub fn leader_elect(self, elect: bool) -> Self {
        Self { leader_elect: elect, ..self }
    }

    /// Has the replicas divide the primaries of each [`sharded`](crate::Controller::sharded) controller among them. One of
    /// them runs the other controllers and the tasks. It turns the election on, and uses its Lease and its timings.
    /// A later `shard(false)` leaves the election on, and a later `leader_elect(false)` alone fails the start.
    ///
    /// Replicas that shard and replicas that only elect never work at once, so a rolling update may turn it on or off.
    pub fn shard(self, shard: bool) -> Self {
        Self { shard, leader_elect: self.leader_elect || shard, ..self }
    }

    /// The Lease's name, if it is not the operator's. Give the `LeaderElectionID` of the operator that this one replaces,
    /// and the two never work at once.
    ///
    /// It is at most 253 of a-z, 0-9, '-' and '.', or the start fails. It does not turn the election on.
    pub fn leader_election_id(self, name: impl Into<String>) -> Self {
        Self { election_id: Some(name.into()), ..self }
    }

    /// Where the Lease is, if not in the [install namespace](Self::install_namespace).
    pub fn leader_election_namespace(self, name: impl Into<String>) -> Self {
        Self { election_namespace: Some(name.into()), ..self }
    }

    /// A standby takes a Lease that has not changed for `lease`. A leader gives up when it has not renewed for `renew`.
    /// Both try every `retry`. The defaults are 15, 10 and 2 s, and they must keep `lease > renew > 1.2 * retry`.
    pub fn leader_election_timings(self, lease: Duration, renew: Duration, retry: Duration) -> Self {
        Self { timings: Timings { lease, renew, retry }, ..self }
    }

    /// As [`ClientBuilder::request_timeout`](crate::ClientBuilder::request_timeout).
    pub fn request_timeout(self, limit: Duration) -> Self {
        Self { connecting: Connecting { request_timeout: limit, ..self.connecting }, ..self }
    }

    /// As [`ClientBuilder::rate_limit`](crate::ClientBuilder::rate_limit), for all of the operator's requests to its own
    /// cluster together. Other clusters have no limit.
    pub fn rate_limit(self, per_second: f64, burst: u32) -> Self {
        Self { connecting: Connecting { rate: Some(Rate { per_second, burst }), ..self.connecting }, ..self }
    }

    /// How long a cache, or another step of start-up, is retried before the operator fails. The default is 2 minutes.
    pub fn cache_sync_timeout(self, limit: Duration) -> Self {
        Self { connecting: Connecting { sync_timeout: limit, ..self.connecting }, ..self }
    }

    /// As [`ClientBuilder::hot_set_budget`](crate::ClientBuilder::hot_set_budget).
    pub fn hot_set_budget(mut self, bytes: usize) -> Self {
        self.connecting.hot_set_budget = Some(bytes);
        self
    }

    /// How long a stop waits for runs and tasks before it cancels them. The default is 30 s.
    pub fn shutdown_grace(self, limit: Duration) -> Self {
        Self { grace: limit.min(FOREVER), ..self }
    }

    pub(super) fn lease_name<'a>(&'a self, operator: &'a str) -> &'a str {
        self.election_id.as_deref().unwrap_or(operator)
    }

    pub(super) fn selector(&self) -> Result<Option<Selector>> {
        self.namespace_selector.clone().map(Labels::into_selector).transpose()
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.shard && !self.leader_elect {
            return Err(Error::config("sharding needs the election; leave that on, or do not shard"));
        }
        if self.selector()?.is_some() && self.namespaces.is_some() {
            return Err(Error::config("there are both namespaces and a namespace selector; keep one"));
        }
        if self.namespaces.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err(Error::config("`Options::namespaces` names none; leave it out to mean all"));
        }
        let mut names = self.namespaces.iter().flatten().chain(&self.install_namespace).chain(&self.election_namespace);
        names.try_for_each(|name| check_namespace(name))?;
        self.election_id.as_deref().map_or(Ok(()), check_lease_name)?;
        self.connecting.rate.map(|rate| rate.check("requests")).transpose()?;
        if self.connecting.sync_timeout.is_zero() {
            return Err(Error::config("a cache sync timeout of 0 would never start; give it one such as 2m"));
        }
        #[cfg(feature = "servers")]
        {
            self.serving.url.clone().transpose()?;
            if self.serving.ca_lifetime.is_some_and(|lifetime| lifetime < Duration::from_secs(6)) {
                return Err(Error::config("the webhook CA must last at least 6 s"));
            }
            if self.serving.metrics_cert_path.is_some() && !self.serving.is_metrics_secure {
                let fault = "the metrics have a certificate, but would be served without TLS; \
                             add --metrics-secure, or leave out --metrics-cert-path";
                return Err(Error::config(fault));
            }
        }
        self.timings.check()
    }
}

/// The server's rule, which does not limit the length of a part.
fn check_lease_name(name: &str) -> Result<()> {
    let is_part = |part: &str| {
        let allowed = part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        allowed && !part.is_empty() && !part.starts_with('-') && !part.ends_with('-')
    };
    if name.len() <= 253 && name.split('.').all(is_part) {
        return Ok(());
    }
    let remedy = "use at most 253 of a-z, 0-9, '-' and '.', as in 80807133.example.org";
    Err(Error::config(format!("the leader election id {name:?} cannot be a Lease's name; {remedy}")))
}

/// With port 0 the system chooses a free one, which the [`Handle`](crate::Handle) tells.
#[cfg(feature = "servers")]
impl Options {
    /// Serves `/healthz` and `/readyz` here.
    pub fn probe_address(mut self, address: SocketAddr) -> Self {
        self.serving.addresses.probes = Some(address);
        self
    }

    /// Serves `/metrics` here.
    pub fn metrics_address(mut self, address: SocketAddr) -> Self {
        self.serving.addresses.metrics = Some(address);
        self
    }

    /// Serves `/metrics` over TLS, and only to a caller whose bearer token the API server allows to `get` that path. It
    /// does not turn the [server](Self::metrics_address) on.
    ///
    /// The operator needs the right to create `tokenreviews` and `subjectaccessreviews`. A verdict is remembered for at
    /// most a minute. A caller whose review fails is refused.
    pub fn metrics_secure(mut self, secure: bool) -> Self {
        self.serving.is_metrics_secure = secure;
        self
    }

    /// Serves `/metrics` with `tls.crt` and `tls.key` from this directory, and follows their changes. The default is a
    /// self-signed certificate, which is new at each start.
    ///
    /// The start fails if the files are unusable, or without [`metrics_secure`](Self::metrics_secure).
    pub fn metrics_cert_path(mut self, directory: impl Into<PathBuf>) -> Self {
        self.serving.metrics_cert_path = Some(directory.into());
        self
    }

    /// Serves the operator's webhooks here, if it has any.
    pub fn webhook_address(mut self, address: SocketAddr) -> Self {
        self.serving.addresses.webhooks = Some(address);
        self
    }

    /// Serves the page that says why each object ran. It has no authentication, so keep it on loopback.
    pub fn debug_address(mut self, address: SocketAddr) -> Self {
        self.serving.addresses.debug = Some(address);
        self
    }

    /// Serves the debug page under this host name or IP address too, on any port. Without it, the page answers only to
    /// `localhost`, loopback and the address that it listens on.
    pub fn debug_host(mut self, host: impl Into<String>) -> Self {
        self.serving.debug_hosts.push(host.into());
        self
    }

    /// Serves `tls.crt` and `tls.key` from this directory, and follows their changes. The default is evenkeel's own CA.
    pub fn webhook_cert_path(mut self, directory: impl Into<PathBuf>) -> Self {
        self.serving.cert_path = Some(directory.into());
        self
    }

    /// Registers the webhooks at this URL, such as `https://127.0.0.1:9443`, in place of the operator's Service. Port 0
    /// means the port that the server listens on.
    pub fn webhook_url(mut self, url: impl Into<String>) -> Self {
        self.serving.url = Some(Url::parse(&url.into()));
        self
    }

    /// How long each generation of evenkeel's own CA lasts. The default is a year.
    pub fn webhook_ca_lifetime(mut self, lifetime: Duration) -> Self {
        self.serving.ca_lifetime = Some(lifetime);
        self
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("namespaces", &self.namespaces)
            .field("leader_elect", &self.leader_elect)
            .finish_non_exhaustive()
    }
}
