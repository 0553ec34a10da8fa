//! The custom resource.

use evenkeel::conditions::{Condition, Conditions};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A replicated store.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.evenkeel.dev", version = "v1", kind = "Database", namespaced, status = "DatabaseStatus")]
#[kube(doc = "A replicated store.")]
#[kube(printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[0].status"}"#)]
#[kube(printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#)]
#[kube(printcolumn = r#"{"name": "Backup", "type": "date", "jsonPath": ".status.lastBackup.finished"}"#)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseSpec {
    /// The store's image. A change restarts the members one at a time, and the leader last.
    pub image: String,
    /// How many members to run.
    #[schemars(range(min = 1, max = 99))]
    pub replicas: i32,
    /// The size of each new volume, such as `10Gi`. Those that exist keep theirs.
    pub storage: String,
    /// The port that the store listens on. A change restarts the members too.
    #[serde(default = "default_port")]
    #[schemars(range(min = 1))]
    pub port: u16,
    /// The namespaces that get a copy of the credentials, as the Secret `<namespace>.<name>`.
    #[serde(default)]
    pub client_namespaces: Vec<String>,
    /// The time from one backup to the next. Without it there are none.
    #[schemars(range(min = 1))]
    pub backup_every_seconds: Option<u32>,
    /// Makes the operator leave this store alone.
    #[serde(default)]
    pub paused: bool,
}

fn default_port() -> u16 {
    7070
}

/// What the operator last made of a Database.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// `Ready`, with the reason `Available`, `Progressing` or `Blocked`.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The newest backup that is complete.
    pub last_backup: Option<Backup>,
}

/// A backup that is complete.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Backup {
    /// Its name in the archive.
    pub name: String,
    /// When the operator saw it end.
    pub finished: Time,
}

/// How far the members are from the spec.
pub(crate) enum Stage {
    Available,
    Progressing(String),
    Blocked(String),
}

impl DatabaseStatus {
    pub(crate) fn of(database: &Database, stage: Stage, last_backup: Option<Backup>) -> Self {
        let (ready, reason, message) = match stage {
            Stage::Available => (true, "Available", "every member is ready and up to date".into()),
            Stage::Progressing(message) => (false, "Progressing", message),
            Stage::Blocked(message) => (false, "Blocked", message),
        };
        let (generation, previous) = (database.metadata.generation, database.status.as_ref());
        let conditions = Conditions::new(previous.map_or(&[], |status| &status.conditions), generation);
        let conditions = conditions.set("Ready", ready, reason, message).into_vec();
        Self { observed_generation: generation, conditions, last_backup }
    }
}
