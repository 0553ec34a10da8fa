//! What becomes of the members. Each public function is the body of a test, for either sort of cluster.

use crate::{
    rig::{NAME, Rig, evictions, operator},
    shelf::Shelf,
    stand_in::{BROKEN_IMAGE, Budget, replicas},
};
use database::{Database, ROLE};
use evenkeel::{Client, Handle};
use evenkeel_test::{Cluster, Identity, Match, assert_settles, eventually};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

/// Makes this member the leader, and waits until the operator's cache shows that.
async fn lead(rig: &Rig, operator: &Handle, member: i32) {
    let leaders = async |client: &Client| client.list::<Pod>().namespace(&rig.namespace).labels(ROLE).keys().await;
    eventually("an election", async || leaders(&rig.user).await.unwrap().pop()).await;
    assert!(rig.hand_lead_to(member).await);
    let alone = [rig.key(&format!("{NAME}-{member}"))];
    eventually("the new leader", async || (leaders(operator.client()).await.unwrap() == alone).then_some(())).await;
}

async fn uids(rig: &Rig) -> Vec<Option<String>> {
    rig.pods().await.iter().map(|pod| pod.uid()).collect()
}

pub async fn a_new_database_gets_its_members_and_settles(cluster: &Cluster, account: &Identity) {
    let (rig, operator) = Rig::running(cluster, account).await;
    assert_eq!(rig.images().await, ["store:1"; 3]);
    let spec = rig.get::<StatefulSet>(NAME).await.spec.clone().unwrap();
    assert_eq!(spec.update_strategy.unwrap().type_.unwrap(), "OnDelete");
    operator.stop().await.unwrap();

    let client = Client::builder("database-operator").config(rig.proxy.config()).connect().await.unwrap();
    assert_settles(&database::controller(Shelf::default()), &client, rig.key(NAME)).await;
    assert!(rig.history.outages().await.is_empty());
}

pub async fn members_restart_one_at_a_time_and_the_leader_last(cluster: &Cluster, account: &Identity) {
    let (rig, operator) = Rig::running(cluster, account).await;
    for (image, leader, order) in [("store:2", 2, [1, 0, 2]), ("store:3", 1, [2, 0, 1])] {
        lead(&rig, &operator, leader).await;
        rig.edit(json!({"image": image})).await;
        rig.reason("Available").await;
        assert_eq!(rig.images().await, [image; 3]);
        assert_eq!(rig.history.outages().await.last_chunk(), Some(&order));
    }
    assert_eq!(rig.proxy.count(evictions()), 6);
}

pub async fn with_the_watch_held_a_second_edit_evicts_no_second_member(cluster: &Cluster, account: &Identity) {
    let (rig, operator) = Rig::running(cluster, account).await;
    lead(&rig, &operator, 0).await;
    let held = rig.proxy.hold(Match::watch("pods"));
    rig.edit(json!({"image": "store:2"})).await;
    eventually("an eviction", async || (rig.proxy.count(evictions()) > 0).then_some(())).await;

    rig.edit(json!({"image": "store:3"})).await;
    assert_eq!(rig.reason("Progressing").await, "waiting for store-2");
    assert_eq!(rig.proxy.count(evictions()), 1);

    held.lift();
    rig.reason("Available").await;
    assert_eq!(rig.images().await, ["store:3"; 3]);
    rig.history.outages().await;
}

pub async fn a_bad_image_costs_one_member_until_it_is_mended(cluster: &Cluster, account: &Identity) {
    let (rig, operator) = Rig::running(cluster, account).await;
    rig.stand_in.set_budget(Budget::Truthful);
    lead(&rig, &operator, 2).await;
    rig.edit(json!({"image": BROKEN_IMAGE})).await;
    let is_broken = |pod: Option<&Pod>| pod.is_some_and(|pod| crate::stand_in::image(pod) == BROKEN_IMAGE);
    eventually("the bad image", async || {
        is_broken(operator.client().get(rig.key("store-1")).await.unwrap().as_deref()).then_some(())
    })
    .await;
    assert_eq!(rig.images().await, ["store:1", "down", "store:1"]);

    rig.edit(json!({"image": "store:2"})).await;
    rig.reason("Available").await;
    assert_eq!(rig.images().await, ["store:2"; 3]);
    assert_eq!(rig.history.outages().await, [1, 0, 2]);
}

