//! Where a run works beside its own cluster and identity, and what it has done there.

use super::state::ClientState;
use crate::{
    cluster::{Connection, remote::RemoteLink, watch::CheckedWatch},
    model::{ClusterName, Destination, HashMap, Kind},
};
use evenkeel_core::write::{ChildScope, Intentions};
use std::{collections::BTreeSet, sync::Arc};

/// Another cluster, or another identity. Its server alone decides what may be done there.
pub(crate) struct Venue {
    pub destination: Destination,
    /// Those that are watched. `None` is all.
    pub namespaces: Option<BTreeSet<String>>,
    /// For the kinds that are not cached whole.
    pub watches: Vec<CheckedWatch>,
    pub link: Option<Arc<RemoteLink>>,
}

#[derive(Default)]
pub(crate) struct Visits {
    /// For one run, a name means one cluster.
    pub connections: HashMap<ClusterName, Arc<Connection>>,
    pub intentions: Intentions,
    /// The undeclared kinds that it has tried to own, each with its scope's client and venue.
    pub owned: Vec<(Kind, Arc<ClientState>, Option<Arc<Venue>>)>,
    /// The places that the primary is known to record.
    pub recorded: Vec<ChildScope>,
}
