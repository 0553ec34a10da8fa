//! What a Database should have.

use crate::database::Database;
use evenkeel::Failure;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::ResourceExt;
use serde_json::{Result, Value, from_value, json};
use sha2::{Digest, Sha256};

/// The label on every child and member. Its value is the Database's name.
pub const LABEL: &str = "examples.evenkeel.dev/database";
/// The annotation that tells which template a member was made from.
pub const REVISION: &str = "examples.evenkeel.dev/revision";

/// The members. With `OnDelete`, Kubernetes restarts none of them by itself.
pub fn stateful_set(database: &Database, replicas: i32) -> Result<StatefulSet> {
    from_value(json!({
        "metadata": metadata(database),
        "spec": {
            "replicas": replicas,
            "serviceName": database.name_any(),
            "selector": {"matchLabels": labels(database)},
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "template": {
                "metadata": {"labels": labels(database), "annotations": {REVISION: revision(database)}},
                "spec": member(database),
            },
            "volumeClaimTemplates": [{
                "metadata": {"name": "data"},
                "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": database.spec.storage}}},
            }],
        },
    }))
}

/// It changes whenever the members need a restart.
pub fn revision(database: &Database) -> String {
    hex(&Sha256::digest(member(database).to_string())[..8])
}

/// The names by which the members find each other, before they are ready too.
pub fn service(database: &Database) -> Result<Service> {
    from_value(json!({
        "metadata": metadata(database),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": labels(database),
            "ports": [{"name": "store", "port": database.spec.port}],
        },
    }))
}

/// It holds back a drain, and an eviction of ours that lands after we have given up on it.
pub fn budget(database: &Database) -> Result<PodDisruptionBudget> {
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": labels(database)}});
    from_value(json!({"metadata": metadata(database), "spec": spec}))
}

/// A fresh password, which differs at each call.
pub fn new_credentials(database: &Database) -> std::result::Result<Secret, Failure> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| format!("the system gave no randomness for a password: {error}"))?;
    Ok(from_value(json!({"metadata": metadata(database), "stringData": {"password": hex(&random)}}))?)
}

/// A namespace's name has no dot, so the copies of two Databases never clash.
pub fn copy(database: &Database, credentials: &Secret, namespace: &str) -> Result<Secret> {
    let name = format!("{}.{}", database.namespace().unwrap_or_default(), database.name_any());
    let metadata = json!({"name": name, "namespace": namespace, "labels": labels(database)});
    from_value(json!({"metadata": metadata, "data": credentials.data}))
}

fn member(database: &Database) -> Value {
    let password = json!({"secretKeyRef": {"name": database.name_any(), "key": "password"}});
    json!({"containers": [{
        "name": "store",
        "image": database.spec.image,
        "env": [{"name": "PASSWORD", "valueFrom": password}, {"name": "PORT", "value": database.spec.port.to_string()}],
        "readinessProbe": {"tcpSocket": {"port": database.spec.port}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }]})
}

fn metadata(database: &Database) -> Value {
    json!({"name": database.name_any(), "labels": labels(database)})
}

fn labels(database: &Database) -> Value {
    json!({LABEL: database.name_any()})
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
