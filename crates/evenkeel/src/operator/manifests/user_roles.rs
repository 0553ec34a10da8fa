//! Roles for the people who use the custom resources.

use super::{install::Install, rbac::API};
use serde_json::{Value, json};

const READ: [&str; 3] = ["get", "list", "watch"];
const WRITE: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

pub(super) fn objects(install: &Install<'_>, crds: &[Value]) -> Vec<Value> {
    crds.iter().flat_map(|crd| ["view", "edit"].map(|level| role(install, crd, level))).collect()
}

fn role(install: &Install<'_>, crd: &Value, level: &str) -> Value {
    let spec = &crd["spec"];
    let plural = spec["names"]["plural"].as_str().unwrap_or_default();
    let subresource = |name: &str| {
        let mut versions = spec["versions"].as_array().into_iter().flatten();
        versions.any(|version| version["subresources"][name].is_object()).then(|| format!("{plural}/{name}"))
    };
    let rule = |subresources: &[&str], verbs: &[&str]| {
        let resources = [plural.to_owned()].into_iter().chain(subresources.iter().filter_map(|name| subresource(name)));
        json!({"apiGroups": [spec["group"]], "resources": resources.collect::<Value>(), "verbs": verbs})
    };
    // The status is the operator's to write.
    let rules =
        [rule(&["status", "scale"], &READ)].into_iter().chain((level == "edit").then(|| rule(&["scale"], &WRITE)));

    let name = format!("{}-{}-{level}", install.operator.name, crd["metadata"]["name"].as_str().unwrap_or_default());
    let mut role = install.object(&format!("{API}/v1"), "ClusterRole", None, &name);
    role["rules"] = rules.collect();
    // Kubernetes' own `view` and `edit` are about what is in a namespace, and should give no power beyond that.
    if spec["scope"] == "Namespaced" {
        role["metadata"]["labels"][format!("{API}/aggregate-to-{level}")] = "true".into();
    }
    role
}
