//! An operator that runs a list of steps as Pods, one after the other.
//!
//! It has no controller. Each Workflow is one plain async function on a `Client`, and all of them wait through one
//! watch of Pods.

mod orphans;
mod run;
mod workflow;

pub use workflow::{Phase, Step, Workflow, WorkflowSpec, WorkflowStatus};

use evenkeel::{Handle, prelude::*};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use std::collections::HashSet;
use tokio::task::JoinSet;

/// Only Pods with this label are cached.
const LABEL: &str = "examples.evenkeel.dev/workflow-step";

/// The whole program.
pub fn operator() -> Operator {
    Operator::new("workflow")
        .crd::<Workflow>()
        .cache(Watch::<Workflow>::new())
        .cache(Watch::<Pod>::new().labels(LABEL))
        .uses(Access::<Pod>::write())
        .uses(Access::<Workflow>::subresource("status", &["patch"]))
        .uses(Access::<ConfigMap>::read_live())
        .task("workflows", run_all)
        .task("orphans", orphans::release_all)
}

async fn run_all(operator: Handle) -> Result<(), Failure> {
    // Changes first and the list second, so that no Workflow falls between them.
    let mut changes = operator.client().changes::<Workflow>();
    let mut found = Vec::from_iter(operator.client().list::<Workflow>().skip_undecodable().await?);
    let (mut tasks, mut running) = (JoinSet::new(), HashSet::new());
    loop {
        for workflow in found.drain(..).filter(|workflow| running.insert(workflow.uid())) {
            let operator = operator.clone();
            tasks.spawn(async move {
                if let Err(error) = run::to_its_end(&operator, &workflow).await {
                    tracing::warn!(workflow = %Key::of(&*workflow), "abandoned: {error}");
                }
                workflow.uid()
            });
        }
        tokio::select! {
            // A change may be older than our own writes, so the Workflow is read afresh.
            Some(change) = changes.next() => {
                let change = change?;
                match run::persist(|| operator.client().get(change.key())).await {
                    Ok(workflow) => found.extend(workflow),
                    Err(error) => tracing::warn!(workflow = %change.key(), "not started: {error}"),
                }
            }
            Some(uid) = tasks.join_next() => drop(running.remove(&uid?)),
            () = operator.stopping() => break,
        }
    }
    tasks.join_all().await;
    Ok(())
}
