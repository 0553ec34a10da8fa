//! The members of a store, and the one step that is safe to take next. Nothing here reaches the cluster.

use crate::{
    children::{REVISION, revision},
    database::Database,
};
use evenkeel::{Listing, is_terminating};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

/// The label that the store itself sets to `leader` on the Pod that leads.
pub const ROLE: &str = "examples.evenkeel.dev/role";

pub enum Step<'a> {
    /// For the member of this ordinal to be ready, or to have left.
    Wait(i32),
    Restart(&'a Arc<Pod>),
    Scale(i32),
    Rest,
}

/// Each Pod by its ordinal.
pub struct Members(BTreeMap<i32, Arc<Pod>>);

impl Members {
    pub fn new(database: &Database, pods: Listing<Pod>) -> Self {
        let prefix = format!("{}-", database.name_any());
        let ordinal = |pod: &Pod| pod.name_any().strip_prefix(&prefix)?.parse::<u16>().ok();
        Self(pods.into_iter().filter_map(|pod| Some((ordinal(&pod)?.into(), pod))).collect())
    }

    /// The fewest replicas with which a StatefulSet keeps them all.
    pub fn span(&self) -> i32 {
        self.0.keys().last().map_or(0, |highest| highest + 1)
    }

    pub fn leader(&self) -> Option<&Arc<Pod>> {
        self.0.values().find(|pod| is_up(pod) && leads(pod))
    }

    /// `size` is the StatefulSet's count of replicas.
    pub fn next_step(&self, database: &Database, size: i32) -> Step<'_> {
        if let Some((&leaving, _)) = self.0.range(size..).next() {
            return Step::Wait(leaving);
        }
        // One that is down goes first, so that a rollout can mend a bad image. The leader goes last.
        let revision = revision(database);
        let outdated = self.0.iter().filter(|(_, pod)| pod.annotations().get(REVISION) != Some(&revision));
        let next = outdated.min_by_key(|&(ordinal, pod)| (is_up(pod), leads(pod), Reverse(ordinal)));

        let mut down = (0..size).filter(|ordinal| !self.0.get(ordinal).is_some_and(is_up));
        let is_next = |ordinal| next.is_some_and(|(&next, pod)| next == ordinal && !is_terminating(pod));
        if let Some(other) = down.find(|&ordinal| !is_next(ordinal)) {
            return Step::Wait(other);
        }
        match next {
            // Restarts come before scaling, because no budget can keep a late eviction apart from a member that leaves.
            Some((_, pod)) => Step::Restart(pod),
            None if size < database.spec.replicas => Step::Scale(database.spec.replicas),
            None if size > database.spec.replicas => Step::Scale(size - 1),
            None => Step::Rest,
        }
    }
}

fn is_up(pod: &Arc<Pod>) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !is_terminating(pod) && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn leads(pod: &Pod) -> bool {
    pod.labels().get(ROLE).is_some_and(|role| role == "leader")
}
