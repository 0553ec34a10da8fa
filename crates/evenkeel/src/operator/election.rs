//! How an operator's replicas decide who works.

use super::{
    campaign::Campaign, checked::CheckedOperator, options::Options, process::Process, sharing::Sharing, term::Term,
};
use crate::{
    cluster::Connection,
    controller::tenancy::Tenancy,
    model::{Key, Result},
};
use evenkeel_core::{election::Fence, sharding::Terms};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

pub(super) enum Election {
    OneLeads(Box<Campaign>),
    AllShare(Box<Sharing>),
}

impl Election {
    /// `None` if there is to be none. `home` is the operator's own namespace.
    pub fn new(
        connection: &Arc<Connection>,
        operator: &CheckedOperator,
        options: &Options,
        home: &str,
    ) -> Option<Self> {
        let (name, timings) = (&operator.name, options.timings);
        let lease = Key::from_parts(options.election_namespace.as_deref().unwrap_or(home), options.lease_name(name));
        if options.shard {
            let sharded = operator.controllers.iter().filter(|it| it.settings.is_sharded).map(|it| it.name.to_string());
            let terms = Terms::new(sharded.collect(), served_namespaces(options));
            return Some(Self::AllShare(Box::new(Sharing::new(connection, name, lease, timings, terms))));
        }
        let fence = options.leader_elect.then(|| Arc::new(Fence::new(connection.id, lease)))?;
        Some(Self::OneLeads(Box::new(Campaign::new(connection, name, timings, fence))))
    }

    /// That of what only one replica does.
    pub fn term(&self) -> Arc<Term> {
        match self {
            Self::OneLeads(campaign) => campaign.term.clone(),
            Self::AllShare(sharing) => sharing.term.clone(),
        }
    }

    pub fn tenancy(&self) -> Option<Arc<Tenancy>> {
        if let Self::AllShare(sharing) = self { Some(sharing.tenancy.clone()) } else { None }
    }

    #[cfg(feature = "servers")]
    pub fn leader(&self) -> tokio::sync::watch::Receiver<String> {
        match self {
            Self::OneLeads(campaign) => campaign.holder.subscribe(),
            Self::AllShare(sharing) => sharing.leader.subscribe(),
        }
    }

    pub async fn run(self, process: Arc<Process>, resign: CancellationToken) -> Result<()> {
        match self {
            Self::OneLeads(campaign) => campaign.run(process, resign).await,
            Self::AllShare(sharing) => sharing.run(process, resign).await,
        }
    }
}

/// It is stored on the Lease, where other releases compare it with theirs.
fn served_namespaces(options: &Options) -> String {
    let names = options.namespaces.iter().flatten().cloned();
    let selector = options.namespace_selector.clone().and_then(|labels| labels.into_selector().ok());
    let parts = Vec::from_iter(names.chain(selector.map(|selector| format!("{{{selector}}}"))));
    if parts.is_empty() && options.namespaces.is_none() { "*".into() } else { parts.join(",") }
}
