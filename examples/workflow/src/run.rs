//! One Workflow, from where its status says that it is.

use crate::{LABEL, Phase, Step, Workflow, WorkflowStatus};
use evenkeel::{Client, Error, ErrorKind, Handle, Patch, kube::Resource, prelude::*};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::json;
use std::time::Duration;

pub const FINALIZER: &str = "examples.evenkeel.dev/unrecorded-step";

pub async fn to_its_end(operator: &Handle, workflow: &Workflow) -> Result<(), Failure> {
    let (client, status) = (operator.client(), workflow.status.clone().unwrap_or_default());
    if status.phase != Phase::Running {
        return Ok(());
    }
    for (step, number) in workflow.spec.steps.iter().zip(1..).filter(|(_, number)| *number >= status.started) {
        let key = pod_key(workflow, number);
        let fail = |cause: String| record(client, workflow, Phase::Failed, number, format!("step {number} {cause}"));
        if number > status.started {
            // Defaults a moment old will do, so the API server may answer from its own cache.
            let defaults = Key::new(key.namespace().unwrap_or_default(), "workflow-defaults");
            let defaults = persist(|| client.get::<ConfigMap>(&defaults).freshness(Freshness::Any)).await?;
            let pod = pod_for(workflow, step, &key, defaults.as_deref())?;
            match persist(|| client.create(pod.clone())).await {
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    return Ok(fail(format!("could not start: {error}")).await?);
                }
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                _ => {}
            }
        }
        // Until the start is on record, the Pod is the only proof of it, and its finalizer keeps it.
        let recorded = record(client, workflow, Phase::Running, number, format!("step {number} is running")).await;
        release(client, &key).await?;
        recorded?;
        // Failing a Workflow for a missing Pod cannot be undone, so this read goes to the source.
        persist(|| client.get::<Pod>(&key).freshness(Freshness::Latest)).await?;
        // From the cache. Expired versions and restarts of the API server never reach this code.
        let ended =
            client.wait_for::<Pod>(&key, |pod| pod.is_none_or(|pod| matches!(phase(pod), "Succeeded" | "Failed")));
        let pod = tokio::select! {
            pod = ended.into_future() => pod?,
            () = operator.stopping() => return Ok(()),
        };
        match pod.as_deref().map(phase) {
            Some("Succeeded") => {}
            Some(_) => return Ok(fail(format!("failed; see the Pod {}", key.name())).await?),
            None => return Ok(fail("has lost its Pod".into()).await?),
        }
    }
    let steps = workflow.spec.steps.len().try_into()?;
    Ok(record(client, workflow, Phase::Succeeded, steps, "every step succeeded".into()).await?)
}

async fn record(
    client: &Client,
    workflow: &Workflow,
    phase: Phase,
    started: u32,
    message: String,
) -> Result<(), Error> {
    let patch = json!({"metadata": {"uid": workflow.uid()}, "status": WorkflowStatus { phase, started, message }});
    persist(|| client.patch::<Workflow>(Key::of(workflow), Patch::merge(&patch)).status()).await.map(drop)
}

/// Repeats a call, which must be safe to repeat, through an outage of any length.
pub async fn persist<T, Call: IntoFuture<Output = Result<T, Error>>>(call: impl Fn() -> Call) -> Result<T, Error> {
    use ErrorKind::{Forbidden, OutcomeUnknown, Timeout, Unavailable};
    loop {
        match call().await {
            // A full quota is `Forbidden`, and passes too.
            Err(error) if matches!(error.kind(), Unavailable | Timeout | OutcomeUnknown | Forbidden) => {
                tracing::warn!("{error}; retrying");
            }
            result => return result,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Takes the finalizer off a Pod, unless that has gone.
pub async fn release(client: &Client, pod: &Key) -> Result<(), Error> {
    let patch = Patch::strategic(json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}));
    match persist(|| client.patch::<Pod>(pod, patch.clone())).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// The UID keeps the Pods of an earlier Workflow of this name apart.
fn pod_key(workflow: &Workflow, number: u32) -> Key {
    let stem = format!("{:.40}", workflow.name_any().replace('.', "-"));
    Key::new(
        workflow.namespace().unwrap_or_default(),
        format!("{stem}-{:.8}-{number}", workflow.uid().unwrap_or_default()),
    )
}

fn pod_for(workflow: &Workflow, step: &Step, key: &Key, defaults: Option<&ConfigMap>) -> serde_json::Result<Pod> {
    let variables = defaults.iter().flat_map(|defaults| &defaults.data).flatten();
    let env: Vec<_> = variables.map(|(name, value)| json!({"name": name, "value": value})).collect();
    serde_json::from_value(json!({
        "metadata": {
            "namespace": key.namespace(),
            "name": key.name(),
            "labels": {LABEL: ""},
            "finalizers": [FINALIZER],
            "ownerReferences": [workflow.controller_owner_ref(&())],
        },
        "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "step", "image": step.image, "command": step.command, "env": env}],
        },
    }))
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}
