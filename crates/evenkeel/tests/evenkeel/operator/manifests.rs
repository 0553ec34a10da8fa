//! What `manifests` makes of the flags, as the API server stores it.

use crate::support::{Rig, Widget};
use evenkeel::{
    Admission, Key, Operator, Review, Verdict,
    k8s_openapi::api::{
        admissionregistration::v1::ValidatingWebhookConfiguration,
        apps::v1::Deployment,
        core::v1::{Namespace, Pod},
    },
};
use evenkeel_test::eventually;
use serde_json::{Value, json};
use std::process::{self, Command, ExitCode};

/// The operator's name, and then its arguments.
const CALL: &str = "EVENKEEL_TEST_CALL";

#[tokio::test]
#[ignore = "the other tests run it as a program"]
async fn program() {
    let Ok(call) = std::env::var(CALL) else { return };
    let name = call.split(' ').next().unwrap();
    let gate = Admission::validate("gate", async |_: Review<Widget>| Ok(Verdict::allow())).fail_open();
    let status = Operator::new(name).admission(gate).args(call.split_whitespace()).main().await;
    process::exit((0..=2).find(|code| status == ExitCode::from(*code)).unwrap().into());
}

struct Printed {
    status: i32,
    yaml: String,
    notes: String,
}

fn call(name: &str, args: &str) -> Printed {
    let mut program = Command::new(std::env::current_exe().unwrap());
    program.args(["--ignored", "--exact", "--nocapture", "operator::manifests::program"]);
    let output = program.env_clear().env(CALL, format!("{name} {args}")).env("RUST_LOG", "off").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    Printed {
        status: output.status.code().unwrap(),
        yaml: text.find("---\n").map_or("", |start| &text[start..]).into(),
        notes: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Installs an operator that is named as the rig's namespace and works only there, and returns its Deployment's spec.
async fn installed(rig: &Rig, args: &str) -> Value {
    let name = &rig.namespace;
    let printed = call(name, &format!("--namespace={name} --install-namespace={name} {args}"));
    assert_eq!((printed.status, &*printed.notes), (0, ""));
    rig.cluster.install(&printed.yaml).await.unwrap();
    json!(rig.other.get::<Deployment>(rig.key(name)).await.unwrap().unwrap().spec)
}

fn container(deployment: &Value) -> &Value {
    &deployment["template"]["spec"]["containers"][0]
}

fn has_arg(deployment: &Value, arg: &str) -> bool {
    container(deployment)["args"].as_array().unwrap().contains(&arg.into())
}

fn ports(deployment: &Value) -> Value {
    let ports = container(deployment)["ports"].as_array().unwrap().iter();
    ports.map(|port| (port["name"].as_str().unwrap(), port["containerPort"].clone())).collect()
}

#[tokio::test]
async fn each_flag_reaches_the_deployment_from_either_side_with_ports_and_times_to_match() {
    let flags = [
        "--shutdown-grace=4m59.5s",
        "--cache-sync-timeout=20m",
        "--log-format=json",
        "--install-crds",
        "--leader-election-namespace=default",
        "--leader-election-id=80807133.example.org",
        "--leader-elect-lease-duration=60s",
        "--leader-elect-renew-deadline=40s",
        "--leader-elect-retry-period=5s",
        "--health-probe-bind-address=:7001",
        "--metrics-bind-address=0.0.0.0:7002",
        "--webhook-bind-address=[::]:7003",
        "--debug-bind-address=:7004",
        "--debug-host=a.example",
        "--debug-host=b.example",
    ];
    let rig = Rig::shared().await;
    let deployment = installed(&rig, &format!("{} manifests", flags.join(" "))).await;
    for flag in flags.iter().chain(&["--leader-elect"]) {
        assert!(has_arg(&deployment, flag), "{flag} is not in {deployment}");
    }
    assert_eq!(ports(&deployment), json!({"probes": 7001, "metrics": 7002, "webhooks": 7003, "debug": 7004}));
    assert_eq!(deployment["template"]["spec"]["terminationGracePeriodSeconds"], 330);
    assert_eq!(deployment["progressDeadlineSeconds"], 1260);

    let before = call("op", &format!("{} manifests", flags.join(" "))).yaml;
    for split in [0, 7, 14] {
        let (front, back) = flags.split_at(split);
        assert_eq!(call("op", &format!("{} manifests {}", front.join(" "), back.join(" "))).yaml, before);
    }
}

#[test]
fn a_flag_on_both_sides_adds_up_or_is_overridden_as_on_one() {
    let both =
        "--namespace manifests --shutdown-grace=1s manifests --namespace b --shutdown-grace=2s --debug-host=$(A)";
    let yaml = call("op", both).yaml;
    for arg in ["--namespace=manifests", "--namespace=b", "--shutdown-grace=2s", "--debug-host=$$(A)"] {
        assert!(yaml.contains(arg), "{arg} is not in {yaml}");
    }
    assert!(!yaml.contains("=1s"));
}

#[tokio::test]
async fn a_server_that_is_off_or_on_loopback_has_no_port_and_no_probe() {
    let flags =
        ["--health-probe-bind-address=0", "--metrics-bind-address=localhost:8080", "--debug-bind-address=[::1]:0"];
    let deployment = installed(&Rig::shared().await, &format!("{} manifests", flags.join(" "))).await;
    assert!(flags.iter().all(|flag| has_arg(&deployment, flag)), "{deployment}");
    assert_eq!(ports(&deployment), json!({"webhooks": 9443}));
    assert!(container(&deployment)["livenessProbe"].is_null() && container(&deployment)["readinessProbe"].is_null());
}

#[tokio::test]
async fn without_an_election_two_pods_never_run_and_no_lease_is_asked_for() {
    let deployment = installed(&Rig::shared().await, "--leader-elect=false manifests").await;
    assert!(has_arg(&deployment, "--leader-elect=false") && !has_arg(&deployment, "--leader-elect"), "{deployment}");
    assert_eq!((&deployment["replicas"], &deployment["strategy"]["type"]), (&json!(1), &json!("Recreate")));
    assert!(!call("op", "--leader-elect=false manifests").yaml.contains("leases"));
}

#[tokio::test]
async fn a_low_port_is_opened_within_the_restricted_level() {
    let rig = Rig::shared().await;
    let spec = installed(&rig, "--webhook-bind-address=:443 manifests").await["template"]["spec"].take();
    let sysctls = json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": "443"}]);
    assert_eq!(spec["securityContext"]["sysctls"], sysctls);

    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    rig.other.patch::<Namespace>(&rig.namespace, evenkeel::Patch::merge(restricted)).await.unwrap();
    let pod = Pod { metadata: rig.meta("operator"), spec: serde_json::from_value(spec).unwrap(), status: None };
    let mut lax = pod.clone();
    lax.spec.as_mut().unwrap().security_context = None;
    eventually("enforcement", async || rig.other.create(lax.clone()).dry_run().await.err()).await;
    rig.other.create(pod).dry_run().await.unwrap();
}

#[tokio::test]
async fn a_webhook_url_is_where_the_webhooks_are_registered() {
    // No Widget is written in this namespace, so the server never calls it.
    let rig = Rig::shared().await;
    let deployment = installed(&rig, "--webhook-url=https://hooks.invalid:0 manifests").await;
    assert!(has_arg(&deployment, "--webhook-url=https://hooks.invalid:0"), "{deployment}");
    let stored = rig.other.get::<ValidatingWebhookConfiguration>(&rig.namespace).await.unwrap().unwrap();
    let url = stored.webhooks.as_ref().unwrap()[0].client_config.url.clone().unwrap();
    assert!(url.starts_with("https://hooks.invalid:9443/"), "{url}");
}

#[test]
fn a_flag_that_cannot_work_in_a_pod_is_left_out_with_the_reason() {
    let plain = call("op", "manifests").yaml;
    for flag in [
        "--kubeconfig=mine",
        "--context=dev",
        "--health-probe-bind-address=127.0.0.1:8081",
        "--health-probe-bind-address=:0",
        "--metrics-bind-address=192.0.2.1:8080",
        "--webhook-bind-address=0",
        "--webhook-bind-address=localhost:9443",
        "--webhook-url=https://127.0.0.1:9443",
        "--webhook-url=https://localhost",
    ] {
        for args in [format!("{flag} manifests"), format!("manifests {flag}")] {
            let Printed { status, yaml, notes } = call("op", &args);
            assert!(status == 0 && notes.contains(&format!("{flag} is left out")), "{args}: {notes}");
            assert_eq!(yaml, plain, "{args}");
        }
    }
}

#[test]
fn two_servers_on_one_port_are_refused() {
    let Printed { status, yaml, notes } = call("op", "--debug-bind-address=127.0.0.1:8080 manifests");
    assert_eq!((status, &*yaml), (2, ""));
    assert!(notes.contains("--metrics-bind-address and --debug-bind-address"), "{notes}");
}

#[tokio::test]
async fn every_namespace_but_the_clusters_own_is_made() {
    let rig = Rig::shared().await;
    rig.cluster.install(&call("kube-x", &format!("manifests --namespace={}", rig.namespace)).yaml).await.unwrap();
    assert!(rig.other.get::<Deployment>(Key::new("kube-x-system", "kube-x")).await.unwrap().is_some());
    for own in ["default", "kube-system", "kube-public", "kube-node-lease"] {
        let yaml = call("op", &format!("manifests --install-namespace={own}")).yaml;
        assert!(yaml.contains("kind: Deployment") && !yaml.contains("kind: Namespace"), "{own}");
    }
}

#[tokio::test]
async fn a_namespace_selector_reaches_the_deployment_and_the_webhooks_with_the_right_to_follow_it() {
    let rig = Rig::shared().await;
    let name = &rig.namespace;
    let printed = call(name, &format!("manifests --namespace-selector=tenant={name} --install-namespace={name}"));
    let account = rig.cluster.install(&printed.yaml).await.unwrap();
    let deployment = json!(rig.other.get::<Deployment>(rig.key(name)).await.unwrap().unwrap().spec);
    assert!(has_arg(&deployment, &format!("--namespace-selector=tenant={name}")), "{deployment}");
    let stored = json!(rig.other.get::<ValidatingWebhookConfiguration>(name).await.unwrap().as_deref());
    let terms = &stored["webhooks"][0]["namespaceSelector"]["matchExpressions"];
    assert_eq!(*terms, json!([{"key": "tenant", "operator": "In", "values": [name]}]));
    let options = account.options().namespace_selector([("tenant", name.as_str())]);
    Operator::new(name).start(options).await.unwrap().ready().await.unwrap();

    let both = call(name, "manifests --namespace-selector=a=b --namespace=c");
    assert!(both.status == 2 && both.notes.contains("keep one"), "{}", both.notes);
}
