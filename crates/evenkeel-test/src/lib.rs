//! Simulated and real Kubernetes control planes and a fault proxy, for testing controllers on Linux and macOS.
//!
//! A [`Cluster`] runs etcd and kube-apiserver on loopback. Within [`simulate`] it is a server in memory, on virtual
//! time, and the same test body runs on either. A [`Proxy`] stands between it and the code under test, counts requests,
//! and holds, cuts or answers those that a [`Match`] selects. A [`Sweep`] tries such faults at each of an operator's
//! writes.
//!
//! ```no_run
//! use evenkeel_test::{Cluster, Match, Proxy, Reply};
//! use k8s_openapi::api::core::v1::ConfigMap;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::shared().await?;
//! let namespace = cluster.namespace("example").await?;
//! let proxy = Proxy::start(cluster.config()).await?;
//! let maps = kube::Api::<ConfigMap>::namespaced(proxy.config().try_into()?, &namespace);
//!
//! let denied = proxy.respond(Match::list("configmaps"), Reply::status(403));
//! assert!(maps.list(&Default::default()).await.is_err());
//! denied.lift();
//! assert!(maps.list(&Default::default()).await.is_ok());
//! assert_eq!(proxy.count(Match::list("configmaps")), 2);
//! # Ok(()) }
//! ```
//!
//! # Binaries
//!
//! A real cluster takes its binaries from the first of these that has them, and reports an install on standard error:
//!
//! 1. The directory that `KUBEBUILDER_ASSETS` names. If that is set, nothing else is tried.
//! 2. The cache, `evenkeel/control-plane` in `XDG_CACHE_HOME` or `~/.cache`.
//! 3. conda-forge, through `micromamba`, `mamba` or `conda`.
//! 4. The official envtest archive, through `curl` and `tar`, checked against its SHA-512. It has no controller
//!    manager. `EVENKEEL_ENVTEST_MIRROR` names a URL that has `envtest-releases.yaml` and the archives under it.
//!
//! `EVENKEEL_KUBERNETES_VERSION` chooses the version for the last three, such as `1.30` or `1.34.3`. The default
//! is 1.34.
//!
//! # Features
//!
//! `ring` (the default) or `aws-lc-rs` is the TLS provider, which is installed for the process if it has none yet.
//! The crate enables no version feature of `k8s-openapi`: the crate that uses it chooses one.

#[cfg(not(unix))]
compile_error!("evenkeel-test runs on Linux and macOS only");
#[cfg(not(any(feature = "ring", feature = "aws-lc-rs")))]
compile_error!("evenkeel-test needs a TLS provider: enable its feature `ring` or `aws-lc-rs`");

mod assets;
mod cluster;
mod direct;
mod error;
mod kubeconfig;
mod process;
mod proxy;
#[doc(hidden)]
pub mod scrape;
mod scratch;
mod settled;
mod simulate;
#[doc(hidden)]
pub mod simulated;
#[doc(hidden)]
pub mod supervisor;
mod sweep;
mod tls;
mod upstream;
mod wait;
mod world;

pub use cluster::{Backup, Cluster, ClusterBuilder, Identity};
pub use direct::{Proposal, convert};
pub use error::Error;
pub use kubeconfig::inline_kubeconfig;
pub use proxy::{Fault, Match, Proxy, Reply, Request};
pub use settled::assert_settles;
pub use simulate::simulate;
pub use sweep::{Scene, Sweep};
pub use wait::eventually;
