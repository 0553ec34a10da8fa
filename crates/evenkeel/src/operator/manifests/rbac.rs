//! The least RBAC that the declarations need.

use super::install::Install;
use crate::{
    controller::needs::Rule,
    model::{Error, Result},
    webhook::upkeep::secret_name,
};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub(super) const API: &str = "rbac.authorization.k8s.io";
/// The ClusterRoles of every cluster whose names an operator could have.
const CLUSTERS_OWN: [&str; 4] = ["view", "edit", "admin", "cluster-admin"];

/// The verbs by namespace, group, resource and name. `None` is every namespace, and every name.
#[derive(Default)]
struct Grants(BTreeMap<Option<String>, BTreeMap<Target, BTreeSet<String>>>);

type Target = (String, String, Option<String>);

impl Grants {
    fn add(&mut self, namespace: Option<&str>, target: Target, verbs: impl IntoIterator<Item = impl Into<String>>) {
        self.0
            .entry(namespace.map(Into::into))
            .or_default()
            .entry(target)
            .or_default()
            .extend(verbs.into_iter().map(Into::into));
    }

    fn add_named(&mut self, namespace: Option<&str>, (group, resource, name): (&str, &str, &str), verbs: &[&str]) {
        self.add(namespace, (group.into(), resource.into(), Some(name.into())), verbs.iter().copied());
    }
}

pub(super) fn objects(install: &Install<'_>) -> Result<Vec<Value>> {
    let (name, mut grants) = (&install.operator.name, grants(install));
    if !install.operator.rules.is_empty() {
        grants.0.entry(None).or_default();
    }
    if grants.0.contains_key(&None) && CLUSTERS_OWN.contains(&name.as_str()) {
        return Err(Error::misuse(format!(
            "the manifests of the operator {name:?} would overwrite Kubernetes' own ClusterRole {name}; give \
             `Operator::new` another name, such as \"{name}-operator\""
        )));
    }
    let mut objects = Vec::new();
    for (namespace, targets) in &grants.0 {
        let rule = |((group, resource, name), verbs): (&Target, _)| {
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            name.iter().for_each(|name| rule["resourceNames"] = json!([name]));
            rule
        };
        let extra = install.operator.rules.iter().filter(|_| namespace.is_none()).map(|rule| json!(rule));
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        // A release may turn out to be in a namespace that has one of the other Roles.
        let is_releases = install.is_release() && namespace.as_ref() == Some(&install.namespace);
        let title = if is_releases { format!("{name}-release") } else { name.clone() };
        let mut role = install.object(&format!("{API}/v1"), kind, namespace.as_deref(), &title);
        role["rules"] = targets.iter().map(rule).chain(extra).collect();
        let mut binding = install.object(&format!("{API}/v1"), &format!("{kind}Binding"), namespace.as_deref(), &title);
        binding["roleRef"] = json!({"apiGroup": API, "kind": kind, "name": title});
        binding["subjects"] = json!([{"kind": "ServiceAccount", "namespace": install.namespace, "name": name}]);
        objects.extend([role, binding]);
    }
    objects.extend(install.is_metrics_secure().then(|| metrics_reader(install)));
    Ok(objects)
}

/// Only the cluster's owner knows who scrapes, so nobody is bound to it.
fn metrics_reader(install: &Install<'_>) -> Value {
    let name = format!("{}-metrics-reader", install.operator.name);
    let mut role = install.object(&format!("{API}/v1"), "ClusterRole", None, &name);
    role["rules"] = json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    role
}

fn grants(install: &Install<'_>) -> Grants {
    const FOLLOW: [&str; 4] = ["get", "list", "watch", "patch"];
    const KEEP: [&str; 5] = ["get", "list", "watch", "patch", "create"];
    let (Install { operator, options, namespace: home, registration }, mut grants) = (install, Grants::default());
    let all_needs = operator.controllers.iter().map(|controller| &controller.needs).chain([&operator.needs]);
    for Rule { group, resource, verbs, namespaces, names } in all_needs.flat_map(|needs| &needs.rules) {
        let each = namespaces.iter().flatten().map(|namespace| Some(namespace.as_str()));
        for namespace in each.chain(namespaces.is_none().then_some(None)) {
            for name in names.iter().flatten().cloned().map(Some).chain(names.is_none().then_some(None)) {
                grants.add(namespace, (group.clone(), resource.clone(), name), verbs);
            }
        }
    }
    if options.namespace_selector.is_some() {
        grants.add(None, (String::new(), "namespaces".into(), None), ["get", "list", "watch"]);
    }
    if install.is_metrics_secure() {
        grants.add(None, ("authentication.k8s.io".into(), "tokenreviews".into(), None), ["create"]);
        grants.add(None, ("authorization.k8s.io".into(), "subjectaccessreviews".into(), None), ["create"]);
    }
    if options.leader_elect {
        let lease = ("coordination.k8s.io", "leases", options.lease_name(&operator.name));
        grants.add_named(Some(options.election_namespace.as_ref().unwrap_or(home)), lease, &KEEP);
    }
    if !operator.webhooks.is_empty() && install.cert_path().is_none() {
        grants.add_named(Some(home), ("", "secrets", &secret_name(&operator.name)), &KEEP);
        for registered in registration.objects(&operator.webhooks, None) {
            grants.add_named(None, (registered.kind.group(), registered.kind.plural(), &registered.name), &FOLLOW);
        }
    }
    for crd in install.crds().iter().filter(|_| options.install_crds) {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        grants.add_named(
            None,
            ("apiextensions.k8s.io", "customresourcedefinitions", name),
            &["get", "patch", "create"],
        );
    }
    grants
}
