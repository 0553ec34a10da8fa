//! One test body, on a real cluster and on a simulated one.

use std::sync::Arc;

use evenkeel::{Action, Admission, Cleanup, Context, Controller, Key, Operator, Patch, Review, Verdict};
use evenkeel::{Failure, kube::ResourceExt};
use evenkeel_test::{Cluster, eventually, simulate};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use super::fixtures::{by_url, disk, operator, start, user, v1, v2};

#[test]
fn on_a_simulated_cluster() {
    simulate(scenarios);
}

/// Configurations are cluster-wide, so it has a cluster of its own.
#[tokio::test]
async fn on_a_real_cluster() {
    scenarios(&Cluster::start().await.unwrap()).await;
}

async fn scenarios(cluster: &Cluster) {
    start(operator(), by_url(cluster)).await;
    a_write_is_denied(cluster).await;
    a_write_is_mutated(cluster).await;
    an_object_is_converted(cluster).await;
    the_operators_own_finalizer_passes_its_webhook(cluster).await;
}

async fn a_write_is_denied(cluster: &Cluster) {
    let user = user(cluster).await;
    // A real API server takes a moment to see a configuration.
    let error = eventually("a denial", async || user.create(disk("big", 101)).dry_run().await.err()).await;
    assert_eq!(error.code(), Some(403), "{error}");
    assert!(error.to_string().contains("denied the request: at most 100 GiB"), "{error}");

    user.create(disk("denied", 2)).await.unwrap();
    let shrink = Patch::merge(json!({ "spec": { "gibibytes": 1 } }));
    let error = user.patch::<v1::Disk>(Key::new("default", "denied"), shrink).await.unwrap_err();
    assert!(error.to_string().contains("a disk cannot shrink"), "{error}");
}

async fn a_write_is_mutated(cluster: &Cluster) {
    let user = user(cluster).await;
    let label = async || user.create(disk("mutated", 7)).dry_run().await.unwrap().labels().get("size").cloned();
    eventually("a label", label).await;

    user.create(disk("mutated", 7)).await.unwrap();
    let stored = user.get::<v1::Disk>(Key::new("default", "mutated")).await.unwrap().unwrap();
    assert_eq!(stored.labels()["size"], "7");
}

async fn an_object_is_converted(cluster: &Cluster) {
    let (user, key) = (user(cluster).await, Key::new("default", "converted"));
    user.create(disk("converted", 1)).await.unwrap();
    assert_eq!(user.get::<v2::Disk>(&key).await.unwrap().unwrap().spec.mebibytes, 1024);

    let resize = |size: i64| user.patch::<v2::Disk>(&key, Patch::merge(json!({ "spec": { "mebibytes": size } })));
    resize(3072).await.unwrap();
    let stored = user.get::<v1::Disk>(&key).await.unwrap().unwrap();
    // The mutating webhook is for v1, so it was shown a conversion.
    assert_eq!((stored.spec.gibibytes, stored.labels()["size"].as_str()), (3, "3"));

    let error = resize(4000).await.unwrap_err();
    assert!(error.to_string().contains("the size is not whole gibibytes"), "{error}");
}

/// The webhook must ask the server who the operator is.
async fn the_operators_own_finalizer_passes_its_webhook(cluster: &Cluster) {
    let (user, namespace) = (user(cluster).await, cluster.namespace("frozen").await.unwrap());
    let frozen = Admission::validate("frozen", async |review: Review<ConfigMap>| {
        Ok(if review.before().is_some() { Verdict::deny("it is frozen") } else { Verdict::allow() })
    });
    let map = |name: &str| {
        let map = json!({ "metadata": { "namespace": namespace, "name": name } });
        serde_json::from_value::<ConfigMap>(map).unwrap()
    };
    let reconcile = async |_: Arc<ConfigMap>, _: Context<ConfigMap>| Ok::<_, Failure>(Action::done());
    let clean_up = async |_: Arc<ConfigMap>, _: Context<ConfigMap>| Ok::<_, Failure>(Cleanup::finished());
    let controller = Controller::new("keeper", reconcile).finalizer("example.com/keeper", clean_up);
    start(Operator::new("freezer").admission(frozen).controller(controller), by_url(cluster).namespaces([&namespace]))
        .await;

    user.create(map("probe")).await.unwrap();
    let hold = Patch::merge(json!({ "metadata": { "finalizers": ["example.com/user"] } }));
    let refusal = async || user.patch::<ConfigMap>(Key::new(&namespace, "probe"), hold.clone()).dry_run().await.err();
    assert!(eventually("a denial", refusal).await.to_string().contains("it is frozen"));

    user.create(map("kept")).await.unwrap();
    let read = async || user.get::<ConfigMap>(Key::new(&namespace, "kept")).await.unwrap();
    eventually("the finalizer", async || read().await.filter(|map| map.finalizers() == ["example.com/keeper"])).await;
}
