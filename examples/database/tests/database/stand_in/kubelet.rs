//! The kubelet, and the store that it would run: Pods start and stop, and the members elect a leader.

use super::{Outcome, image, is_up, pods_of};
use database::ROLE;
use evenkeel::{Client, Key, Patch, is_terminating};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde_json::json;
use std::{collections::BTreeMap, time::Duration};
use tokio::time::Instant;

/// A Pod of this image never becomes ready.
pub const BROKEN_IMAGE: &str = "store:broken";

pub struct Kubelet {
    slowest: Duration,
    random: fastrand::Rng,
    /// When a Pod will have started, or stopped, by its UID and whether it is terminating.
    due: BTreeMap<(Option<String>, bool), Instant>,
}

impl Kubelet {
    pub fn new(slowest: Duration, seed: u64) -> Self {
        Self { slowest, random: fastrand::Rng::with_seed(seed), due: BTreeMap::new() }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due.values().copied().filter(|due| *due > Instant::now()).min()
    }

    pub async fn pass(&mut self, client: &Client) -> Outcome {
        for pod in client.list::<Pod>().await?.iter().filter(|pod| !is_up(pod)) {
            let later = || Instant::now() + self.slowest.mul_f64(self.random.f64());
            if *self.due.entry((pod.uid(), is_terminating(pod))).or_insert_with(later) > Instant::now() {
                continue;
            }
            if is_terminating(pod) {
                remove(client, pod).await;
            } else if image(pod) != BROKEN_IMAGE {
                let ready = json!({"type": "Ready", "status": "True"});
                let status = json!({"phase": "Running", "podIP": "127.0.0.1", "conditions": [ready]});
                client.patch::<Pod>(Key::of(&**pod), Patch::merge(json!({"status": status}))).status().await?;
            }
        }
        for set in client.list::<StatefulSet>().await? {
            let mut up = pods_of(client, &set).await?;
            up.retain(|pod| is_up(pod));
            if !up.iter().any(|pod| pod.labels().contains_key(ROLE))
                && let Some(winner) = self.random.choice(&up)
            {
                client.edit(winner, |pod| drop(pod.labels_mut().insert(ROLE.into(), "leader".into()))).await?;
            }
        }
        Ok(())
    }
}

async fn remove(client: &Client, pod: &Pod) {
    let that_one = Preconditions { uid: pod.uid(), resource_version: None };
    let at_once = DeleteParams::default().grace_period(0).preconditions(that_one);
    // It may have gone in an earlier pass. If it has not, a later one tries again.
    let _ = Api::<Pod>::namespaced(client.kube(), &pod.namespace().unwrap()).delete(&pod.name_any(), &at_once).await;
}
