//! The NetworkPolicy. It leaves egress alone, since no declaration says whom a reconciler calls.

use super::install::Install;
use serde_json::{Value, json};

/// The probes need no rule, because a policy never blocks a Pod's own node.
pub(super) fn policy(install: &Install<'_>) -> Value {
    let ports = |port: u16| json!([{"protocol": "TCP", "port": port}]);
    let scrapers = json!([{"namespaceSelector": {"matchLabels": {"metrics": "enabled"}}}]);
    let metrics = install.metrics_port().map(|port| json!({"ports": ports(port), "from": scrapers}));
    // No selector can name the API server.
    let webhooks = install.options.serving.addresses.webhooks.map(|address| json!({"ports": ports(address.port())}));

    let mut policy =
        install.object("networking.k8s.io/v1", "NetworkPolicy", Some(&install.namespace), &install.operator.name);
    policy["spec"] = json!({
        "podSelector": {"matchLabels": install.labels()},
        "policyTypes": ["Ingress"],
        "ingress": metrics.into_iter().chain(webhooks).collect::<Value>(),
    });
    policy
}
