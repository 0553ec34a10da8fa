//! The StatefulSet controller, for `OnDelete` and `Parallel`, and the garbage collector's part in deleting a set.

use super::{Outcome, ordinal, pods_of, replicas};
use evenkeel::{Client, Key, is_terminating};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{Resource, ResourceExt};
use std::sync::Arc;

pub async fn pass(client: &Client) -> Outcome {
    let sets = client.list::<StatefulSet>().await?;
    for set in &sets {
        let pods = pods_of(client, set).await?;
        if is_terminating(set) { orphan(client, set, &pods).await? } else { control(client, set, &pods).await? }
    }
    // So a set that goes without orphaning its Pods takes them along.
    for pod in client.list::<Pod>().await? {
        let has_gone = |uid| !sets.iter().any(|set| set.uid().as_ref() == Some(uid));
        if !is_terminating(&pod) && pod.owner_references().iter().any(|owner| has_gone(&owner.uid)) {
            client.delete::<Pod>(Key::of(&*pod)).await?;
        }
    }
    Ok(())
}

async fn orphan(client: &Client, set: &Arc<StatefulSet>, pods: &[Arc<Pod>]) -> Outcome {
    for pod in pods.iter().filter(|pod| !pod.owner_references().is_empty()) {
        client.edit(pod, |pod| pod.metadata.owner_references = None).await?;
    }
    client.edit(set, |set| set.finalizers_mut().retain(|name| name != "orphan")).await?;
    Ok(())
}

async fn control(client: &Client, set: &StatefulSet, pods: &[Arc<Pod>]) -> Outcome {
    let owner = set.controller_owner_ref(&()).map(|owner| vec![owner]);
    for pod in pods.iter().filter(|pod| !is_terminating(pod)) {
        if ordinal(pod) >= replicas(set) {
            client.delete::<Pod>(Key::of(&**pod)).await?;
        } else if pod.owner_references().is_empty() {
            client.edit(pod, |pod| pod.metadata.owner_references = owner.clone()).await?;
        }
    }
    for missing in (0..replicas(set)).filter(|&wanted| !pods.iter().any(|pod| ordinal(pod) == wanted)) {
        let mut pod = pod_for(set, missing);
        pod.metadata.owner_references = owner.clone();
        client.create(pod).await?;
    }
    Ok(())
}

fn pod_for(set: &StatefulSet, ordinal: i32) -> Pod {
    let template = set.spec.as_ref().unwrap().template.clone();
    let (mut metadata, mut spec) = (template.metadata.unwrap(), template.spec.unwrap());
    (metadata.name, metadata.namespace) = (Some(format!("{}-{ordinal}", set.name_any())), set.namespace());
    // A Pod with no node would go at once, and never be seen terminating.
    spec.node_name = Some("node".into());
    spec.volumes = serde_json::from_value(serde_json::json!([{"name": "data", "emptyDir": {}}])).unwrap();
    Pod { metadata, spec: Some(spec), status: None }
}