pub async fn a_budget_that_refuses_holds_up_the_rollout(cluster: &Cluster, account: &Identity) {
    let rig = Rig::new(cluster, account).await;
    rig.stand_in.set_budget(Budget::Closed);
    operator(Shelf::default()).start(rig.options()).await.unwrap();
    rig.create(NAME).await;
    rig.edit(json!({"image": "store:2"})).await;
    let message = rig.reason("Blocked").await;
    assert!(message.contains("cannot restart store-") && message.contains("budget"), "{message}");
    assert_eq!(rig.images().await, ["store:1"; 3]);

    rig.stand_in.set_budget(Budget::Truthful);
    rig.reason("Available").await;
    assert_eq!(rig.images().await, ["store:2"; 3]);
    assert_eq!(rig.history.outages().await.len(), 3);
}

pub async fn it_grows_at_once_and_shrinks_by_one_member_at_a_time(cluster: &Cluster, account: &Identity) {
    let (rig, _operator) = Rig::running(cluster, account).await;
    for size in [5, 2] {
        rig.edit(json!({"replicas": size})).await;
        rig.reason("Available").await;
        assert_eq!(rig.images().await, vec!["store:1"; size]);
    }
    assert_eq!(rig.history.outages().await, [4, 3, 2]);
    let sent = rig.proxy.requests(Match::patch("statefulsets").subresource("scale"));
    let accepted = sent.iter().filter(|request| request.status() == Some(200));
    let sizes =
        accepted.map(|request| serde_json::from_slice::<Value>(request.body()).unwrap()["spec"]["replicas"].take());
    assert_eq!(sizes.collect::<Vec<_>>(), [5, 4, 3, 2]);
}

pub async fn a_new_volume_template_replaces_the_set_and_no_member(cluster: &Cluster, account: &Identity) {
    let (rig, _operator) = Rig::running(cluster, account).await;
    // After this, the count of replicas has been another manager's.
    rig.edit(json!({"replicas": 4})).await;
    rig.reason("Available").await;
    let (old, members) = (rig.get::<StatefulSet>(NAME).await, uids(&rig).await);

    rig.edit(json!({"storage": "2Gi"})).await;
    rig.reason("Available").await;
    let new = rig.get::<StatefulSet>(NAME).await;
    assert_ne!(new.uid(), old.uid());
    assert_eq!(json!(*new)["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"], "2Gi");
    assert_eq!(replicas(&new), 4);
    eventually("the new set to adopt them", async || {
        let is_adopted = |pod: &Pod| pod.owner_references().iter().any(|owner| Some(&owner.uid) == new.uid().as_ref());
        rig.pods().await.iter().all(|pod| is_adopted(pod)).then_some(())
    })
    .await;
    assert_eq!(uids(&rig).await, members);

    // The set that replaces it must not take the smaller count in one step.
    rig.edit(json!({"storage": "3Gi", "replicas": 1})).await;
    rig.reason("Available").await;
    assert_eq!(uids(&rig).await, members[..1]);
    assert_eq!(rig.history.outages().await, [3, 2, 1]);
}

pub async fn a_paused_database_is_left_alone_until_it_is_resumed(cluster: &Cluster, account: &Identity) {
    let (rig, _operator) = Rig::running(cluster, account).await;
    let before = rig.get::<StatefulSet>(NAME).await;
    rig.edit(json!({"paused": true, "image": "store:2"})).await;
    // It comes later on the same watch, so the edit has been seen by the time that it is ready.
    rig.create("later").await;
    assert_eq!(rig.get::<StatefulSet>(NAME).await.spec, before.spec);
    assert_eq!(rig.get::<Database>(NAME).await.status.as_ref().unwrap().observed_generation, Some(1));
    assert_eq!(rig.proxy.count(evictions()), 0);

    rig.edit(json!({"paused": false})).await;
    rig.reason("Available").await;
    assert_eq!(rig.images().await, ["store:2"; 3]);
}
