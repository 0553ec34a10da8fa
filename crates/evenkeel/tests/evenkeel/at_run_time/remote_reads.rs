//! Views, indexes and the other verbs, on demand and in other clusters.

use super::*;
use evenkeel::Index;
use evenkeel::View;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::time::Instant;

on_both!(
    an_index_of_a_remote_cache_works_whoever_started_the_watch,
    a_view_in_another_cluster_wakes_its_reader,
    an_optional_kind_that_another_cluster_lacks_reads_as_empty,
    a_second_run_once_writes_nothing,
    a_deployment_is_scaled_in_another_cluster_and_at_home,
);

async fn an_index_of_a_remote_cache_works_whoever_started_the_watch(stage: Stage) {
    static BY_VALUE: Index<ConfigMap> = Index::new("value", |map| vec![value(map).into()]);
    let (_puppet, turn) = after_a_remote_child(&stage).await;
    let there = turn.cluster(far_of(&stage).cache(Watch::<ConfigMap>::new().index(&BY_VALUE))).await.unwrap();
    assert_eq!(names(there.list::<ConfigMap>().index(&BY_VALUE, "1").await), ["d"]);
}

async fn a_view_in_another_cluster_wakes_its_reader(stage: Stage) {
    static VALUE: View<ConfigMap, String> = View::new("value", |map| value(map).into());
    stage.far.other_puts("d", "1").await;
    let mut puppet = roaming(&stage).await;
    for (now, next) in [("1", "2"), ("2", "3")] {
        let turn = puppet.next("a").await;
        let there = turn.cluster(far_of(&stage)).await.unwrap();
        assert_eq!(*there.get::<ConfigMap>("d").view(&VALUE).await.unwrap().unwrap(), now);
        turn.done();
        stage.far.other_puts("d", next).await;
    }
}

async fn an_optional_kind_that_another_cluster_lacks_reads_as_empty(stage: Stage) {
    let (mut puppet, (kind, crd)) = (roaming(&stage).await, stage.loose_kind());
    let turn = puppet.next("a").await;
    let optional = Watch::<DynamicObject>::new().kind(&kind).optional();
    let there = turn.cluster(far_of(&stage).cache(optional)).await.unwrap();
    assert!(there.list::<DynamicObject>().kind(&kind).await.unwrap().is_empty());
    turn.done();
    stage.far.cluster.install_crd(crd).await.unwrap();
    stage.far.other.apply(stage.far.dynamic("x", json!({}))).kind(&kind).await.unwrap();
    puppet.next("a").await.done();
}

async fn a_second_run_once_writes_nothing(stage: Stage) {
    stage.ask("a", &[map("d"), map("d").at("far"), child("v1", "ServiceAccount", "robot")]).await;
    let (client, controller) = (stage.uncached().await, composer());
    let first = controller.run_once(&client, stage.key("a")).await.unwrap();
    assert!(first.result().is_ok() && stage.far.has("d").await, "{first:?}");
    let second = controller.run_once(&client, stage.key("a")).await.unwrap();
    assert_eq!(second.writes(), 0, "{second:?}");
    stage.ask("a", &[map("e").at("far")]).await;
    let third = controller.run_once(&client, stage.key("a")).await.unwrap();
    assert!(!stage.far.has("d").await && !stage.has("d").await, "{third:?}");
    until("no remote watch", async || stage.far.proxy.open(Match::watch(MAPS)) == 0).await;
}

#[test]
fn a_read_of_a_missing_kind_runs_again_within_five_seconds_of_its_coming() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        stage.other_makes(&["a"]).await;
        let mut waits = Vec::new();
        for n in 0..4 {
            let (kind, crd) = stage.neighbour().await.loose_kind();
            let found = Arc::new(AtomicUsize::new(0));
            let seen = found.clone();
            let controller = Controller::new("reader", move |_, cx: Context<Widget>| {
                let (kind, seen) = (kind.clone(), seen.clone());
                async move {
                    seen.fetch_add(cx.get::<DynamicObject>("x").kind(&kind).await.is_ok().into(), Relaxed);
                    Ok(Action::done())
                }
            });
            let operator = stage.start(operator_of(controller.uses(Access::any_kind()))).await;
            cluster.advance(5 * MINUTE + n * 7 * SECOND).await;
            stage.cluster.install_crd(crd).await.unwrap();
            let came = Instant::now();
            until("a run", async || found.load(Relaxed) > 0).await;
            waits.push(came.elapsed());
            operator.stop().await.unwrap();
        }
        assert!(waits.iter().all(|wait| *wait < 7 * SECOND), "{waits:?}");
    });
}

#[test]
fn a_run_that_times_out_without_a_worker_costs_none() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let operator = stage.start(operator_of(composer().workers(1).timeout(2 * SECOND))).await;
        let silence = stage.far.proxy.mute(Match::any());
        for name in ["a", "b", "c"] {
            stage.ask(name, &[map(name).at("far")]).await;
        }
        cluster.advance(MINUTE).await;
        stage.want("home", &[map("d")]).await;
        until("rest", async || is_idle(&operator)).await;
        silence.lift();
    });
}

async fn a_deployment_is_scaled_in_another_cluster_and_at_home(stage: Stage) {
    type Deployment = evenkeel::k8s_openapi::api::apps::v1::Deployment;
    let mut puppet = roaming(&stage).await;
    let turn = puppet.next("a").await;
    let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": pod}});
    for (rig, remote) in [(&stage.far, far_of(&stage)), (&stage.home, Remote::home())] {
        rig.other.patch::<Deployment>(rig.key("web"), Patch::apply(spec.clone())).await.unwrap();
        let there = turn.cluster(remote).await.unwrap();
        there.get::<Deployment>("web").await.unwrap().unwrap();
        let _lag = rig.proxy.hold(Match::watch("deployments"));
        there.scale::<Deployment>("web", 3).await.unwrap();
        let read = there.get::<Deployment>("web").await.unwrap().unwrap();
        assert_eq!(read.spec.as_ref().unwrap().replicas, Some(3));
    }
}

#[tokio::test]
async fn a_kind_that_cannot_be_watched_fails_with_the_cause() {
    let stage = Stage::real().await;
    let _operator = stage.start_composer().await;
    stage.ask("a", &[child("v1", "Binding", "b"), map("d")]).await;
    stage.says("a", "HTTP 405").await;
    stage.ask("a", &[child("v1", "ComponentStatus", "b"), map("d")]).await;
    stage.says("a", "HTTP 405").await;
    stage.ask("a", &[map("d")]).await;
    assert_eq!(stage.says("a", "").await, "done");
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
}
