//! What the objects of one install share: their namespace, their labels and where their webhooks are.

use super::yaml::RELEASE_NAMESPACE;
use crate::{
    operator::{checked::CheckedOperator, options::Options},
    webhook::registration::{Endpoint, Registration},
};
use serde_json::{Value, json};

/// Where the operator is installed, and how.
pub(super) struct Install<'a> {
    pub operator: &'a CheckedOperator,
    pub options: &'a Options,
    pub namespace: String,
    pub registration: Registration,
}

impl<'a> Install<'a> {
    pub fn new(operator: &'a CheckedOperator, options: &'a Options) -> Self {
        let namespace = options.install_namespace.clone().unwrap_or_else(|| format!("{}-system", operator.name));
        Self::in_namespace(operator, options, namespace)
    }

    /// In whichever namespace Helm is told.
    pub fn in_release(operator: &'a CheckedOperator, options: &'a Options) -> Self {
        Self::in_namespace(operator, options, RELEASE_NAMESPACE.into())
    }

    fn in_namespace(operator: &'a CheckedOperator, options: &'a Options, namespace: String) -> Self {
        let endpoint = match (&options.serving.url, options.serving.addresses.webhooks) {
            (Some(Ok(url)), Some(address)) => Endpoint::Url(url.clone().or_port(address.port())),
            _ => Endpoint::Service(namespace.clone()),
        };
        let registration = Registration {
            operator: operator.name.clone(),
            endpoint,
            namespaces: options.namespaces.clone(),
            namespace_labels: options.selector().ok().flatten().unwrap_or_default(),
        };
        Self { operator, options, namespace, registration }
    }

    pub fn is_release(&self) -> bool {
        self.namespace == RELEASE_NAMESPACE
    }

    pub fn crds(&self) -> Vec<Value> {
        let converted =
            self.operator.webhooks.conversions.iter().map(|converter| self.registration.crd(converter, None).object);
        self.operator.crds.iter().cloned().chain(converted.map(|crd| self.with_injection(crd))).collect()
    }

    pub fn cert_path(&self) -> Option<String> {
        let path = self.options.serving.cert_path.as_ref().filter(|_| !self.operator.webhooks.is_empty());
        path.map(|path| path.display().to_string())
    }

    /// The port of the metrics, if another Pod can reach it.
    pub fn metrics_port(&self) -> Option<u16> {
        let address = self.options.serving.addresses.metrics;
        address.filter(|address| !address.ip().is_loopback()).map(|address| address.port())
    }

    pub fn metrics_service(&self) -> String {
        format!("{}-metrics", self.operator.name)
    }

    pub fn is_metrics_secure(&self) -> bool {
        self.options.serving.is_metrics_secure && self.options.serving.addresses.metrics.is_some()
    }

    pub fn metrics_cert_path(&self) -> Option<String> {
        let path = self.options.serving.metrics_cert_path.as_ref().filter(|_| self.is_metrics_secure());
        path.map(|path| path.display().to_string())
    }

    /// With certificate files, asks cert-manager for the CA of the Certificate that has the Service's name.
    pub fn with_injection(&self, mut object: Value) -> Value {
        if self.cert_path().is_some() {
            let certificate = format!("{}/{}", self.namespace, self.registration.service());
            object["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] = certificate.into();
        }
        object
    }

    pub fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.operator.name})
    }

    pub fn object(&self, api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Value {
        let mut object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": self.labels()}});
        if let Some(namespace) = namespace {
            object["metadata"]["namespace"] = namespace.into();
        }
        object
    }
}

/// The Secret that holds the certificate of this name.
pub(super) fn tls_secret(name: &str) -> String {
    format!("{name}-tls")
}
