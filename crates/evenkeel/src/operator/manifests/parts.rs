//! The objects of an install, in groups that are switched on and off together.

use super::{
    certificates, deployment, descriptions, install::Install, monitoring, network, overrides, rbac, settings::Settings,
    user_roles,
};
use crate::model::Result;
use serde_json::{Value, json};

pub(super) const CRDS: &str = "crds";
pub(super) const NAMESPACE: &str = "namespace";

/// Deleting the manifests must not try to take one of these with it.
const CLUSTERS_OWN: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

pub(super) struct Part {
    /// Names its file.
    pub name: &'static str,
    /// In a chart, the section of the values whose `enabled` decides on it, and what that section says of it.
    pub switch: Option<(&'static str, &'static str)>,
    /// A chart holds a part that is off too, so that its values can turn it on.
    pub is_on: bool,
    pub objects: Vec<Value>,
}

impl Part {
    fn new(name: &'static str, objects: impl IntoIterator<Item = Value>) -> Self {
        Self { name, switch: None, is_on: true, objects: objects.into_iter().collect() }
    }

    fn switch(self, section: &'static str, is_on: bool, about: &'static str) -> Self {
        Self { switch: Some((section, about)), is_on, ..self }
    }
}

/// In an order in which they can be applied. None is empty.
pub(super) fn all(install: &Install<'_>, settings: &Settings) -> Result<Vec<Part>> {
    let mut crds = install.crds();
    if !settings.has_descriptions {
        crds.iter_mut().for_each(descriptions::remove);
    }
    let user_roles = user_roles::objects(install, &crds);
    // Helm's server-side apply would conflict with the operator's over each change to a CRD.
    let has_crds = !(install.is_release() && install.options.install_crds);
    let deployment = overrides::apply(install, settings, deployment::object(install, &settings.args))?;
    let account = install.object("v1", "ServiceAccount", Some(&install.namespace), &install.operator.name);
    let parts = [
        Part::new(CRDS, crds).switch("crds", has_crds, "The CRDs. An upgrade updates them, and nothing deletes them."),
        Part::new(NAMESPACE, namespace(install)),
        Part::new("service-account", [account]),
        Part::new("rbac", rbac::objects(install)?).switch("rbac", true, "The operator's roles and their bindings."),
        Part::new("user-roles", user_roles).switch(
            "userRoles",
            settings.has_user_roles,
            "A ClusterRole to view each custom resource, and one to edit it.",
        ),
        Part::new("certificates", certificates::objects(install)).switch(
            "certManager",
            settings.has_certificates,
            "cert-manager's Issuers and Certificates. Without them, the Secrets that the Pods mount are yours to make.",
        ),
        Part::new("deployment", [deployment]),
        Part::new("disruption-budget", [disruption_budget(install)]).switch(
            "podDisruptionBudget",
            true,
            "Lets a drain take only one ready Pod at a time.",
        ),
        Part::new("metrics-service", monitoring::service(install)),
        Part::new("service-monitor", monitoring::service_monitor(install)).switch(
            "serviceMonitor",
            settings.has_service_monitor,
            "Has the Prometheus operator scrape the metrics.",
        ),
        Part::new("network-policy", [network::policy(install)]).switch(
            "networkPolicy",
            settings.has_network_policy,
            "Closes every port but the webhooks', and the metrics' to `metricsFrom`. An empty list there admits all.",
        ),
        Part::new("webhooks", webhooks(install)),
    ];
    Ok(parts.into_iter().filter(|part| !part.objects.is_empty()).collect())
}

/// Helm keeps a release in its namespace, which must therefore exist before the release does.
fn namespace(install: &Install<'_>) -> Option<Value> {
    let is_ours = !install.is_release() && !CLUSTERS_OWN.contains(&install.namespace.as_str());
    is_ours.then(|| install.object("v1", "Namespace", None, &install.namespace))
}

/// It never blocks a drain for good, whether there is one replica or a Pod that is broken.
fn disruption_budget(install: &Install<'_>) -> Value {
    let mut budget =
        install.object("policy/v1", "PodDisruptionBudget", Some(&install.namespace), &install.operator.name);
    budget["spec"] = json!({
        "selector": {"matchLabels": install.labels()},
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    budget
}

/// They have no `caBundle`, not even an empty one, so no apply takes that field from whoever injects it.
fn webhooks(install: &Install<'_>) -> Vec<Value> {
    let webhooks = &install.operator.webhooks;
    if webhooks.is_empty() {
        return Vec::new();
    }
    let mut service = install.object("v1", "Service", Some(&install.namespace), &install.registration.service());
    service["spec"] =
        json!({"selector": install.labels(), "ports": [{"name": "https", "port": 443, "targetPort": "webhooks"}]});
    let configurations = install.registration.objects(webhooks, None).into_iter().skip(webhooks.conversions.len());
    [service].into_iter().chain(configurations.map(|registered| install.with_injection(registered.object))).collect()
}
