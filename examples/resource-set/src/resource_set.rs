//! The custom resource.

use evenkeel::conditions::{Condition, Conditions};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Manifests, and where they should be. A namespaced one goes to each selected namespace, and any other to each cluster.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v1", kind = "ResourceSet", status = "ResourceSetStatus")]
#[kube(printcolumn = r#"{"name": "Applied", "type": "string", "jsonPath": ".status.conditions[0].status"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[0].message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSetSpec {
    /// An empty selector means every namespace.
    pub namespace_selector: LabelSelector,
    /// Where the manifests are.
    pub sources: Vec<Source>,
    /// The clusters that should have them. Without it, that is the operator's own, and an empty list is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Vec<ClusterSecret>>,
}

/// A Secret whose key `value` is a kubeconfig, as in Cluster API.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ClusterSecret {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

/// An object whose values are manifests, as YAML or JSON.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Source {
    /// Its kind.
    pub kind: SourceKind,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

/// What can hold manifests.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum SourceKind {
    /// A ConfigMap's `data`.
    ConfigMap,
    /// A Secret's `data`.
    Secret,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// What the operator last made of a ResourceSet.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct ResourceSetStatus {
    /// `Applied`, with the reason `Applied`, `SourceMissing`, `Malformed`, `Refused`, `Unreachable` or `NotPruned`.
    pub conditions: Vec<Condition>,
    /// Where the manifests were last applied, in any of the clusters.
    pub namespaces: Vec<String>,
}

impl ResourceSetStatus {
    pub(crate) fn of(set: &ResourceSet, reason: &str, message: String) -> Self {
        let previous = set.status.clone().unwrap_or_default();
        let conditions = Conditions::new(&previous.conditions, set.metadata.generation);
        Self { conditions: conditions.set("Applied", reason == "Applied", reason, message).into_vec(), ..previous }
    }
}
