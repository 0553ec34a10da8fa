//! What the tools make of the files, with no cluster.

use super::{
    super::{
        container, find, has, parse, pod,
        program::{Call, DIALS, TEXTS, WIDGETS, manifests},
        the,
    },
    Desk,
};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const HELMS: [&str; 2] = ["helm", "helm3"];
const EVERYTHING: &str = "--with-user-roles --with-network-policy --with-service-monitor --with-cert-manager \
    --metrics-secure --container-limits=memory=256Mi --image=registry.example:5000/shop:1.10@sha256:abc";

fn with_chart(call: Call) -> Desk {
    let desk = Desk::new(None);
    call.to("helm", &desk.path("chart")).succeeds();
    desk
}

fn render(desk: &Desk, helm: &str, values: &Value) -> Result<Vec<Value>, String> {
    desk.write("values.json", values);
    desk.attempt(&format!("{helm} template any chart --namespace=home --values=values.json")).map(|yaml| parse(&yaml))
}

fn by_name(objects: Vec<Value>) -> BTreeMap<String, Value> {
    let name = |it: &Value| format!("{} {}/{}", it["kind"], it["metadata"]["namespace"], it["metadata"]["name"]);
    let all: BTreeMap<_, _> = objects.iter().map(|object| (name(object), object.clone())).collect();
    assert_eq!(all.len(), objects.len(), "two objects have one name");
    all
}

#[track_caller]
fn assert_same(found: Vec<Value>, expected: Vec<Value>) {
    let (found, expected) = (by_name(found), by_name(expected));
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for (found, expected) in found.values().zip(expected.values()) {
        assert!(found == expected, "{found}\nis not\n{expected}");
    }
}

/// The differences that are meant.
fn as_released(mut objects: Vec<Value>, namespace: &str) -> Vec<Value> {
    objects.retain(|object| object["kind"] != "Namespace");
    for object in &mut objects {
        if object["kind"] == "CustomResourceDefinition" {
            object["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
        } else if object["kind"].as_str().unwrap().starts_with("Role") && object["metadata"]["namespace"] == namespace {
            object["metadata"]["name"] = "shop-release".into();
            object.pointer_mut("/roleRef/name").into_iter().for_each(|name| *name = "shop-release".into());
        }
    }
    objects
}

#[test]
#[ignore = "needs helm and kustomize"]
fn the_chart_and_the_base_hold_the_objects_that_are_printed() {
    let wordy = manifests(EVERYTHING).edited("extend").with(TEXTS.map(|text| format!("--debug-host={text}")));
    let bare = manifests("--metrics-bind-address=0 --leader-elect=false --with-network-policy").named("bare");
    // YAML would take these namespaces for a boolean and a number.
    for (call, namespace) in [(manifests("--namespace=a"), "on"), (wordy, "1e3"), (bare, "home")] {
        let desk = with_chart(call.clone());
        let call = call.with(["--install-namespace", namespace]);
        let printed = call.objects();
        for helm in HELMS {
            desk.run(&format!("{helm} lint --strict chart"));
            let rendered = parse(&desk.run(&format!("{helm} template any chart --namespace={namespace}")));
            assert_same(rendered, as_released(printed.clone(), namespace));
        }
        call.to("kustomize", &desk.path("base")).succeeds();
        assert_same(parse(&desk.run("kustomize build base")), printed);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_release_may_be_in_a_namespace_that_the_operator_is_limited_to() {
    let objects = render(&with_chart(manifests("--namespace=home")), "helm", &json!({})).unwrap();
    assert_eq!(by_name(objects).keys().filter(|name| name.starts_with("\"Role\"")).count(), 2);
}

#[test]
#[ignore = "needs helm"]
fn each_value_reaches_its_field() {
    let desk = with_chart(manifests(EVERYTHING).edited("extend"));
    let of_the_pod = json!({
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"spot": "no"},
        "tolerations": [{"key": "spot", "operator": "Exists", "tolerationSeconds": 10_000_000}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}],
        "priorityClassName": "1e3",
    });
    let secret = json!({"name": "TEXT_1", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}});
    let mut values = json!({
        "image": {"repository": "mirror.example/shop", "tag": "2.10", "digest": "", "pullPolicy": "Always"},
        "replicas": 0,
        "resources": {"limits": {"memory": "2Gi", "cpu": null}},
        "extraArgs": ["--log-format=json", "--leader-elect-retry-period=1s", "--debug-host={{ $(A) }}"],
        "extraEnv": [secret],
        "podAnnotations": {"team": "yes"},
        "podSecurityContext": {"runAsUser": null},
        "serviceMonitor": {"labels": {"release": "stack"}, "endpoint": {"interval": "5s", "bearerTokenFile": null}},
        "networkPolicy": {"metricsFrom": [{"podSelector": {}}]},
    });
    values.as_object_mut().unwrap().extend(of_the_pod.as_object().unwrap().clone());
    for helm in HELMS {
        let objects = render(&desk, helm, &values).unwrap();
        let (deployment, pod, container) =
            (&the(&objects, "Deployment", "shop")["spec"], pod(&objects), container(&objects));
        for (field, value) in of_the_pod.as_object().unwrap() {
            assert_eq!(pod[field], *value, "{field}");
        }
        assert_eq!(deployment["replicas"], 0);
        assert_eq!(deployment["template"]["metadata"]["annotations"]["team"], "yes");
        assert!(pod["securityContext"].get("runAsUser").is_none() && pod["securityContext"]["runAsNonRoot"] == true);
        assert_eq!([&container["image"], &container["imagePullPolicy"]], ["mirror.example/shop:2.10", "Always"]);
        assert_eq!(container["resources"]["limits"], json!({"memory": "2Gi"}));
        let (args, env) = (container["args"].as_array().unwrap(), container["env"].as_array().unwrap());
        assert!(args.ends_with(values["extraArgs"].as_array().unwrap()) && has(&container["args"], "--leader-elect"));
        assert_eq!((env.len(), env.last()), (TEXTS.len(), Some(&secret)));
        let monitor = the(&objects, "ServiceMonitor", "shop");
        let endpoint = &monitor["spec"]["endpoints"][0];
        assert_eq!(
            [&monitor["metadata"]["labels"]["release"], &endpoint["interval"], &endpoint["scheme"]],
            ["stack", "5s", "https"]
        );
        assert_eq!(endpoint.get("bearerTokenFile"), None);
        assert_eq!(the(&objects, "NetworkPolicy", "shop")["spec"]["ingress"][0]["from"], json!([{"podSelector": {}}]));
    }
    assert!(desk.run("helm show chart chart").contains("\nversion: 1.2.3\n"));
}

