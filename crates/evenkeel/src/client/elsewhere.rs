use super::{
    handle::Client,
    lineage::Lineage,
    macros::verbs,
    own::Own,
    prune::Prune,
    remote::{Remote, visit},
    run::RunState,
    scope::Scope,
    state::Layout,
};
use crate::model::{Call, Kind, Object};
use serde::Serialize;
use std::{fmt, sync::Arc};

/// One run's calls in another cluster or as another identity, from [`Context::cluster`](crate::Context::cluster).
///
/// All that holds of a [`Context`](crate::Context) holds here: reading is subscribing, reads reflect the run's writes, an
/// apply that would change nothing is not sent, and the Lease guards every write. A bare name means the namespace that has
/// the name of the primary's.
///
/// No kind needs a declaration. The first read or `own` of one starts its watch, which stops about a minute after the last
/// primary has ceased to depend on it. Once the cluster is found to be down, calls that need it fail at once.
#[derive(Clone)]
pub struct RemoteContext {
    scope: Scope,
    run: Arc<RunState>,
}

impl RemoteContext {
    pub(crate) fn open(run: Arc<RunState>, remote: Remote) -> Call<Self> {
        Call::new(async move { Ok(Self { scope: visit(&run, &remote).await?, run }) })
    }

    verbs!();

    /// As [`Context::own`](crate::Context::own). The child is held [by label](crate::Access::by_label), and deleted with its
    /// primary. For another cluster, declare [`Controller::owns_remotely`](crate::Controller::owns_remotely).
    pub fn own<T: Object + Serialize>(&self, child: T) -> Own<T> {
        Own::new(self.scope(), self.run.clone(), child)
    }

    /// Deletes the children of this kind here that this run did not try to own. See also
    /// [`Context::prune_all`](crate::Context::prune_all).
    pub fn prune<T: Object>(&self) -> Prune<T> {
        Prune::new(self.scope(), self.run.clone())
    }

    /// As [`Context::discover`](crate::Context::discover), in this cluster.
    pub fn discover(&self, api_version: &str, kind: &str) -> Call<Kind> {
        self.scope().discover(api_version, kind)
    }

    /// A client there that outlives the run, for background work. It has no caches. It has the credentials that a run
    /// has last read, and fails for good once the cluster has been replaced.
    pub fn client(&self) -> Client {
        let bare = self.scope.client.in_cluster(&self.scope.client.connection);
        let link = self.scope.venue.as_ref().and_then(|venue| venue.link.clone());
        let client = Lineage::fixed(bare.keeping(link), Layout::default());
        Client(self.scope.draft().map(|draft| client.drafting(draft)).unwrap_or(client))
    }

    fn scope(&self) -> Scope {
        self.scope.clone()
    }
}

impl fmt::Debug for RemoteContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let destination = self.scope.venue.as_ref().map(|venue| venue.destination.to_string());
        f.debug_struct("RemoteContext").field("place", &destination).finish_non_exhaustive()
    }
}
