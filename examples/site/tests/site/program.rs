//! The program as a script meets it: its messages, its signals, its exit status and what it prints.

use crate::{
    process::Program,
    support::{account, printed, rig},
};
use evenkeel::{Client, Key, Patch};
use evenkeel_test::{Cluster, Match, eventually};
use k8s_openapi::api::{
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{Namespace, Pod},
};
use serde_json::{Value, json};
use site_operator::SiteSpec;
use std::{fs, path::Path};

/// A kubeconfig of a loopback port on which nothing listens.
fn unreachable() -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    let config = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "http://127.0.0.1:1"}}],
    });
    fs::write(&file, config.to_string()).unwrap();
    file
}

#[tokio::test]
async fn a_wrong_call_or_an_unusable_file_gives_one_message_with_the_remedy() {
    let (good, bad) = (unreachable(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&bad, "users: [{token: marked").unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port_in_use = format!("--metrics-bind-address={}", taken.local_addr().unwrap());
    for (kubeconfig, arg, status, message) in [
        (Path::new("no-such-file"), "--install-crds", 1, "point --kubeconfig or KUBECONFIG at a working kubeconfig"),
        (bad.path(), "--install-crds", 1, "it is malformed at line 1"),
        (good.path(), "--context=b", 1, "it has no context \"b\""),
        (good.path(), &port_in_use, 1, "Address already in use"),
        (good.path(), "--leader-elekt", 2, "a similar argument exists: '--leader-elect'"),
        (good.path(), "--leader-elect-lease-duration=5s", 2, "must be longer than the renew deadline"),
    ] {
        let mut program = Program::start(kubeconfig, &[arg]);
        assert_eq!(program.end().await.0, status, "{arg}");
        let log = program.log();
        assert!(log.contains(message) && !log.contains("marked") && (status == 2 || log.lines().count() == 1), "{log}");
    }
}

#[tokio::test]
async fn a_fault_of_the_cluster_is_logged_at_once_and_retried_until_the_sync_timeout() {
    let (cluster, nowhere) = (Cluster::start().await.unwrap(), unreachable());
    let nobody = cluster.identity("nobody", []).await.unwrap();
    for (kubeconfig, arg, remedy) in [
        (nowhere.path(), "--install-crds=false", "check that it is up"),
        (nowhere.path(), "--install-crds", "check that it is up"),
        (nobody.kubeconfig(), "--install-crds=false", "grant it with a Role or ClusterRole"),
        (cluster.kubeconfig(), "--install-crds=false", "pass --install-crds"),
    ] {
        let mut patient = Program::start(kubeconfig, &[arg, "--cache-sync-timeout=1h"]);
        patient.says(remedy).await;
        patient.signal("TERM");
        assert_eq!(patient.end().await.0, 0);

        let (status, last) = Program::start(kubeconfig, &[arg, "--cache-sync-timeout=2s"]).end().await;
        assert!(status == 1 && last.contains("gave up after 2s") && last.contains(remedy), "{last}");
    }

    let waiting = Program::start(cluster.kubeconfig(), &[]);
    waiting.says("pass --install-crds").await;
    let installing = Program::start(cluster.kubeconfig(), &["--install-crds"]);
    installing.says("every cache has synced").await;
    assert!(!installing.log().contains("WARN"), "{}", installing.log());
    waiting.says("every cache has synced").await;
}

#[tokio::test]
async fn a_signal_releases_the_lease_and_logs_can_be_json() {
    let rig = rig().await;
    let args = ["--leader-elect", "--namespace", &rig.namespace, "--log-format=json"];
    let mut program = Program::start(account().await.kubeconfig(), &args);
    rig.content("pages", "one").await;
    rig.site("shop", SiteSpec { cpu: "lots".into(), ..SiteSpec::serving("pages") }).await;
    rig.reason("shop", "Progressing").await;
    program.signal("INT");
    assert_eq!(program.end().await.0, 0);

    let lease = rig.user.get::<Lease>(Key::new("site-operator-system", "site-operator")).await.unwrap().unwrap();
    assert_eq!(lease.spec.clone().unwrap().holder_identity.unwrap_or_default(), "");
    let lines: Vec<Value> = program.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let span = &lines.iter().find(|line| line["level"] == "ERROR").unwrap()["span"];
    assert_eq!((&span["controller"], &span["object"]), (&json!("site"), &json!(rig.key("shop").to_string())));
    assert!(span["cause"].is_string() && !program.log().contains("WARN"), "{}", program.log());
}

#[tokio::test]
async fn a_second_signal_does_not_wait_for_a_run() {
    let rig = rig().await;
    rig.site("shop", SiteSpec::serving("pages")).await;
    let stuck = rig.proxy.delay_request(Match::writes());
    let mut program = Program::start(rig.proxy.kubeconfig(), &["--namespace", &rig.namespace, "--shutdown-grace=1h"]);
    stuck.wait_hits(1).await;
    program.signal("TERM");
    program.says("a second signal").await;
    assert!(!program.has_ended());
    program.signal("TERM");
    assert_eq!(program.end().await.0, 0);
}

#[tokio::test]
async fn a_leader_that_was_paused_past_its_lease_writes_nothing_and_exits() {
    let (rig, cluster) = (rig().await, Cluster::shared().await.unwrap());
    let proxy = evenkeel_test::Proxy::start(cluster.config()).await.unwrap();
    let timings =
        ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=200ms"];
    let args =
        [&["--leader-elect", "--namespace", &rig.namespace, "--install-namespace", &rig.namespace], &timings[..]]
            .concat();
    let mut paused = Program::start(proxy.kubeconfig(), &args);
    rig.site("shop", SiteSpec::serving("pages")).await;
    rig.reason("shop", "ContentMissing").await;
    paused.signal("STOP");

    let _successor = Program::start(cluster.kubeconfig(), &args);
    rig.content("pages", "one").await;
    rig.reason("shop", "Progressing").await;
    paused.signal("CONT");
    let (status, last) = paused.end().await;
    assert!(status == 1 && last.contains("lost the Lease"), "{last}");
    assert_eq!(proxy.count(Match::writes()) - proxy.count(Match::write("leases")), 1);
}

#[tokio::test]
async fn the_manifests_pod_meets_the_restricted_level() {
    let (rig, _) = (rig().await, account().await);
    let restricted =
        Patch::merge(json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}));
    rig.user.patch::<Namespace>(&rig.namespace, restricted).await.unwrap();
    let deployment =
        rig.user.get::<Deployment>(Key::new("site-operator-system", "site-operator")).await.unwrap().unwrap();
    let mut pod = Pod { spec: deployment.spec.clone().unwrap().template.spec, ..Pod::default() };
    (pod.metadata.namespace, pod.metadata.name) = (Some(rig.namespace.clone()), Some("operator".into()));
    let mut lax = pod.clone();
    lax.spec.as_mut().unwrap().security_context = None;
    let refused = eventually("enforcement", async || rig.user.create(lax.clone()).dry_run().await.err()).await;
    assert!(refused.to_string().contains("PodSecurity"), "{refused}");
    rig.user.create(pod).dry_run().await.unwrap();
}

