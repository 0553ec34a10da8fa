//! The custom resource.

use evenkeel::{
    Failure,
    conditions::{Condition, Conditions},
};
use k8s_openapi::api::apps::v1::Deployment;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A web site whose files are the keys of a ConfigMap.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
#[kube(doc = "A web site whose files are the keys of a ConfigMap.")]
#[kube(printcolumn = r#"{"name": "Content", "type": "string", "jsonPath": ".spec.content"}"#)]
#[kube(printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[0].status"}"#)]
#[kube(printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct SiteSpec {
    /// The name of a ConfigMap in the same namespace.
    pub content: String,
    /// How many servers to run.
    #[serde(default = "default_replicas")]
    pub replicas: i32,
    /// The CPU request of each server.
    #[serde(default = "default_cpu")]
    pub cpu: String,
}

fn default_replicas() -> i32 {
    1
}

fn default_cpu() -> String {
    "100m".into()
}

impl SiteSpec {
    /// Serves this ConfigMap, with the defaults.
    pub fn serving(content: &str) -> Self {
        Self { content: content.into(), replicas: default_replicas(), cpu: default_cpu() }
    }
}

/// What the operator last made of a Site.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SiteStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// `Ready`, with the reason `ContentMissing`, `Progressing` or `Available`.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

impl SiteStatus {
    /// Its ConfigMap does not exist.
    pub fn waiting(site: &Site) -> Self {
        Self::ready(site, false, "ContentMissing", format!("the ConfigMap {} does not exist", site.spec.content))
    }

    /// As ready as its Deployment is.
    pub fn of(site: &Site, deployment: &Deployment) -> Self {
        let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
        let available = ready >= site.spec.replicas;
        let reason = if available { "Available" } else { "Progressing" };
        Self::ready(site, available, reason, format!("{ready} of {} servers are ready", site.spec.replicas))
    }

    pub(crate) fn stuck(site: &Site, failure: &Failure) -> Self {
        Self::ready(site, false, "Progressing", failure.to_string())
    }

    fn ready(site: &Site, ready: bool, reason: &str, message: String) -> Self {
        let (generation, previous) = (site.metadata.generation, site.status.as_ref());
        let conditions = Conditions::new(previous.map_or(&[], |status| &status.conditions), generation);
        Self { observed_generation: generation, conditions: conditions.set("Ready", ready, reason, message).into_vec() }
    }
}
