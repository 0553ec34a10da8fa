//! `Scene::settle` outlasts a slow network. These tests need the scene's proxy, which a scenario cannot reach.

use super::{Scene, lag, scene::QUIET};
use crate::{Cluster, Match};
use evenkeel::{Handle, Patch, prelude::*};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use tokio::time::timeout;

async fn scene(operator: Operator) -> Scene {
    let scene = Scene::new(Cluster::shared().await.unwrap(), None, false).await.unwrap();
    scene.start(operator).await.unwrap();
    scene
}

/// Notes on each ConfigMap how many Secrets there are.
fn counter() -> Controller<ConfigMap> {
    let reconcile = async |_, cx: Context<ConfigMap>| {
        let count = cx.list::<Secret>().await?.len().to_string();
        cx.patch::<ConfigMap>(cx.key(), Patch::merge(json!({"data": {"secrets": count}}))).await?;
        Ok(Action::done())
    };
    Controller::new("counter", reconcile).writes::<ConfigMap>().reads::<Secret>()
}

async fn make<K: evenkeel::Object>(scene: &Scene) {
    scene.user().patch::<K>(scene.key("one"), Patch::apply(json!({"data": {}}))).await.unwrap();
}

async fn count(scene: &Scene) -> String {
    scene.user().get::<ConfigMap>(scene.key("one")).await.unwrap().unwrap().data.clone().unwrap()["secrets"].clone()
}

/// `obstacle` keeps the operator from its work until it is dropped.
async fn settles_only_after<T>(scene: &Scene, obstacle: T) {
    assert!(timeout(5 * QUIET, scene.settle()).await.is_err(), "it settled while the operator had work to come");
    drop(obstacle);
    scene.settle().await;
}

#[tokio::test]
async fn it_waits_for_a_change_and_for_a_deletion_that_are_still_on_their_way() {
    let scene = scene(Operator::new("late").controller(counter())).await;
    make::<ConfigMap>(&scene).await;
    scene.settle().await;

    let lag = scene.proxy().hold(Match::watch("secrets"));
    make::<Secret>(&scene).await;
    settles_only_after(&scene, lag).await;
    assert_eq!(count(&scene).await, "1");

    let lag = scene.proxy().hold(Match::watch("secrets"));
    scene.user().delete::<Secret>(scene.key("one")).await.unwrap();
    settles_only_after(&scene, lag).await;
    assert_eq!(count(&scene).await, "0");
}

#[tokio::test]
async fn it_waits_for_the_answer_to_a_tasks_write() {
    let (begin, begun) = tokio::sync::oneshot::channel();
    let task = async move |operator: Handle| {
        let key: Key = begun.await?;
        operator.client().patch::<Secret>(key, Patch::apply(json!({"data": {}}))).await?;
        Ok(())
    };
    let scene = scene(Operator::new("slow").uses(Access::<Secret>::write()).task("write", task)).await;
    let slow = scene.proxy().delay_request(Match::writes());
    begin.send(scene.key("one")).unwrap();
    slow.wait_hits(1).await;
    settles_only_after(&scene, slow).await;
    assert!(scene.user().get::<Secret>(scene.key("one")).await.unwrap().is_some());
}

#[tokio::test]
async fn it_does_not_wait_for_changes_that_a_watch_does_not_select() {
    let scene = scene(Operator::new("picky").controller(counter().cache(Watch::<Secret>::new().labels("a=b")))).await;
    make::<ConfigMap>(&scene).await;
    make::<Secret>(&scene).await;
    scene.settle().await;
    assert_eq!(count(&scene).await, "0");
}

#[tokio::test]
async fn a_cache_that_has_been_silent_since_before_its_last_event_has_not_read_it() {
    let scene = scene(Operator::new("deaf").controller(counter())).await;
    make::<Secret>(&scene).await;
    scene.settle().await;
    let (metrics, watches) = (scene.metrics().unwrap(), scene.proxy().open_watches());
    assert_eq!(lag::unread(&metrics, &watches), None);

    let silent = |line: &str| format!("{} 3600\n", line.rsplit_once(' ').unwrap().0);
    let metrics: String = metrics.lines().map(silent).collect();
    assert!(lag::unread(&metrics, &watches).is_some(), "{metrics}");
}
