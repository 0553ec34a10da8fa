//! The Deployment. Its Pod meets the restricted Pod Security level.

use super::install::{Install, tls_secret};
use crate::operator::{
    health::Probe,
    options::{Addresses, Options},
    probes::READINESS_PERIOD,
};
use serde_json::{Value, json};
use std::{net::SocketAddr, time::Duration};

pub(super) const CONTAINER: &str = "operator";

/// Calls to a webhook go on arriving until every node has heard that the Pod is leaving.
const PAUSE: Duration = Duration::from_secs(5);
/// For the servers to close, and the process to end.
const EXIT: Duration = Duration::from_secs(5);
/// How long the kubelet waits for a probe, at the least.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// For the answer to arrive once a check has timed out, so that the probe can name it.
const ANSWER: Duration = Duration::from_secs(2);
const LIVENESS_PERIOD: Duration = Duration::from_secs(20);
/// Kubernetes' default, after which it calls a rollout failed.
const PROGRESS_DEADLINE: i32 = 600;
/// How many replicas shard at first.
const SHARDS: i32 = 3;
/// A process without capabilities can bind no lower one, unless its Pod says so.
const LOWEST_FREE_PORT: u16 = 1024;

/// It has no namespace yet, since in a chart that is nothing that the program's edits could use.
pub(super) fn object(install: &Install<'_>, args: &[String]) -> Value {
    let (options, has_webhooks) = (install.options, !install.operator.webhooks.is_empty());
    let mut pod = pod(install);
    pod["containers"] = json!([container(install, args)]);

    let mut deployment = install.object("apps/v1", "Deployment", None, &install.operator.name);
    deployment["spec"] = json!({
        // Requests fail while no replica serves their webhook.
        "replicas": if options.shard { SHARDS } else if has_webhooks && options.leader_elect { 2 } else { 1 },
        "selector": {"matchLabels": install.labels()},
        "template": {"metadata": {"labels": install.labels()}, "spec": pod},
    });
    if !options.leader_elect {
        // Nothing else keeps the old Pod and the new one from working at once.
        deployment["spec"]["strategy"] = json!({"type": "Recreate"});
    }
    let start = seconds(options.connecting.sync_timeout).saturating_add(60);
    if start > PROGRESS_DEADLINE {
        deployment["spec"]["progressDeadlineSeconds"] = start.into();
    }
    deployment
}

/// The operator's own container, wherever an edit has moved it.
pub(super) fn container_of(deployment: &mut Value) -> Option<&mut Value> {
    let containers = deployment.pointer_mut("/spec/template/spec/containers")?.as_array_mut()?;
    containers.iter_mut().find(|container| container["name"] == CONTAINER)
}

/// The kubelet would expand `$(NAME)` in an argument or a variable.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn pod(install: &Install<'_>) -> Value {
    let options = install.options;
    // The release of the Lease is given half of the renew deadline.
    let stop = PAUSE + options.grace + options.timings.renew / 2 + EXIT;
    let mut pod = json!({
        "serviceAccountName": install.operator.name,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": seconds(stop),
        // A wish, so that a cluster with one node still runs every replica. A rollout's old Pods do not count.
        "topologySpreadConstraints": [{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": install.labels()},
            "matchLabelKeys": ["pod-template-hash"],
        }],
    });
    let ports = servers(options).map(|(_, address)| address.port());
    if let Some(lowest) = ports.filter(|port| (1..LOWEST_FREE_PORT).contains(port)).min() {
        pod["securityContext"]["sysctls"] =
            json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": lowest.to_string()}]);
    }
    let volumes =
        mounts(install).map(|Mount { volume, secret, .. }| json!({"name": volume, "secret": {"secretName": secret}}));
    set_unless_empty(&mut pod, "volumes", volumes.collect());
    pod
}

fn container(install: &Install<'_>, args: &[String]) -> Value {
    let reachable = servers(install.options).filter(|(_, address)| !address.ip().is_loopback());
    let mut container = json!({
        "name": CONTAINER,
        "image": format!("{}:latest", install.operator.name),
        "args": args.iter().map(|arg| literal(arg)).collect::<Value>(),
        "ports": reachable.map(|(name, address)| json!({"name": name, "containerPort": address.port()})).collect::<Value>(),
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    if install.options.serving.addresses.probes.is_some() {
        let checks = &install.operator.checks;
        let probe = |probe, path: &str, period| {
            let timeout = if checks.has(probe) { PROBE_TIMEOUT.max(checks.timeout + ANSWER) } else { PROBE_TIMEOUT };
            json!({"httpGet": {"path": path, "port": "probes"}, "periodSeconds": seconds(period), "timeoutSeconds": seconds(timeout)})
        };
        container["livenessProbe"] = probe(Probe::Liveness, "/healthz", LIVENESS_PERIOD);
        container["readinessProbe"] = probe(Probe::Readiness, "/readyz", READINESS_PERIOD);
    }
    if !install.operator.webhooks.is_empty() {
        container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": PAUSE.as_secs()}}});
    }
    let mounts =
        mounts(install).map(|Mount { volume, path, .. }| json!({"name": volume, "mountPath": path, "readOnly": true}));
    set_unless_empty(&mut container, "volumeMounts", mounts.collect());
    container
}

/// A Secret with a certificate, and where the operator looks for it.
struct Mount {
    volume: &'static str,
    secret: String,
    path: String,
}

fn mounts(install: &Install<'_>) -> impl Iterator<Item = Mount> {
    let all = [
        ("certificate", install.registration.service(), install.cert_path()),
        ("metrics-certificate", install.metrics_service(), install.metrics_cert_path()),
    ];
    all.into_iter()
        .filter_map(|(volume, service, path)| Some(Mount { volume, secret: tls_secret(&service), path: path? }))
}

fn set_unless_empty(object: &mut Value, field: &str, items: Vec<Value>) {
    if !items.is_empty() {
        object[field] = items.into();
    }
}

/// Those that are on, by the names of their ports.
fn servers(options: &Options) -> impl Iterator<Item = (&'static str, SocketAddr)> {
    let Addresses { probes, metrics, webhooks, debug } = options.serving.addresses;
    let all = [("metrics", metrics), ("probes", probes), ("webhooks", webhooks), ("debug", debug)];
    all.into_iter().filter_map(|(name, address)| Some((name, address?)))
}

/// Rounded up. The cast saturates.
fn seconds(time: Duration) -> i32 {
    time.as_secs_f64().ceil() as i32
}
