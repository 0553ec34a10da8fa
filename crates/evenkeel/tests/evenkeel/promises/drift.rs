//! What somebody else has put in the way of a child is repaired.

use super::*;
use evenkeel::k8s_openapi::api::{core::v1::Service, policy::v1::PodDisruptionBudget};

/// Owns `first`, lets another writer send the JSON patch `drift`, and owns `second`.
async fn is_owned_after<K: Object<DynamicType = ()> + Serialize>(first: Value, drift: Value, second: Value) {
    let rig = Rig::shared().await;
    let child = |spec| typed::<K>(json!({"metadata": rig.meta("web"), "spec": spec}));
    let mut puppet = Puppet::start(&rig, &["a"], Controller::owns::<K>).await;
    let run = puppet.next("a").await;
    run.own(child(first)).await.unwrap();
    run.end(Ok(Action::again()));
    rig.other.patch::<K>(rig.key("web"), Patch::json(drift)).await.unwrap();
    let run = puppet.next("a").await;
    rig.until_caught_up::<K>(run.client(), "web").await;
    assert_eq!(run.own(child(second)).await.map(drop).map_err(|error| error.to_string()), Ok(()));
}

async fn is_repaired<K: Object<DynamicType = ()> + Serialize>(spec: Value, drift: Value) {
    is_owned_after::<K>(spec.clone(), drift, spec).await;
}

fn set(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

/// A Deployment's spec, whose one container has these fields as well.
fn running(mut container: Value) -> Value {
    (container["name"], container["image"]) = ("app".into(), "app".into());
    let labels = json!({"app": "web"});
    json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}})
}

fn recreating() -> Value {
    let mut spec = running(json!({}));
    spec["strategy"] = json!({"type": "Recreate"});
    spec
}

#[tokio::test]
async fn a_deployment_can_go_from_the_default_strategy_to_recreate() {
    is_owned_after::<Deployment>(running(json!({})), json!([]), recreating()).await;
}

#[tokio::test]
async fn a_strategy_that_somebody_switches_is_repaired() {
    is_repaired::<Deployment>(recreating(), json!([set("/spec/strategy", json!({"type": "RollingUpdate"}))])).await;
}

#[tokio::test]
async fn a_port_whose_protocol_somebody_switches_is_repaired() {
    let spec = json!({"ports": [{"name": "dns", "port": 53}]});
    is_repaired::<Service>(spec, json!([set("/spec/ports/0/protocol", json!("UDP"))])).await;
}

#[tokio::test]
async fn a_service_that_somebody_makes_a_load_balancer_is_repaired() {
    let drift =
        [set("/spec/type", json!("LoadBalancer")), set("/spec/loadBalancerSourceRanges", json!(["10.0.0.0/8"]))];
    is_repaired::<Service>(json!({"type": "ClusterIP", "ports": [{"port": 80}]}), json!(drift)).await;
}

#[tokio::test]
async fn a_budget_that_somebody_switches_to_the_other_bound_is_repaired() {
    let drift = json!([{"op": "move", "from": "/spec/minAvailable", "path": "/spec/maxUnavailable"}]);
    is_repaired::<PodDisruptionBudget>(json!({"minAvailable": 1}), drift).await;
}

#[tokio::test]
async fn a_reference_that_somebody_switches_to_a_value_or_another_source_is_repaired() {
    let reference = json!({"name": "d", "key": "value"});
    let spec = running(json!({"env": [{"name": "MODE", "valueFrom": {"configMapKeyRef": reference}}]}));
    for theirs in
        [json!({"name": "MODE", "value": "theirs"}), json!({"name": "MODE", "valueFrom": {"secretKeyRef": reference}})]
    {
        let drift = json!([set("/spec/template/spec/containers/0/env", json!([theirs]))]);
        is_repaired::<Deployment>(spec.clone(), drift).await;
    }
}

#[tokio::test]
async fn a_volume_that_somebody_switches_to_another_source_is_repaired() {
    let mut spec = running(json!({}));
    spec["template"]["spec"]["volumes"] = json!([{"name": "data", "configMap": {"name": "d"}}]);
    let drift = json!([set("/spec/template/spec/volumes", json!([{"name": "data", "emptyDir": {}}]))]);
    is_repaired::<Deployment>(spec, drift).await;
}
