//! All that an install needs, from the declarations that run.

mod deployment;
mod install;
mod rbac;

use super::{checked::CheckedOperator, options::Options};
use install::Install;
use serde_json::{Value, json};

/// Deleting the manifests must not try to take one of these with it.
const CLUSTERS_OWN: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

pub(super) fn crds(operator: &CheckedOperator, options: &Options) -> Vec<Value> {
    Install::new(operator, options).crds()
}

/// In an order in which they can be applied. `options` are those that the Pod takes from `args`.
pub(super) fn all(operator: &CheckedOperator, options: &Options, image: Option<&str>, args: &[String]) -> Vec<Value> {
    let install = Install::new(operator, options);
    let (name, namespace) = (&operator.name, &install.namespace);
    let mut objects = install.crds();
    if !CLUSTERS_OWN.contains(&namespace.as_str()) {
        objects.push(install.object("v1", "Namespace", None, namespace));
    }
    objects.push(install.object("v1", "ServiceAccount", Some(namespace), name));
    objects.extend(rbac::objects(&install));
    objects.push(deployment::object(&install, image.unwrap_or(&format!("{name}:latest")), args));
    if !operator.webhooks.is_empty() {
        let mut service = install.object("v1", "Service", Some(namespace), &install.registration.service());
        service["spec"] =
            json!({"selector": install.labels(), "ports": [{"name": "https", "port": 443, "targetPort": "webhooks"}]});
        objects.push(service);
    }
    let registered =
        install.registration.objects(&operator.webhooks, None).into_iter().skip(operator.webhooks.conversions.len());
    objects.extend(registered.map(|registered| install.with_injection(registered.object)));
    objects
}
