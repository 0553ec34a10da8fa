//! What a test cluster lacks: a StatefulSet controller, the orphan finalizer, a kubelet and a disruption controller.

mod budgets;
mod kubelet;
mod sets;

pub use budgets::Budget;
pub use kubelet::BROKEN_IMAGE;

use evenkeel::{Client, Watch};
use evenkeel_test::Cluster;
use futures_util::{StreamExt, stream::select};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod, policy::v1::PodDisruptionBudget};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, timeout_at},
};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// It serves one namespace until it is dropped.
pub struct StandIn {
    budget: watch::Sender<Budget>,
    task: JoinHandle<()>,
}

impl StandIn {
    /// A Pod takes up to `slowest` to start, and as long to stop.
    pub async fn start(cluster: &Cluster, namespace: &str, slowest: Duration, seed: u64) -> Self {
        let client = Client::builder("stand-in")
            .config(cluster.config())
            .cache(Watch::<StatefulSet>::new().namespaces([namespace]))
            .cache(Watch::<Pod>::new().namespaces([namespace]))
            .cache(Watch::<PodDisruptionBudget>::new().namespaces([namespace]));
        let client = client.connect().await.unwrap();
        let (budget, wanted) = watch::channel(Budget::Open);
        let (mut kubelet, mut budgets) = (kubelet::Kubelet::new(slowest, seed), budgets::Budgets::default());
        let workloads = select(client.changes::<StatefulSet>().map(drop), client.changes::<Pod>().map(drop));
        let mut changes =
            select(workloads, client.changes::<PodDisruptionBudget>().map(drop)).ready_chunks(100).boxed();
        let task = tokio::spawn(async move {
            loop {
                let budget = *wanted.borrow();
                report(sets::pass(&client).await);
                report(kubelet.pass(&client).await);
                report(budgets.pass(&client, budget).await);
                let latest = Instant::now() + Duration::from_secs(1);
                let _ = timeout_at(kubelet.next_due().map_or(latest, |due| due.min(latest)), changes.next()).await;
            }
        });
        Self { budget, task }
    }

    pub fn set_budget(&self, budget: Budget) {
        self.budget.send_replace(budget);
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A lost race is usual, and the next pass mends it.
fn report(outcome: Outcome) {
    use evenkeel::ErrorKind::{AlreadyExists, Conflict, NotFound};
    let Err(error) = outcome else { return };
    if !matches!(error.downcast_ref().map(evenkeel::Error::kind), Some(AlreadyExists | Conflict | NotFound)) {
        eprintln!("the stand-in will try again after: {error}");
    }
}

pub fn is_up(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|is| is.type_ == "Ready" && is.status == "True")
}

pub fn ordinal(pod: &Pod) -> i32 {
    pod.metadata.name.as_ref().unwrap().rsplit_once('-').unwrap().1.parse().unwrap()
}

pub fn image(pod: &Pod) -> &str {
    pod.spec.as_ref().unwrap().containers[0].image.as_ref().unwrap()
}

/// With Kubernetes' default, which the simulated server does not fill in.
pub fn replicas(set: &StatefulSet) -> i32 {
    set.spec.as_ref().unwrap().replicas.unwrap_or(1)
}

async fn pods_of(client: &Client, set: &StatefulSet) -> Result<Vec<Arc<Pod>>, evenkeel::Error> {
    Ok(client.list::<Pod>().labels(&set.spec.as_ref().unwrap().selector).await?.into_iter().collect())
}