#[test]
#[ignore = "needs helm"]
fn each_switch_decides_on_its_objects_alone() {
    let desk = with_chart(manifests("--webhook-cert-path=/tls"));
    let usual = by_name(render(&desk, "helm", &json!({})).unwrap());
    for (switch, is_on, expected) in [
        ("crds", false, "CustomResourceDefinition CustomResourceDefinition"),
        ("rbac", false, "ClusterRole ClusterRoleBinding Role RoleBinding"),
        ("podDisruptionBudget", false, "PodDisruptionBudget"),
        ("userRoles", true, "ClusterRole ClusterRole ClusterRole ClusterRole"),
        ("serviceMonitor", true, "ServiceMonitor"),
        ("networkPolicy", true, "NetworkPolicy"),
        ("certManager", true, "Certificate Certificate Issuer Issuer"),
    ] {
        let switched = by_name(render(&desk, "helm", &json!({switch: {"enabled": is_on}})).unwrap());
        let (more, fewer) = if is_on { (&switched, &usual) } else { (&usual, &switched) };
        assert!(fewer.iter().all(|(name, object)| more.get(name) == Some(object)), "{switch}");
        let further = more.iter().filter(|(name, _)| !fewer.contains_key(*name));
        let kinds: Vec<_> = further.map(|(_, object)| object["kind"].as_str().unwrap()).collect();
        assert_eq!(kinds.join(" "), expected);
    }
    let objects = render(&with_chart(manifests("--install-crds")), "helm", &json!({})).unwrap();
    assert_eq!(find(&objects, "CustomResourceDefinition", WIDGETS), None);
}

#[test]
#[ignore = "needs helm"]
fn a_value_that_could_not_work_is_refused() {
    let desk = with_chart(manifests("--leader-elect=false"));
    for (values, fault) in [
        (json!({"replica": 1}), "replica"),
        (json!({"rbac": {"enable": false}}), "enable"),
        (json!({"certManager": {"enabled": true}}), "certManager"),
        (json!({"image": {"tag": 1.1}}), "tag"),
        (json!({"replicas": 2}), "replicas"),
        (json!({"extraArgs": ["--metrics-secure"]}), "extraArgs cannot hold --metrics-secure"),
        (json!({"extraArgs": ["--namespace", "b"]}), "extraArgs cannot hold --namespace"),
        (json!({"extraArgs": ["--webhook-bind-address=:1"]}), "give it to `manifests`"),
    ] {
        for helm in HELMS {
            let error = render(&desk, helm, &values).unwrap_err();
            assert!(error.contains(fault), "{values}: {error}");
        }
    }
    let (status, _, notes) = manifests("--install-namespace=a").to("helm", &desk.path("chart")).output();
    assert!(status == 0 && notes.contains("--install-namespace is left out of the chart"), "{notes}");
}

#[test]
#[ignore = "needs kustomize"]
fn an_overlay_sets_the_image_and_the_replicas() {
    let desk = Desk::new(None);
    manifests("").to("kustomize", &desk.path("base")).succeeds();
    let overlay = json!({
        "resources": ["base"],
        "images": [{"name": "shop", "newName": "mirror.example/shop", "newTag": "2"}],
        "replicas": [{"name": "shop", "count": 3}],
    });
    desk.write("kustomization.yaml", overlay);
    let objects = parse(&desk.run("kustomize build ."));
    assert_eq!(container(&objects)["image"], "mirror.example/shop:2");
    assert_eq!(the(&objects, "Deployment", "shop")["spec"]["replicas"], 3);
    assert!(find(&objects, "CustomResourceDefinition", DIALS).is_some());
}
