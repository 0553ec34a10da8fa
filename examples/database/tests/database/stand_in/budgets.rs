//! The disruption controller, which can be made to lie.

use super::{Outcome, is_up, replicas};
use evenkeel::{Client, Key};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::Pod,
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use std::{collections::BTreeMap, time::Duration};
use tokio::time::Instant;

/// How long a Pod counts as down after the server has charged its eviction, which may then have failed.
const CHARGE_LASTS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// It allows every eviction, so only the operator keeps the members up.
    Open,
    Truthful,
    Closed,
}

/// When each charge was first seen, by the name of its Pod.
#[derive(Default)]
pub struct Budgets(BTreeMap<String, Instant>);

impl Budgets {
    pub async fn pass(&mut self, client: &Client, mode: Budget) -> Outcome {
        for budget in client.list::<PodDisruptionBudget>().await? {
            let spec = budget.spec.as_ref().unwrap();
            let pods = client.list::<Pod>().labels(spec.selector.as_ref().unwrap()).await?;
            let up: Vec<String> = pods.iter().filter(|pod| is_up(pod)).map(|pod| pod.name_any()).collect();

            let mut charged =
                budget.status.as_ref().and_then(|status| status.disrupted_pods.clone()).unwrap_or_default();
            self.0.retain(|name, _| charged.contains_key(name));
            charged.retain(|name, _| {
                up.contains(name) && self.0.entry(name.clone()).or_insert_with(Instant::now).elapsed() < CHARGE_LASTS
            });

            let set = client.get::<StatefulSet>(Key::of(&*budget)).await?;
            let Some(IntOrString::Int(most)) = spec.max_unavailable else { return Err("no maxUnavailable".into()) };
            let (expected, healthy) = (set.as_deref().map_or(0, replicas), (up.len() - charged.len()) as i32);
            let desired = (expected - most).max(0);
            let allowed = match mode {
                Budget::Open => 100,
                Budget::Truthful if set.is_some() => (healthy - desired).max(0),
                Budget::Truthful | Budget::Closed => 0,
            };

            let old = budget.status.clone().unwrap_or_default();
            let status = PodDisruptionBudgetStatus {
                observed_generation: budget.metadata.generation,
                disrupted_pods: Some(charged).filter(|charged| !charged.is_empty()),
                disruptions_allowed: allowed,
                current_healthy: healthy,
                desired_healthy: desired,
                expected_pods: expected,
                ..old.clone()
            };
            if status != old {
                // An edit fails if the server has charged another eviction meanwhile.
                client.edit(&budget, |budget| budget.status = Some(status)).status().await?;
            }
        }
        Ok(())
    }
}
