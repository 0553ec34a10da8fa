//! Kinds that are known only at run time.

use super::*;
use evenkeel::k8s_openapi::api::{core::v1::ServiceAccount, rbac::v1::ClusterRole};

on_both!(
    a_kind_that_an_earlier_process_used_is_pruned_and_a_restart_writes_nothing,
    a_missing_kind_fails_only_its_runs_which_its_coming_wakes,
    a_kind_that_cannot_be_discovered_or_watched_keeps_its_children,
    a_child_beyond_references_goes_with_its_primary,
    a_run_that_waits_for_a_watch_has_no_worker,
);

fn robot() -> Wanted {
    child("v1", "ServiceAccount", "robot")
}

async fn a_kind_that_an_earlier_process_used_is_pruned_and_a_restart_writes_nothing(stage: Stage) {
    let operator = stage.start_composer().await;
    stage.other_puts("stranger", "1").await;
    stage.want("a", &[map("d"), robot()]).await;
    assert!(stage.stored::<Widget>("a").await.unwrap().finalizers().is_empty());
    stage.other_deletes("d").await;
    stage.until_it_has("d", true).await;
    operator.stop().await.unwrap();

    let writes = stage.proxy.count(Match::writes());
    let operator = stage.start_composer().await;
    until("a run", async || runs(&operator) > 0.0).await;
    operator.stop().await.unwrap();
    assert_eq!(stage.proxy.count(Match::writes()), writes);

    stage.ask("a", &[robot()]).await;
    let _operator = stage.start_composer().await;
    stage.says("a", "done").await;
    assert!(!stage.has("d").await && stage.has("stranger").await);
    assert!(stage.stored::<ServiceAccount>("robot").await.is_some());
    let record = json!(stage.stored::<Widget>("a").await.unwrap().annotations()).to_string();
    assert!(record.contains("serviceaccounts") && !record.contains(MAPS), "{record}");
}

async fn a_missing_kind_fails_only_its_runs_which_its_coming_wakes(stage: Stage) {
    let (_operator, (kind, crd)) = (stage.start_composer().await, stage.loose_kind());
    stage.ask("late", &[child(kind.api_version(), kind.name(), "x")]).await;
    stage.says("late", "install its CRD").await;
    stage.want("a", &[map("d")]).await;
    stage.cluster.install_crd(crd).await.unwrap();
    stage.says("late", "done").await;
    assert!(stage.other.get::<DynamicObject>(stage.key("x")).kind(&kind).await.unwrap().is_some());
}

async fn a_kind_that_cannot_be_discovered_or_watched_keeps_its_children(stage: Stage) {
    let operator = stage.start_composer().await;
    stage.want("a", &[map("d")]).await;
    operator.stop().await.unwrap();

    let refusal = stage.proxy.respond(Match::list(MAPS).metadata_only(false), Reply::status(403));
    let operator = stage.start_composer().await;
    stage.says("a", "Forbidden").await;
    refusal.lift();
    stage.says("a", "done").await;
    operator.stop().await.unwrap();

    let controller = Controller::new("composer", async |_, cx: Context<Widget>| {
        let failed = cx.discover("v2", "ConfigMap").await.is_err();
        let text = format!("failed: {failed}, pruned: {}", cx.prune_all().await?);
        Ok(cx.set_status(WidgetStatus { seen: Some(1), ..message(&text) }).await.map(|_| Action::done())?)
    });
    let _operator = stage.start(operator_of(controller.uses(Access::any_kind()))).await;
    stage.says("a", "failed: true, pruned: 0").await;
    assert_eq!(stage.proxy.count(Match::delete(MAPS)), 0);
}

async fn a_child_beyond_references_goes_with_its_primary(stage: Stage) {
    let name = &stage.namespace;
    let account = stage.cluster.install_from(Operator::new(name).controller(composer())).await.unwrap();
    let _operator =
        Operator::new(name).controller(composer()).start(account.options().namespaces([name])).await.unwrap();
    stage.want("a", &[child("rbac.authorization.k8s.io/v1", "ClusterRole", &format!("{name}-child"))]).await;
    let role = async || stage.other.get::<ClusterRole>(format!("{name}-child")).await.unwrap();
    assert!(role().await.is_some());
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
    assert!(role().await.is_none());
}

async fn a_run_that_waits_for_a_watch_has_no_worker(stage: Stage) {
    let operator = stage.start(operator_of(composer().workers(1))).await;
    let slow = stage.proxy.delay_request(Match::list("serviceaccounts"));
    stage.ask("slow", &[robot()]).await;
    slow.wait_hits(1).await;
    stage.want("a", &[map("d")]).await;
    slow.lift();
    stage.says("slow", "done").await;
    until("rest", async || is_idle(&operator)).await;
    assert_eq!(runs(&operator), 2.0);
}

#[test]
fn a_watch_lasts_while_a_primary_depends_on_it_and_stops_soon_after() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let _operator = stage.start_composer().await;
        stage.want("a", &[map("d"), map("d").at("far")]).await;
        let watches = || [&stage.proxy, &stage.far.proxy].map(|proxy| proxy.open(Match::watch(MAPS)));
        cluster.advance(10 * MINUTE).await;
        until("both watches", async || watches() == [1, 1]).await;
        assert_eq!(stage.proxy.count(full_lists()), 1);

        stage.want("a", &[]).await;
        stage.want("a", &[robot()]).await;
        cluster.advance(2 * MINUTE).await;
        let requests = stage.far.proxy.count(Match::any());
        cluster.advance(10 * MINUTE).await;
        assert_eq!((watches(), stage.far.proxy.count(Match::any())), ([0, 0], requests));
    });
}

#[test]
fn a_run_that_has_waited_waits_for_a_worker_but_not_for_ever() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let mut puppet = Puppet::start(&stage, &["a", "b"], |it| it.uses(Access::any_kind()).workers(1)).await;
        let (slow, first) = (stage.proxy.delay_request(Match::list("serviceaccounts")), puppet.next("a").await);
        let read = tokio::spawn(first.get::<ServiceAccount>("robot").into_future());
        let second = puppet.next("b").await;
        slow.lift();
        cluster.advance(Duration::from_millis(900)).await;
        assert!(!read.is_finished());
        // That one may be waiting for this one's lock.
        cluster.advance(Duration::from_millis(300)).await;
        assert!(read.is_finished());
        second.done();
        assert!(read.await.unwrap().unwrap().is_none());
    });
}
