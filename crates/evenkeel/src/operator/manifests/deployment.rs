//! The Deployment. Its Pod meets the restricted Pod Security level.

use super::install::Install;
use crate::operator::{
    health::Probe,
    options::{Addresses, Options},
    probes::READINESS_PERIOD,
};
use serde_json::{Value, json};
use std::{net::SocketAddr, time::Duration};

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

pub(super) fn object(install: &Install<'_>, image: &str, args: &[String]) -> Value {
    let (options, has_webhooks) = (install.options, !install.operator.webhooks.is_empty());
    let mut pod = pod(install);
    pod["containers"] = json!([container(install, image, args)]);

    let mut deployment = install.object("apps/v1", "Deployment", Some(&install.namespace), &install.operator.name);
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

fn pod(install: &Install<'_>) -> Value {
    let options = install.options;
    // The release of the Lease is given half of the renew deadline.
    let stop = PAUSE + options.grace + options.timings.renew / 2 + EXIT;
    let mut pod = json!({
        "serviceAccountName": install.operator.name,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": seconds(stop),
    });
    let ports = servers(options).map(|(_, address)| address.port());
    if let Some(lowest) = ports.filter(|port| (1..LOWEST_FREE_PORT).contains(port)).min() {
        pod["securityContext"]["sysctls"] =
            json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": lowest.to_string()}]);
    }
    if install.cert_path().is_some() {
        let secret = format!("{}-tls", install.registration.service());
        pod["volumes"] = json!([{"name": "certificate", "secret": {"secretName": secret}}]);
    }
    pod
}

fn container(install: &Install<'_>, image: &str, args: &[String]) -> Value {
    let reachable = servers(install.options).filter(|(_, address)| !address.ip().is_loopback());
    let mut container = json!({
        "name": "operator",
        "image": image,
        // The kubelet would expand `$(NAME)`.
        "args": args.iter().map(|arg| arg.replace('$', "$$")).collect::<Value>(),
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
    if let Some(path) = install.cert_path() {
        container["volumeMounts"] = json!([{"name": "certificate", "mountPath": path, "readOnly": true}]);
    }
    container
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
