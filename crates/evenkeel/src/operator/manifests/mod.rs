//! All that an install needs, from the declarations that run.

mod deployment;
mod rbac;

use super::{design::Design, options::Options};
use crate::webhook::registration::{Endpoint, Registration};
use serde_json::{Value, json};

/// Deleting the manifests must not try to take one of these with it.
const CLUSTERS_OWN: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

/// Where the operator is installed, and how.
struct Install<'a> {
    design: &'a Design,
    options: &'a Options,
    namespace: String,
    registration: Registration,
}

pub(super) fn crds(design: &Design, options: &Options) -> Vec<Value> {
    Install::new(design, options).crds()
}

/// In an order in which they can be applied. `options` are those that the Pod takes from `args`.
pub(super) fn all(design: &Design, options: &Options, image: Option<&str>, args: &[String]) -> Vec<Value> {
    let install = Install::new(design, options);
    let (name, namespace) = (&design.name, &install.namespace);
    let mut objects = install.crds();
    if !CLUSTERS_OWN.contains(&namespace.as_str()) {
        objects.push(install.object("v1", "Namespace", None, namespace));
    }
    objects.push(install.object("v1", "ServiceAccount", Some(namespace), name));
    objects.extend(rbac::objects(&install));
    objects.push(deployment::object(&install, image.unwrap_or(&format!("{name}:latest")), args));
    if !design.webhooks.is_empty() {
        let mut service = install.object("v1", "Service", Some(namespace), &install.registration.service());
        service["spec"] =
            json!({"selector": install.labels(), "ports": [{"name": "https", "port": 443, "targetPort": "webhooks"}]});
        objects.push(service);
    }
    let registered =
        install.registration.objects(&design.webhooks, None).into_iter().skip(design.webhooks.conversions.len());
    objects.extend(registered.map(|registered| install.with_injection(registered.object)));
    objects
}

impl<'a> Install<'a> {
    fn new(design: &'a Design, options: &'a Options) -> Self {
        let namespace = options.install_namespace.clone().unwrap_or_else(|| format!("{}-system", design.name));
        let endpoint = match (&options.serving.url, options.serving.addresses.webhooks) {
            (Some(Ok(url)), Some(address)) => Endpoint::Url(url.clone().or_port(address.port())),
            _ => Endpoint::Service(namespace.clone()),
        };
        let registration =
            Registration { operator: design.name.clone(), endpoint, namespaces: options.namespaces.clone() };
        Self { design, options, namespace, registration }
    }

    fn crds(&self) -> Vec<Value> {
        let converted =
            self.design.webhooks.conversions.iter().map(|converter| self.registration.crd(converter, None).object);
        self.design.crds.iter().cloned().chain(converted.map(|crd| self.with_injection(crd))).collect()
    }

    fn cert_path(&self) -> Option<String> {
        let path = self.options.serving.cert_path.as_ref().filter(|_| !self.design.webhooks.is_empty());
        path.map(|path| path.display().to_string())
    }

    /// With certificate files, asks cert-manager for the CA of the Certificate that has the Service's name.
    fn with_injection(&self, mut object: Value) -> Value {
        if self.cert_path().is_some() {
            let certificate = format!("{}/{}", self.namespace, self.registration.service());
            object["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] = certificate.into();
        }
        object
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.design.name})
    }

    fn object(&self, api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Value {
        let mut object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": self.labels()}});
        if let Some(namespace) = namespace {
            object["metadata"]["namespace"] = namespace.into();
        }
        object
    }
}
