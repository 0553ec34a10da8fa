//! Controllers and namespaces that come and go while others are at work.

use super::*;
use evenkeel::k8s_openapi::api::core::v1::Namespace;
use evenkeel::k8s_openapi::api::core::v1::ServiceAccount;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

on_both!(
    a_new_namespace_wakes_no_primary_that_stayed_in_its_own,
    a_cluster_that_a_controller_abroad_opens_has_its_series,
    a_removed_controller_does_not_hold_up_a_shared_finalizer,
    one_finalizer_in_two_clusters_is_released_in_each,
    a_controller_whose_cluster_is_silent_is_removed,
);

async fn a_new_namespace_wakes_no_primary_that_stayed_in_its_own(stage: Stage) {
    let (next_door, mut puppet) = (stage.neighbour().await, roaming(&stage).await);
    let turn = puppet.next("a").await;
    turn.get::<ServiceAccount>("robot").await.unwrap();
    turn.done();
    puppet.assert_rests(&stage).await;
    puppet.operator().add_namespace(&next_door.namespace).await.unwrap();
    puppet.assert_rests(&stage).await;
}

async fn a_cluster_that_a_controller_abroad_opens_has_its_series(stage: Stage) {
    stage.far.other_makes(&["a"]).await;
    let (operator, (controller, mut puppet)) = (stage.start(Operator::new("test")).await, Puppet::new("puppet"));
    operator.add_in(far_of(&stage), controller).await.unwrap();
    let turn = puppet.next("a").await;
    turn.cluster(Remote::config("third", stage.proxy.config())).await.unwrap();
    let metrics = operator.metrics();
    let series: Vec<_> = metrics.lines().filter(|line| line.starts_with("evenkeel_cluster_up")).collect();
    assert!(series.iter().any(|line| line.contains("third")), "{series:?}");
}

async fn a_removed_controller_does_not_hold_up_a_shared_finalizer(stage: Stage) {
    let operator = stage.start(operator_of(holding("stays"))).await;
    let cleanups = Arc::new(AtomicUsize::new(0));
    let counted = cleanups.clone();
    let slow = Controller::<Widget>::new("goes", async |_, _| Ok(Action::done())).finalizer(FINALIZER, move |_, _| {
        counted.fetch_add(1, Relaxed);
        async { Err("not yet".into()) }
    });
    let added = operator.add(slow).await.unwrap();
    stage.other_makes(&["a", "b"]).await;
    until_held(&stage, "a").await;
    until_held(&stage, "b").await;
    until("all runs", async || runs(&operator) >= 4.0).await;
    stage.delete_widget("a").await;
    until("both cleanups", async || cleanups.load(Relaxed) > 2).await;
    added.remove().await.unwrap();
    stage.delete_widget("b").await;
    stage.until_widget_is_gone("b").await;
    until("the deletion that was under way", async || stage.stored::<Widget>("a").await.is_none()).await;
}

async fn one_finalizer_in_two_clusters_is_released_in_each(stage: Stage) {
    let operator = stage.start(operator_of(holding("here"))).await;
    operator.add_in(far_of(&stage), holding("there")).await.unwrap();
    for rig in [&stage.home, &stage.far] {
        rig.other_makes(&["a"]).await;
        until_held(rig, "a").await;
    }
    for rig in [&stage.home, &stage.far] {
        rig.delete_widget("a").await;
        rig.until_widget_is_gone("a").await;
    }
}

#[test]
fn any_kind_works_while_the_selector_matches_no_namespace() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let counts = Arc::new(AtomicUsize::new(0));
        let seen = counts.clone();
        let controller = Controller::new("all", move |_, cx: Context<Namespace>| {
            let seen = seen.clone();
            async move {
                let count = cx.list::<ConfigMap>().all_namespaces().count().await?;
                seen.store(count + 1, Relaxed);
                Ok(Action::done())
            }
        });
        stage.other_puts("d", "1").await;
        let controller = controller.uses(Access::any_kind()).backoff(60 * MINUTE, 60 * MINUTE);
        let _operator = Operator::new("test").controller(controller).start(stage.by_selector()).await.unwrap();
        until("an empty list", async || counts.load(Relaxed) == 1).await;
        stage.select(&stage.namespace, true).await;
        until("a longer one", async || counts.load(Relaxed) > 1).await;
    });
}

#[test]
fn a_controller_that_is_syncing_follows_a_new_namespace() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let (next_door, operator) = (stage.neighbour().await, stage.start(Operator::new("test")).await);
        let refusal = stage.proxy.respond(Match::list(WIDGETS).namespace(&stage.namespace), Reply::status(403));
        operator.add(holding("late")).await.unwrap();
        refusal.wait_hits(1).await;
        operator.add_namespace(&next_door.namespace).await.unwrap();
        operator.remove_namespace(&stage.namespace).await.unwrap();
        next_door.other_makes(&["a"]).await;
        until_held(&next_door, "a").await;
    });
}

#[test]
fn a_namespace_that_cannot_sync_does_not_keep_an_added_controller_from_the_others() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let (next_door, operator) = (stage.neighbour().await, stage.start(operator_of(composer())).await);
        let _refusal = stage.proxy.respond(Match::list(WIDGETS).namespace(&next_door.namespace), Reply::status(403));
        operator.add_namespace(&next_door.namespace).await.unwrap();
        stage.want("a", &[]).await;
        operator.add(holding("late")).await.unwrap();
        until_held(&stage, "a").await;
    });
}

#[test]
fn a_selected_namespace_that_cannot_sync_does_not_keep_a_restart_from_the_others() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let next_door = stage.neighbour().await;
        let _refusal = stage.proxy.respond(Match::list(WIDGETS).namespace(&next_door.namespace), Reply::status(403));
        stage.select(&stage.namespace, true).await;
        stage.select(&next_door.namespace, true).await;
        let operator = operator_of(composer()).start(stage.by_selector()).await.unwrap();
        operator.ready().await.unwrap();
        stage.want("a", &[]).await;
    });
}

async fn a_controller_whose_cluster_is_silent_is_removed(stage: Stage) {
    let operator = stage.start(Operator::new("test")).await;
    let silence = stage.far.proxy.mute(Match::list(WIDGETS));
    let added = operator.add_in(far_of(&stage), holding("there")).await.unwrap();
    until("its list", async || stage.far.proxy.count(Match::resource(WIDGETS)) > 0).await;
    tokio::time::timeout(PATIENCE, added.remove()).await.unwrap().unwrap();
    drop(silence);
    until("its series to go", async || !operator.metrics().contains("evenkeel_cluster_up{")).await;
}