#[tokio::test]
async fn manifests_for_some_namespaces_ask_for_roles_alone_and_are_enough() {
    let (rig, cluster) = (rig().await, Cluster::shared().await.unwrap());
    let home = format!("{}-home", rig.namespace);
    let manifests =
        printed(&["manifests", "--namespace", &rig.namespace, "--install-namespace", &home, "--image", "on"]);
    assert!(!manifests.contains("ClusterRole") && manifests.starts_with(&printed(&["crds"])));
    let identity = cluster.install(&manifests).await.unwrap();
    let deployment = rig.user.get::<Deployment>(Key::new(&home, "site-operator")).await.unwrap().unwrap();
    let container = deployment.spec.clone().unwrap().template.spec.unwrap().containers.remove(0);
    assert_eq!(container.image.unwrap(), "on");

    let args = container.args.unwrap();
    let program = Program::start(identity.kubeconfig(), &args.iter().map(String::as_str).collect::<Vec<_>>());
    rig.content("pages", "one").await;
    rig.site("shop", SiteSpec::serving("pages")).await;
    assert_eq!(rig.reason("shop", "Progressing").await.1, "0 of 1 servers are ready");
    assert!(!program.log().contains("WARN"), "{}", program.log());
    let client = Client::builder("probe").config(identity.config()).connect().await.unwrap();
    assert_eq!(client.get::<Lease>(Key::new(&home, "another")).await.unwrap_err().code(), Some(403));
}

#[tokio::test]
async fn a_lease_of_another_name_is_taken_over_with_the_rbac_of_the_manifests() {
    const ID: &str = "80807133.tutorial.example.org";
    let (rig, cluster) = (rig().await, Cluster::shared().await.unwrap());
    let home = ["--namespace", &rig.namespace, "--install-namespace", &rig.namespace];
    let manifests = printed(&[&["--leader-election-id", ID, "manifests"], &home[..]].concat());
    let identity = cluster.install(&manifests).await.unwrap();
    let hold = async |holder: &str| {
        let spec = Patch::apply(json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 3600}}));
        rig.user.patch::<Lease>(rig.key(ID), spec).await.unwrap();
    };
    hold("predecessor").await;

    let pod = rig.deployment("site-operator").await.spec.clone().unwrap().template.spec.unwrap();
    let args: Vec<_> = pod.containers[0].args.iter().flatten().map(String::as_str).collect();
    let program = Program::start(identity.kubeconfig(), &args);
    program.says("\"predecessor\" leads").await;
    hold("").await;
    program.says("this process leads").await;
    assert!(!program.log().contains("WARN"), "{}", program.log());

    let leases = rig.user.list::<Lease>().namespace(&rig.namespace).await.unwrap();
    assert_eq!(leases.iter().map(|lease| lease.metadata.name.as_deref().unwrap()).collect::<Vec<_>>(), [ID]);
    let lease = rig.user.get::<Lease>(rig.key(ID)).managed_fields().await.unwrap().unwrap();
    assert!(lease.metadata.managed_fields.iter().flatten().any(|set| set.manager.as_deref() == Some("site-operator")));
    let client = Client::builder("probe").config(identity.config()).connect().await.unwrap();
    assert_eq!(client.get::<Lease>(rig.key("site-operator")).await.unwrap_err().code(), Some(403));
}

#[test]
fn a_webhook_flag_for_an_operator_without_webhooks_is_explained() {
    let mut program = std::process::Command::new(crate::support::PROGRAM);
    let output = program.args(["manifests", "--webhook-cert-path=/certificates"]).env_clear().output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), printed(&["manifests"]));
    assert!(String::from_utf8(output.stderr).unwrap().contains("has no webhooks"));
}
