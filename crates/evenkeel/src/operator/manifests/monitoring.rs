//! How Prometheus finds the metrics.

use super::install::{Install, tls_secret};
use serde_json::{Value, json};

/// Prometheus' own token, so that no lasting one has to be kept in a Secret.
const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// It is headless, because each replica has metrics of its own and a scrape must not be balanced among them.
pub(super) fn service(install: &Install<'_>) -> Option<Value> {
    let port = install.metrics_port()?;
    let mut service = install.object("v1", "Service", Some(&install.namespace), &install.metrics_service());
    service["metadata"]["labels"] = service_labels(install);
    service["spec"] = json!({
        "clusterIP": "None",
        "selector": install.labels(),
        "ports": [{"name": "metrics", "port": port, "targetPort": "metrics"}],
    });
    Some(service)
}

pub(super) fn service_monitor(install: &Install<'_>) -> Option<Value> {
    install.metrics_port()?;
    let (name, service) = (&install.operator.name, install.metrics_service());
    let mut endpoint = json!({"port": "metrics", "path": "/metrics", "scheme": "http"});
    if install.is_metrics_secure() {
        endpoint["scheme"] = "https".into();
        endpoint["bearerTokenFile"] = TOKEN.into();
        endpoint["tlsConfig"] = if install.metrics_cert_path().is_some() {
            json!({"serverName": service, "ca": {"secret": {"name": tls_secret(&service), "key": "ca.crt"}}})
        } else {
            // Nobody has signed the certificate that a Pod makes for itself.
            json!({"insecureSkipVerify": true})
        };
    }
    let mut monitor = install.object("monitoring.coreos.com/v1", "ServiceMonitor", Some(&install.namespace), name);
    monitor["spec"] = json!({"selector": {"matchLabels": service_labels(install)}, "endpoints": [endpoint]});
    Some(monitor)
}

fn service_labels(install: &Install<'_>) -> Value {
    let mut labels = install.labels();
    labels["app.kubernetes.io/component"] = "metrics".into();
    labels
}
