//! The custom resource.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Steps that run in order, each at most once.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v1", kind = "Workflow", namespaced, status = "WorkflowStatus")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
pub struct WorkflowSpec {
    /// They cannot be changed.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "steps cannot change"}]))]
    pub steps: Vec<Step>,
}

/// One Pod. Its environment is the ConfigMap `workflow-defaults`, if the namespace has one.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Step {
    /// The container image.
    pub image: String,
    /// The command, if it is not the image's own.
    #[serde(default)]
    pub command: Vec<String>,
}

/// How far a Workflow has come.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct WorkflowStatus {
    /// Whether it has ended, and how.
    pub phase: Phase,
    /// How many steps have been started.
    pub started: u32,
    /// The same, for people.
    pub message: String,
}

/// Whether a Workflow has ended, and how.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Phase {
    /// It has not ended.
    #[default]
    Running,
    /// Every step succeeded.
    Succeeded,
    /// A step failed, or its Pod went before it had finished.
    Failed,
}
