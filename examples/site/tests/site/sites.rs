//! What becomes of a Site, and what it costs. Each function is the body of a test, for either sort of cluster.
//!
//! `real` and `simulated` run them, and the benchmark times them. `account` is the operator's own.

use super::rig::{Rig, metric};
use evenkeel::{Client, Key, Patch, Trigger};
use evenkeel_test::{Cluster, Identity, Match, Scene, Sweep, assert_settles, eventually};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use serde_json::json;
use site_operator::{Site, SiteSpec};
use std::time::Duration;

fn content_hash(deployment: &Deployment) -> String {
    let template = &deployment.spec.as_ref().unwrap().template;
    template.metadata.as_ref().unwrap().annotations.as_ref().unwrap()["examples.evenkeel.dev/content-hash"].clone()
}

pub async fn a_site_waits_for_its_content_becomes_ready_and_follows_edits(cluster: &Cluster, account: &Identity) {
    let rig = Rig::new(cluster, account).await;
    rig.start().await;
    rig.user.patch::<Site>(rig.key("shop"), Patch::apply(json!({"spec": {"content": "pages"}}))).await.unwrap();
    assert_eq!(rig.reason("shop", "ContentMissing").await.0, "False");

    rig.content("pages", "one").await;
    assert_eq!(rig.reason("shop", "Progressing").await.0, "False");
    let first = rig.deployment("shop").await;
    let owner = &first.metadata.owner_references.as_ref().unwrap()[0];
    assert_eq!((&*owner.kind, &*owner.name, owner.controller), ("Site", "shop", Some(true)));
    assert_eq!(first.spec.as_ref().unwrap().replicas, Some(1));

    let ready = Patch::merge(json!({"status": {"replicas": 1, "readyReplicas": 1}}));
    rig.user.patch::<Deployment>(rig.key("shop"), ready).status().await.unwrap();
    assert_eq!(rig.reason("shop", "Available").await.0, "True");

    rig.content("pages", "two").await;
    eventually("a new hash", async || {
        (content_hash(&*rig.deployment("shop").await) != content_hash(&first)).then_some(())
    })
    .await;
}

pub async fn a_new_site_whose_content_exists_costs_one_run_and_three_writes(cluster: &Cluster, account: &Identity) {
    let rig = Rig::new(cluster, account).await;
    rig.content("pages", "one").await;
    let operator = rig.start().await;
    rig.site("shop", SiteSpec::serving("pages")).await;
    rig.reason("shop", "Progressing").await;
    assert_eq!(rig.settle(&operator).await, (1, 3));
}

pub async fn a_thousand_changes_to_unrelated_config_maps_cause_no_run_and_no_write(
    cluster: &Cluster,
    account: &Identity,
) {
    let rig = Rig::new(cluster, account).await;
    rig.content("pages", "one").await;
    let operator = rig.start().await;
    rig.site("shop", SiteSpec::serving("pages")).await;
    rig.reason("shop", "Progressing").await;
    for n in 0..1000 {
        rig.content(&format!("unrelated-{}", n % 10), &n.to_string()).await;
    }
    assert_eq!(rig.settle(&operator).await, (1, 3));
}

pub async fn with_the_watches_held_a_run_reads_its_own_writes_and_makes_no_child_twice(
    cluster: &Cluster,
    account: &Identity,
) {
    let rig = Rig::new(cluster, account).await;
    rig.content("pages", "one").await;
    rig.site("shop", SiteSpec::serving("pages")).await;
    let held = ["sites", "deployments", "services"].map(|resource| rig.proxy.hold(Match::watch(resource)));
    let (wake, mut keys) = tokio::sync::mpsc::unbounded_channel::<Key>();
    let keys = futures_util::stream::poll_fn(move |cx| keys.poll_recv(cx));
    let controller = site_operator::controller().watches(Trigger::stream(keys));
    let options = evenkeel::Options::default().config(rig.proxy.config()).namespaces([&rig.namespace]);
    let operator = evenkeel::Operator::new("site-operator").controller(controller).start(options).await.unwrap();

    for runs in 1..=3 {
        eventually("a run", async || (metric(&operator, "controller_runtime_reconcile_total") == runs).then_some(()))
            .await;
        assert_eq!(rig.proxy.count(Match::writes()), 3);
        wake.send(rig.key("shop")).unwrap();
    }
    for fault in &held {
        fault.wait_held(1).await;
    }
    assert_eq!(rig.proxy.count(Match::get("deployments")) + rig.proxy.count(Match::get("services")), 0);
    assert_eq!(metric(&operator, "controller_runtime_reconcile_errors_total"), 0);
}

pub async fn a_restart_over_two_hundred_settled_sites_sends_no_write(cluster: &Cluster, account: &Identity) {
    let rig = Rig::new(cluster, account).await;
    rig.content("pages", "one").await;
    let runs = async |operator| {
        eventually("200 runs", async || (metric(&operator, "controller_runtime_reconcile_total") >= 200).then_some(()))
            .await;
        operator
    };
    for n in 0..200 {
        // A real server respells this quantity.
        rig.site(&format!("site-{n}"), SiteSpec { cpu: "1000m".into(), ..SiteSpec::serving("pages") }).await;
    }
    runs(rig.start().await).await.stop().await.unwrap();
    assert_eq!(rig.proxy.count(Match::writes()), 600);

    let restarted = runs(rig.start().await).await;
    assert_eq!(rig.settle(&restarted).await, (200, 600));
}

pub async fn a_second_run_writes_nothing(cluster: &Cluster, account: &Identity) {
    let rig = Rig::new(cluster, account).await;
    rig.content("pages", "one").await;
    rig.site("shop", SiteSpec::serving("pages")).await;
    let client = Client::builder("site-operator").config(rig.proxy.config()).connect().await.unwrap();
    assert_settles(&site_operator::controller(), &client, rig.key("shop")).await;
    assert_eq!(rig.proxy.count(Match::writes()), 3);
}

/// It restarts the API server, so the cluster must be its own.
pub async fn it_ends_the_same_under_every_sort_of_fault(cluster: &Cluster, account: &Identity) {
    let scenario = async |scene: &Scene| {
        let user = scene.user();
        user.patch::<Site>(scene.key("shop"), Patch::apply(json!({"spec": {"content": "pages"}}))).await.unwrap();
        for page in ["one", "two"] {
            scene.settle().await;
            user.patch::<ConfigMap>(scene.key("pages"), Patch::apply(json!({"data": {"page": page}}))).await.unwrap();
        }
        scene.settle().await;
        user.delete::<Service>(scene.key("shop")).await.unwrap();
    };
    Sweep::new(cluster, site_operator::operator).account(account).sample(1).run(scenario).await.unwrap();
}

/// On a real cluster it would take as long as it says, so it is only simulated.
pub async fn an_idle_day_costs_two_runs_and_no_write(cluster: &Cluster, account: &Identity) {
    let rig = Rig::new(cluster, account).await;
    rig.content("pages", "one").await;
    let operator = rig.start().await;
    rig.site("shop", SiteSpec::serving("pages")).await;
    rig.reason("shop", "Progressing").await;
    cluster.advance(Duration::from_secs(24 * 60 * 60)).await;
    // A settled Site runs every ten hours.
    assert_eq!(rig.settle(&operator).await, (1 + 2, 3));
}
