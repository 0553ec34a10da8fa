//! The custom resources, and what every operator wants for a Site.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, PodSpec, PodStatus, Service},
};
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The API group of both kinds.
pub const GROUP: &str = "bench.evenkeel.dev";

/// A Pod's content in a custom resource, which the server sends only as JSON.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "bench.evenkeel.dev", version = "v1", kind = "Widget", namespaced, status = "PodStatus")]
#[kube(schema = "disabled")]
pub struct WidgetSpec {
    /// As a Pod's spec.
    pub pod: PodSpec,
}

/// A web site, as in the example of that name.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "bench.evenkeel.dev", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
#[kube(schema = "disabled")]
pub struct SiteSpec {
    /// The name of a ConfigMap.
    pub content: String,
    /// How many servers to run.
    pub replicas: i32,
}

/// What an operator last made of a Site.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SiteStatus {
    observed_generation: i64,
    ready_replicas: i32,
}

impl Site {
    /// Its status, given its Deployment.
    pub fn status_from(&self, deployment: &Deployment) -> SiteStatus {
        SiteStatus {
            observed_generation: self.metadata.generation.unwrap_or_default(),
            ready_replicas: deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default(),
        }
    }

    /// The Deployment that it should have.
    pub fn deployment(&self, content: &ConfigMap) -> serde_json::Result<Deployment> {
        serde_json::from_value(json!({
            "metadata": { "name": self.name_any(), "labels": self.child_labels() },
            "spec": {
                "replicas": self.spec.replicas,
                "selector": { "matchLabels": self.child_labels() },
                "template": {
                    "metadata": {
                        "labels": self.child_labels(),
                        "annotations": { "content-version": content.resource_version() },
                    },
                    "spec": {
                        "containers": [{
                            "name": "server",
                            "image": "nginx:1.29-alpine",
                            "ports": [{ "containerPort": 80 }],
                            "resources": { "requests": { "cpu": "100m" } },
                            "volumeMounts": [{ "name": "content", "mountPath": "/usr/share/nginx/html" }],
                        }],
                        "volumes": [{ "name": "content", "configMap": { "name": content.name_any() } }],
                    },
                },
            },
        }))
    }

    /// The Service that it should have. It is headless, so that a kept cluster never runs out of addresses.
    pub fn service(&self) -> serde_json::Result<Service> {
        serde_json::from_value(json!({
            "metadata": { "name": self.name_any(), "labels": self.child_labels() },
            "spec": { "clusterIP": "None", "selector": self.child_labels(), "ports": [{ "name": "http", "port": 80 }] },
        }))
    }

    fn child_labels(&self) -> Value {
        json!({ "bench.evenkeel.dev/site": self.name_any() })
    }
}
