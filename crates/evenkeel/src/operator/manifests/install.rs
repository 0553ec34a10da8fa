//! What the objects of one install share: their namespace, their labels and where their webhooks are.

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

    pub fn crds(&self) -> Vec<Value> {
        let converted =
            self.operator.webhooks.conversions.iter().map(|converter| self.registration.crd(converter, None).object);
        self.operator.crds.iter().cloned().chain(converted.map(|crd| self.with_injection(crd))).collect()
    }

    pub fn cert_path(&self) -> Option<String> {
        let path = self.options.serving.cert_path.as_ref().filter(|_| !self.operator.webhooks.is_empty());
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
