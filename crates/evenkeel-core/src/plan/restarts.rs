//! Which changes restart Pods, or stop them.

use super::draft::Act;
use crate::{model::Kind, object::decode::is_built_in};
use serde_json::Value;

/// `orphans` is a deletion that leaves the Pods alone.
pub(super) fn restarts_pods(kind: &Kind, act: Act, orphans: bool, before: &Value, after: &Value) -> bool {
    if kind.is_core("pods") {
        let is_running = !matches!(before["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let images = |pod: &Value| -> Vec<Value> {
            let containers = ["containers", "initContainers"].into_iter().filter_map(|it| pod["spec"][it].as_array());
            containers.flatten().map(|container| container["image"].clone()).collect()
        };
        return is_running && act != Act::Create && (act != Act::Change || images(before) != images(after));
    }
    let (old, new) = (&before["spec"], &after["spec"]);
    let has_pods = old["template"]["spec"]["containers"].is_array() && old["replicas"] != 0;
    // A ReplicaSet or a Job uses its template only for new Pods. What a custom resource does is unknown.
    let rolls = !is_built_in(kind) || (kind.group() == "apps" && kind.plural() != "replicasets");
    let partition = new["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let is_held =
        new["updateStrategy"]["type"] == "OnDelete" || new["replicas"].as_i64().is_some_and(|it| it <= partition);
    has_pods
        && match act {
            Act::Create => false,
            // A later run may make it again.
            Act::Delete => !orphans,
            Act::Replace if !orphans => true,
            Act::Replace | Act::Change => rolls && !is_held && old["template"] != new["template"],
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn restarts(kind: &Kind, settings: Value) -> bool {
        let workload = |image| {
            let mut spec = settings.clone();
            spec["template"] = json!({"spec": {"containers": [{"image": image}]}});
            json!({"spec": spec})
        };
        restarts_pods(kind, Act::Change, false, &workload("old"), &workload("new"))
    }

    #[test]
    fn a_new_template_restarts_pods_only_where_something_rolls_them() {
        let set = &Kind::namespaced("apps/v1", "StatefulSet", "statefulsets");
        assert!(restarts(set, json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}})));
        assert!(!restarts(set, json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 3}}})));
        assert!(!restarts(set, json!({"replicas": 3, "updateStrategy": {"type": "OnDelete"}})));
        assert!(!restarts(set, json!({"replicas": 0})));
        assert!(restarts(&Kind::namespaced("apps/v1", "DaemonSet", "daemonsets"), json!({})));
        assert!(restarts(&Kind::namespaced("argoproj.io/v1alpha1", "Rollout", "rollouts"), json!({})));
        assert!(!restarts(&Kind::namespaced("apps/v1", "ReplicaSet", "replicasets"), json!({"replicas": 1})));
        assert!(!restarts(&Kind::namespaced("batch/v1", "Job", "jobs"), json!({})));
    }
}
