//! The part of the cluster that the demo has to play.

use super::NAMESPACE;
use crate::ui;
use evenkeel::{Client, Error, ErrorKind, Key, Object, Patch, kube::ResourceExt};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use serde_json::{Value, json};
use std::time::Duration;

#[derive(Clone)]
pub struct Kubelet {
    pub client: Client,
    /// Without a controller manager there are no Pods, and it marks the Deployments instead.
    pub has_pods: bool,
}

impl Kubelet {
    /// Marks as ready whatever is not, and names each.
    pub async fn pass(&self) -> Result<Vec<String>, Error> {
        let mut marked = Vec::new();
        if self.has_pods {
            for pod in self.client.list::<Pod>().namespace(NAMESPACE).await?.iter().filter(|pod| !is_ready(pod)) {
                let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                marked.extend(self.mark::<Pod>("Pod", &pod.name_any(), status).await?);
            }
            return Ok(marked);
        }
        for deployment in self.client.list::<Deployment>().namespace(NAMESPACE).await?.iter() {
            let generation = deployment.metadata.generation;
            if deployment.status.as_ref().and_then(|status| status.observed_generation) != generation {
                let count = deployment.spec.as_ref().and_then(|spec| spec.replicas);
                let status = json!({"observedGeneration": generation, "replicas": count, "readyReplicas": count});
                marked.extend(self.mark::<Deployment>("Deployment", &deployment.name_any(), status).await?);
            }
        }
        Ok(marked)
    }

    pub async fn keep_running(&self) {
        let mut failing = false;
        loop {
            let result = self.pass().await;
            if let (Err(error), false) = (&result, failing) {
                ui::warning(format_args!("cannot play the kubelet, and will go on trying: {error}"));
            }
            failing = result.is_err();
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn mark<K: Object>(&self, kind: &str, name: &str, status: Value) -> Result<Option<String>, Error> {
        let patch = Patch::merge(json!({"status": status}));
        match self.client.patch::<K>(Key::new(NAMESPACE, name), patch).status().await {
            Ok(_) => Ok(Some(format!("{kind} {name}"))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
