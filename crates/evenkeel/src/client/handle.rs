use super::{changes::Changes, lineage::Lineage, macros::verbs, scope::Scope, wait::Wait};
use crate::{
    cluster::{Connection, status::CacheStatus},
    model::{Call, Key, Kind, Object, upstream::kube},
};
use std::{fmt, sync::Arc};

/// Reads and writes objects. It needs no controller.
///
/// A kind that was given a [`Watch`](crate::Watch) is read from a cache, and any other kind from the server. For a
/// cached kind, once a write has succeeded every read reflects it or something newer, and no read goes back to an
/// older state. A read never starts a watch.
///
/// Each verb returns a builder, which does nothing until it is awaited. Dropping a read cancels it. A write that has
/// been polled goes on to its end even if it is dropped, so that the cache hears of it, and a later write to that
/// object waits for it.
///
/// Clones share everything. The watches stop when the last clone is dropped.
///
/// ```no_run
/// use evenkeel::{Client, Watch, k8s_openapi::api::core::v1::Pod};
///
/// # async fn example() -> Result<(), evenkeel::Error> {
/// let client = Client::builder("pod-counter").cache(Watch::<Pod>::new()).connect().await?;
/// let pods = client.list::<Pod>().labels([("app", "web")]).await?;
/// println!("{} web Pods", pods.len());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Lineage>);

impl Client {
    verbs!();

    /// Waits until `until` holds of a cached object, or of its absence, and returns that state.
    ///
    /// The present state is checked first. The wait survives broken watches and restarts, and has no deadline unless it
    /// is given one. All waiters share the kind's one watch. A state that passes quickly may not be seen.
    pub fn wait_for<T: Object>(
        &self,
        key: impl Into<Key>,
        until: impl FnMut(Option<&T>) -> bool + Send + 'static,
    ) -> Wait<T> {
        Wait::new(self.scope(), key.into(), Box::new(until))
    }

    /// Every change to a cached kind from now on, this client's own writes included.
    ///
    /// To see what is there as well, call this first and [`list`](Self::list) second.
    pub fn changes<T: Object>(&self) -> Changes<T> {
        Changes::new(self.0.clone(), None)
    }

    /// Asks the server for a kind's plural and scope. It fails with [`UnknownKind`](crate::ErrorKind::UnknownKind) if the
    /// server has no such kind.
    pub fn discover(&self, api_version: &str, kind: &str) -> Call<Kind> {
        self.scope().discover(api_version, kind)
    }

    /// The size and health of each cache that this client reads.
    pub fn caches(&self) -> Vec<CacheStatus> {
        self.0.present().caches.iter().map(|used| used.cache.status()).collect()
    }

    /// The underlying client, for logs, exec and the rest. Its writes count as somebody else's, and it never retries.
    /// Under an election, a controller's or a leader task's is refused its writes once the Lease is lost.
    pub fn kube(&self) -> kube::Client {
        self.0.bare.kube()
    }

    #[inline]
    pub(crate) fn scope(&self) -> Scope {
        Scope::of(self.0.present())
    }

    pub(crate) fn connection(&self) -> &Arc<Connection> {
        &self.0.bare.connection
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("field_manager", &self.0.bare.manager).finish_non_exhaustive()
    }
}
