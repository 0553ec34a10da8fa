//! What a running cluster offers.

use evenkeel_test::{Cluster, Match, Proxy, eventually};
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::support::{JSON, PROTOBUF, Rig, Wire, named};

fn allow(verbs: &[&str]) -> [PolicyRule; 1] {
    [serde_json::from_value(json!({ "apiGroups": [""], "resources": ["configmaps"], "verbs": verbs })).unwrap()]
}

fn crd(plural: &str, kind: &str) -> CustomResourceDefinition {
    let version =
        json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } });
    let names = json!({ "plural": plural, "kind": kind });
    serde_json::from_value(json!({
        "metadata": { "name": format!("{plural}.kit.test") },
        "spec": { "group": "kit.test", "scope": "Namespaced", "names": names, "versions": [version] },
    }))
    .unwrap()
}

fn pod() -> Value {
    json!({ "metadata": { "name": "pod" }, "spec": { "containers": [{ "name": "main", "image": "none" }] } })
}

fn owned_by(owner: &Value, name: &str) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "blockOwnerDeletion": true,
    });
    json!({ "metadata": { "name": name, "ownerReferences": [reference] } })
}

#[test]
fn the_shared_cluster_outlives_each_runtime() {
    let visit = || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            // Spawned, which also shows that the futures are `Send`.
            let task = tokio::spawn(async {
                let cluster = Cluster::shared().await.unwrap();
                cluster.client().unwrap().apiserver_version().await.unwrap();
                cluster.identity("visitor", allow(&["get"])).await.unwrap().revoke(None).await.unwrap();
                (cluster.config().cluster_url, cluster.namespace(&"long".repeat(30)).await.unwrap())
            });
            task.await.unwrap()
        })
    };
    let (first, second) = (visit(), visit());
    assert_eq!(first.0, second.0);
    assert_ne!(first.1, second.1);
}

