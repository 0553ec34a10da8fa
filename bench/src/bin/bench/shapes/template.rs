//! A shape: what all the Pods that come from one chart have in common.

use super::{container::container, push};
use crate::pods::Generator;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
    Operator,
    Nobody,
}

impl Owner {
    pub fn kind(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::ReplicaSet => Some(("apps/v1", "ReplicaSet")),
            Self::StatefulSet => Some(("apps/v1", "StatefulSet")),
            Self::DaemonSet => Some(("apps/v1", "DaemonSet")),
            Self::Job => Some(("batch/v1", "Job")),
            Self::Operator => Some(("databases.example/v1", "Database")),
            Self::Nobody => None,
        }
    }

    pub fn manager(self) -> &'static str {
        match self {
            Self::Operator => "database-operator",
            Self::Nobody => "kubectl-client-side-apply",
            _ => "kube-controller-manager",
        }
    }
}

pub struct Shape {
    pub app: String,
    pub owner: Owner,
    pub template: Value,
    /// Whether the network's agent writes annotations on its Pods.
    pub annotated_by_network: bool,
}

impl Shape {
    pub fn new(generator: &mut Generator, number: usize) -> Self {
        let owner = match number % 20 {
            0..10 => Owner::ReplicaSet,
            10..13 => Owner::StatefulSet,
            13..16 => Owner::DaemonSet,
            16..18 => Owner::Job,
            18 => Owner::Operator,
            _ => Owner::Nobody,
        };
        let app = format!("{}-{}", generator.word(), generator.word());
        let mut template = json!({"metadata": metadata(generator, &app), "spec": spec(generator, &app, owner)});
        if owner == Owner::Nobody {
            template["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] =
                json!(template.to_string());
        }
        let annotated_by_network = template["spec"]["hostNetwork"] != true && generator.chance(0.5);
        Self { app, owner, template, annotated_by_network }
    }
}

fn metadata(generator: &mut Generator, app: &str) -> Value {
    let mut metadata = json!({"labels": {"app.kubernetes.io/name": app}});
    if generator.chance(0.6) {
        let (labels, version) = (&mut metadata["labels"], generator.version());
        labels["app.kubernetes.io/managed-by"] = json!("Helm");
        labels["app.kubernetes.io/component"] = json!(generator.word());
        labels["helm.sh/chart"] = json!(format!("{app}-{version}"));
        labels["app.kubernetes.io/version"] = json!(version);
    }
    for _ in 0..generator.random.u8(..3) {
        metadata["labels"][generator.word()] = json!(generator.word());
    }
    if generator.chance(0.4) {
        metadata["annotations"]["checksum/config"] = json!("");
    }
    if generator.chance(0.4) {
        metadata["annotations"]["prometheus.io/scrape"] = json!("true");
        metadata["annotations"]["prometheus.io/port"] = json!(generator.random.u16(3000..10_000).to_string());
    }
    for _ in 0..generator.random.u8(..3) {
        let key = format!("{}.example/{}-{}", generator.word(), generator.word(), generator.word());
        metadata["annotations"][key] = match generator.chance(0.3) {
            true => json!(Value::from_iter((0..5).map(|_| (generator.word(), generator.slug(8)))).to_string()),
            false => json!(generator.word()),
        };
    }
    metadata
}

fn spec(generator: &mut Generator, app: &str, owner: Owner) -> Value {
    let grace = [10, 30, 30, 30, 60, 600][generator.random.usize(..6)];
    let mut spec = json!({
        "serviceAccountName": app, "serviceAccount": app, "terminationGracePeriodSeconds": grace,
        "restartPolicy": if owner == Owner::Job { "Never" } else { "Always" }, "dnsPolicy": "ClusterFirst", "priority": 0,
        "schedulerName": "default-scheduler", "enableServiceLinks": true, "preemptionPolicy": "PreemptLowerPriority",
    });
    let volumes: Vec<_> = (0..generator.random.u8(..6)).map(|_| volume(generator, app, owner)).collect();
    push(&mut spec["containers"], container(generator, app, &volumes, owner != Owner::Job));
    for (list, counts) in [("containers", [0, 0, 0, 0, 0, 1, 1, 2]), ("initContainers", [0, 0, 0, 0, 0, 1, 1, 3])] {
        for _ in 0..counts[generator.random.usize(..counts.len())] {
            let name = format!("{}-{}", generator.word(), generator.slug(3));
            push(&mut spec[list], container(generator, &name, &volumes, list == "containers"));
        }
    }
    volumes.into_iter().for_each(|volume| push(&mut spec["volumes"], volume));
    if generator.chance(0.5) {
        let user = generator.random.u16(1000..);
        spec["securityContext"] = json!({"runAsUser": user, "runAsNonRoot": true, "fsGroup": user, "seccompProfile": {"type": "RuntimeDefault"}});
    }
    if generator.chance(0.2) {
        spec["imagePullSecrets"] = json!([{"name": format!("{}-images", generator.word())}]);
    }
    if generator.chance(0.15) {
        spec["automountServiceAccountToken"] = json!(false);
    }
    if owner == Owner::DaemonSet && generator.chance(0.6) {
        (spec["hostNetwork"], spec["priorityClassName"]) = (json!(true), json!("system-node-critical"));
        spec["priority"] = json!(2_000_001_000);
    }
    place(generator, &mut spec, app, owner);
    spec
}

fn volume(generator: &mut Generator, app: &str, owner: Owner) -> Value {
    let name = format!("{}-{}", generator.word(), generator.slug(3));
    let (source, file) = (format!("{app}-{name}"), format!("{}.yaml", generator.word()));
    match generator.random.u8(..5) {
        0 | 1 if owner == Owner::DaemonSet => {
            json!({"name": name, "hostPath": {"path": format!("/var/lib/{name}"), "type": "DirectoryOrCreate"}})
        }
        0 => json!({"name": name, "configMap": {"name": source, "defaultMode": 420}}),
        1 => {
            json!({"name": name, "configMap": {"name": source, "defaultMode": 420, "items": [{"key": file, "path": file}]}})
        }
        2 => json!({"name": name, "secret": {"secretName": source, "defaultMode": 256}}),
        3 => json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}}),
        _ => json!({"name": name, "emptyDir": {}}),
    }
}

/// Where its Pods may run.
fn place(generator: &mut Generator, spec: &mut Value, app: &str, owner: Owner) {
    let (selector, zone) = (json!({"matchLabels": {"app.kubernetes.io/name": app}}), "topology.kubernetes.io/zone");
    if generator.chance(0.4) {
        spec["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    }
    if generator.chance(0.3) {
        let term = json!({"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"});
        spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "podAffinityTerm": term}]);
    }
    if generator.chance(0.25) {
        let (key, pool) = ("nodes.example/pool", generator.word());
        spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [pool]}]}]});
        push(&mut spec["tolerations"], json!({"key": key, "operator": "Equal", "value": pool, "effect": "NoSchedule"}));
    }
    if generator.chance(0.2) {
        spec["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": zone, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}]);
    }
    let taints = ["not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];
    for taint in &taints[..if owner == Owner::DaemonSet { taints.len() } else { 2 }] {
        let mut toleration = json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists"});
        toleration["effect"] = json!(if taints[..2].contains(taint) { "NoExecute" } else { "NoSchedule" });
        if owner != Owner::DaemonSet {
            toleration["tolerationSeconds"] = json!(300);
        }
        push(&mut spec["tolerations"], toleration);
    }
}