#[tokio::test]
async fn kubectl_works_with_the_kubeconfig() {
    let rig = Rig::new().await;
    let home = tempfile::tempdir().unwrap();
    let mut kubectl = std::process::Command::new(rig.cluster.kubectl());
    kubectl.env_clear().env("HOME", home.path()).arg("--kubeconfig").arg(rig.cluster.kubeconfig());
    let output = kubectl.args(["get", "--raw", "/api/v1/namespaces"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(&rig.namespace), "{output:?}");
}

#[tokio::test]
async fn pods_need_no_controller_manager() {
    let rig = Rig::new().await;
    assert!(!rig.cluster.has_controller_manager());
    rig.direct.post(&format!("/api/v1/namespaces/{}/pods", rig.namespace), pod()).await;
}

#[tokio::test]
async fn a_crd_is_served_on_return_and_may_be_installed_again() {
    let rig = Rig::new().await;
    let install = || rig.cluster.install_crd(crd("widgets", "Widget"));
    tokio::try_join!(install(), install(), install()).unwrap();
    assert_eq!(rig.direct.status("/apis/kit.test/v1/widgets?limit=1").await, 200);
    install().await.unwrap();

    let clash = rig.cluster.install_crd(crd("others", "Widget")).await.unwrap_err().to_string();
    assert!(clash.contains("others.kit.test") && clash.contains("already in use"), "{clash}");
}

#[tokio::test]
async fn grants_and_revocations_hold_on_return() {
    let rig = Rig::new().await;
    let identity = rig.cluster.identity("reader", []).await.unwrap();
    let wire = Wire::from_kubeconfig(identity.kubeconfig()).await;
    let access = async || (wire.status(&rig.maps).await, wire.status("/api/v1/configmaps?limit=1").await);
    assert_eq!(access().await, (403, 403));
    identity.grant(Some(&rig.namespace), allow(&["list"])).await.unwrap();
    assert_eq!(access().await, (200, 403));
    identity.grant(None, allow(&["list"])).await.unwrap();
    assert_eq!(access().await, (200, 200));
    identity.revoke(None).await.unwrap();
    assert_eq!(access().await, (200, 403));
    identity.revoke(Some(&rig.namespace)).await.unwrap();
    assert_eq!(access().await, (403, 403));

    let shown = format!("{identity:?} {:?}", identity.config());
    assert!(shown.contains("reader") && !shown.contains(identity.token()), "{shown}");
}

#[tokio::test]
async fn an_existing_service_account_gives_an_identity() {
    let rig = Rig::new().await;
    let missing = rig.cluster.service_account(&rig.namespace, "app").await.unwrap_err();
    assert!(format!("{missing:?}").contains(&format!("{}/app: serviceaccounts \"app\" not found", rig.namespace)));

    rig.direct.post(&format!("/api/v1/namespaces/{}/serviceaccounts", rig.namespace), named("app")).await;
    let identity = rig.cluster.service_account(&rig.namespace, "app").await.unwrap();
    let review =
        Wire::new(identity.config()).post("/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({})).await;
    assert_eq!(review["status"]["userInfo"]["username"], format!("system:serviceaccount:{}:app", rig.namespace));
}

#[tokio::test]
async fn owner_references_need_permission() {
    let rig = Rig::new().await;
    let wire = Wire::new(rig.cluster.identity("maker", allow(&["create", "delete"])).await.unwrap().config());
    let owner = wire.post(&rig.maps, named("owner")).await;
    let (status, body) = wire.call("POST", &rig.maps, owned_by(&owner, "child")).await.unwrap();
    assert_eq!(status, 403);
    assert!(body["message"].as_str().unwrap().contains("blockOwnerDeletion"), "{body}");
}

#[tokio::test]
async fn a_failed_start_shows_the_servers_log() {
    let error = Cluster::builder().api_server_arg("--no-such-flag").start().await.unwrap_err().to_string();
    assert!(error.starts_with("kube-apiserver ended") && error.contains("unknown flag: --no-such-flag"), "{error}");
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "in vain for: the impossible")]
async fn eventually_gives_up_and_says_on_what() {
    eventually("the impossible", || async { None::<()> }).await;
}

/// One test, because each step would otherwise cost a control plane.
#[tokio::test]
async fn a_second_cluster_collects_garbage_compacts_restarts_restores_and_stops() {
    let builder = Cluster::builder().controller_manager(true).api_server_arg("--watch-cache=false");
    let (cluster, beside) = tokio::join!(tokio::spawn(builder.start()), Rig::new());
    let cluster = cluster.unwrap().unwrap();
    let wire = Wire::new(cluster.config());
    assert_eq!(wire.status(&format!("/api/v1/namespaces/{}", beside.namespace)).await, 404);

    collects_garbage(&cluster, &wire).await;
    compacts(&cluster, &wire).await;
    restarts(&cluster, &wire).await;
    restores(&cluster, &wire).await;

    let dir = cluster.kubeconfig().parent().unwrap().to_owned();
    cluster.stop().await.unwrap();
    assert!(!dir.exists());
    assert!(wire.get("/readyz").await.is_err());
    assert_eq!(beside.direct.status(&beside.maps).await, 200);
}

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

async fn collects_garbage(cluster: &Cluster, wire: &Wire) {
    assert!(cluster.has_controller_manager());
    wire.post(&format!("/api/v1/namespaces/{}/pods", cluster.namespace("pods").await.unwrap()), pod()).await;

    cluster.install_crd(crd("owners", "Owner")).await.unwrap();
    let owners = "/apis/kit.test/v1/namespaces/default/owners";
    let owner = json!({ "apiVersion": "kit.test/v1", "kind": "Owner", "metadata": { "name": "owner" } });
    wire.post(MAPS, owned_by(&wire.post(owners, owner).await, "child")).await;
    wire.call("DELETE", &format!("{owners}/owner"), Value::Null).await.unwrap();
    eventually("the child to go", async || (wire.status(&format!("{MAPS}/child")).await == 404).then_some(())).await;
}

async fn compacts(cluster: &Cluster, wire: &Wire) {
    let proxy = Proxy::start(cluster.config()).await.unwrap();
    let proxied = Wire::new(proxy.config());
    let old = wire.version(MAPS).await;
    wire.post(MAPS, named("item-a")).await;
    wire.post(MAPS, named("item-b")).await;
    let list = format!("{MAPS}?resourceVersion={old}&resourceVersionMatch=Exact");
    assert_eq!((proxied.status(&list).await, proxy.expired()), (200, 0));

    cluster.compact().await.unwrap();
    cluster.compact().await.unwrap();
    assert_eq!((proxied.status(&list).await, proxy.expired()), (410, 1));
    for (accept, expired) in [(JSON, 2), (PROTOBUF, 3)] {
        proxied.watch(MAPS, &old, accept).await.end().await.unwrap();
        assert_eq!(proxy.expired(), expired, "{accept}");
    }
}

async fn restarts(cluster: &Cluster, wire: &Wire) {
    let proxy = Proxy::start(cluster.config()).await.unwrap();
    let proxied = Wire::new(proxy.config());
    let mut watch = proxied.watch(MAPS, "0", JSON).await;
    cluster.restart_api_server().await.unwrap();
    assert!(watch.end().await.is_err(), "a kill is not a clean end");
    assert_eq!(proxied.status(&format!("{MAPS}/item-a")).await, 200);

    cluster.stop_api_server().await.unwrap();
    assert!(proxied.get(MAPS).await.is_err());
    assert_eq!(proxy.requests(Match::list("configmaps"))[0].status(), None);
    cluster.start_api_server().await.unwrap();
    assert_eq!(wire.status(MAPS).await, 200);
}

async fn restores(cluster: &Cluster, wire: &Wire) {
    let version = |object: Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let mut watch = wire.watch(MAPS, "0", JSON).await;
    wire.post(MAPS, named("item-c")).await;
    let backup = cluster.backup().await.unwrap();
    wire.post(MAPS, named("item-d")).await;
    watch.until("item-d").await;
    // More writes than the servers make when they start.
    let mut last = 0;
    for n in 0..100 {
        last = version(wire.post(MAPS, named(&format!("lost-{n}"))).await);
    }

    cluster.restore(&backup).await.unwrap();
    assert_eq!(wire.status(&format!("{MAPS}/item-c")).await, 200);
    assert!(version(wire.post(MAPS, named("item-d")).await) < last);
}
