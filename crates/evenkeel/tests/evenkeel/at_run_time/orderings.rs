//! Rare orders of events, and records that somebody has written by hand.

use super::*;
use crate::http::{get, loopback};
use evenkeel::k8s_openapi::api::core::v1::ServiceAccount;

on_both!(
    a_read_that_failed_costs_no_child,
    fewer_remote_namespaces_strand_no_child,
    a_failed_own_under_a_new_name_for_the_cluster_costs_no_child,
    a_forged_record_leads_nowhere_that_the_controller_does_not_own,
    a_primary_that_is_stuck_does_not_keep_a_living_namespace_served,
    a_kind_is_pruned_in_a_namespace_that_only_the_declaration_names,
);

fn far(stage: &Stage, namespaces: &[&str]) -> Remote {
    Remote::secret("far", "value").namespaces(namespaces.iter().copied().chain([stage.namespace.as_str()]))
}

async fn remote_owner(stage: &Stage) -> Puppet {
    Puppet::start(stage, &["a"], |it| it.reads::<Secret>().owns_remotely()).await
}

async fn again(stage: &Stage, puppet: &mut Puppet, turn: Turn) -> Turn {
    stage.other_touches("a").await;
    turn.done();
    puppet.next("a").await
}

async fn a_read_that_failed_costs_no_child(stage: Stage) {
    let mut puppet = remote_owner(&stage).await;
    let turn = puppet.next("a").await;
    turn.cluster(far(&stage, &[])).await.unwrap().own(stage.config_map("d", "1")).await.unwrap();

    let turn = again(&stage, &mut puppet, turn).await;
    turn.cluster(far(&stage, &[])).await.unwrap().list::<ConfigMap>().labels("a in").await.unwrap_err();
    assert_eq!(turn.prune_all().await.unwrap(), 0);
    let turn = again(&stage, &mut puppet, turn).await;
    turn.cluster(far(&stage, &["Not a namespace"])).await.unwrap_err();
    assert_eq!(turn.prune_all().await.unwrap(), 0);
    assert_eq!(again(&stage, &mut puppet, turn).await.prune_all().await.unwrap(), 1);
}

async fn fewer_remote_namespaces_strand_no_child(stage: Stage) {
    let mut puppet = remote_owner(&stage).await;
    let turn = puppet.next("a").await;
    turn.cluster(far(&stage, &["default"])).await.unwrap().own(stage.config_map("d", "1")).await.unwrap();
    let turn = again(&stage, &mut puppet, turn).await;
    turn.cluster(far(&stage, &[])).await.unwrap().own(stage.config_map("d", "1")).await.unwrap();
    assert_eq!(turn.prune_all().await.unwrap(), 0);
    stage.delete_widget("a").await;
    turn.done();
    stage.until_widget_is_gone("a").await;
    assert!(!stage.far.has("d").await);
}

async fn a_failed_own_under_a_new_name_for_the_cluster_costs_no_child(stage: Stage) {
    let (_operator, renamed) = (stage.start_composer().await, Proxy::start(stage.far.cluster.config()).await.unwrap());
    stage.put_kubeconfig("renamed", &renamed.config()).await;
    stage.want("a", &[map("d").at("far")]).await;
    let _refusal = renamed.respond(Match::resource(MAPS), Reply::status(403));
    stage.ask("a", &[map("d").at("renamed")]).await;
    stage.says("a", "Forbidden").await;
    assert!(stage.far.has("d").await);
}

async fn a_forged_record_leads_nowhere_that_the_controller_does_not_own(stage: Stage) {
    let composer = stage.start_composer().await;
    stage.want("a", &[map("d").at("far")]).await;
    composer.stop().await.unwrap();
    stage.ask("a", &[]).await;
    let (name, requests) =
        (stage.stored::<Widget>("a").await.unwrap().finalizers()[0].clone(), stage.far.proxy.count(Match::any()));
    let _plain = stage.start(operator_of(Controller::new("composer", compose).reads::<Secret>())).await;
    stage.says("a", "add `.owns_remotely()`").await;
    assert_eq!(stage.far.proxy.count(Match::any()), requests);

    let many = Vec::from_iter((0..10_000).map(|n| format!("n{n}")));
    let place = json!({"apiVersion": "v1", "kind": "Pod", "plural": "pods", "namespaced": true, "namespaces": many, "names": many});
    let record = json!({"format": 1, "places": [place]}).to_string();
    stage.other_patches::<Widget>("a", json!({"metadata": {"annotations": {name: record}}})).await;
    stage.says("a", "names over 20000 places; remove it").await;
}

async fn a_primary_that_is_stuck_does_not_keep_a_living_namespace_served(stage: Stage) {
    let stuck = composer().finalizer(FINALIZER, async |_, _| Ok(Cleanup::pending(Action::done())));
    let operator = stage.start(operator_of(stuck)).await;
    stage.want("a", &[]).await;
    stage.delete_widget("a").await;
    until("the cleanup", async || runs(&operator) > 1.0).await;
    operator.remove_namespace(&stage.namespace).await.unwrap();
    until("its watch to stop", async || stage.proxy.open(Match::watch(WIDGETS)) == 0).await;
}

async fn a_kind_is_pruned_in_a_namespace_that_only_the_declaration_names(stage: Stage) {
    let next_door = stage.neighbour().await;
    let mut puppet =
        Puppet::start(&stage, &["a"], |it| it.uses(Access::any_kind().namespaces([&next_door.namespace]))).await;
    let turn = puppet.next("a").await;
    turn.own(ServiceAccount { metadata: next_door.meta("robot"), ..Default::default() }).await.unwrap();
    assert_eq!(again(&stage, &mut puppet, turn).await.prune_all().await.unwrap(), 1);
}

#[test]
fn a_watch_whose_first_list_outlasts_the_sweep_still_wakes_its_reader() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let options = stage.options().request_timeout(10 * MINUTE);
        let _operator = operator_of(composer()).start(options).await.unwrap();
        let slow = stage.proxy.delay_request(Match::list(MAPS));
        stage.ask("a", &[map("d")]).await;
        cluster.advance(Duration::from_secs(100)).await;
        slow.lift();
        stage.says("a", "done").await;
        stage.other_deletes("d").await;
        stage.until_it_has("d", true).await;
    });
}

#[test]
fn a_new_leader_does_not_read_on_demand_from_a_watch_that_lagged_while_it_stood_by() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        stage.other_makes(&["a"]).await;
        let leader = Operator::new("test").start(stage.options().leader_elect(true)).await.unwrap();
        until("a leader", async || leader.is_leader()).await;
        let (controller, mut puppet) = Puppet::new("puppet");
        let standby = operator_of(controller.uses(Access::any_kind())).cache(Watch::<ServiceAccount>::new());
        standby.start(stage.options().leader_elect(true)).await.unwrap().ready().await.unwrap();

        let _lag = stage.proxy.hold(Match::watch("serviceaccounts"));
        leader.client().create(ServiceAccount { metadata: stage.meta("robot"), ..Default::default() }).await.unwrap();
        leader.stop().await.unwrap();
        assert!(puppet.next("a").await.get::<ServiceAccount>("robot").await.unwrap().is_some());
    });
}

#[test]
fn a_primary_that_keeps_failing_keeps_only_the_links_of_its_last_run() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let operator = stage.start_composer().await;
        for name in ["first", "second", "third"] {
            stage.ask("a", &[map("d").at(name)]).await;
            stage.says("a", "does not exist").await;
        }
        cluster.advance(2 * MINUTE).await;
        assert_eq!(operator.metrics().matches("evenkeel_cluster_up{").count(), 1);
    });
}

#[tokio::test]
async fn a_controller_whose_token_file_comes_late_begins_then() {
    let (stage, dir) = (Stage::real().await, tempfile::tempdir().unwrap());
    let options = stage.options().debug_address(loopback());
    let (operator, mut config) = (Operator::new("test").start(options).await.unwrap(), stage.far.proxy.config());
    let (token, file) = (json!(config.auth_info)["token"].clone(), dir.path().join("token"));
    (config.auth_info.token, config.auth_info.token_file) = (None, file.to_str().map(Into::into));
    stage.far.other_makes(&["a"]).await;
    operator.add_in(Remote::config("late", config).namespaces([&stage.namespace]), composer()).await.unwrap();
    let overview = async || get(operator.debug_address().unwrap(), "/api/overview").await.unwrap().1;
    until("the first attempt", async || overview().await.contains("cannot be read")).await;
    std::fs::write(file, token.as_str().unwrap()).unwrap();
    until("a run", async || stage.far.stored::<Widget>("a").await.unwrap().status.is_some()).await;
}

#[tokio::test]
async fn children_in_a_given_cluster_are_deleted_though_the_operator_dies_during_their_deletion() {
    let stage = Stage::real().await;
    let start = async || {
        let remote = Remote::config("far", stage.far.proxy.config()).namespaces([&stage.namespace]);
        let reconcile = async |_, cx: Context<Widget, Remote>| {
            let child =
                ConfigMap { metadata: serde_json::from_value(json!({"name": "child"}))?, ..ConfigMap::default() };
            cx.cluster(cx.state().clone()).await?.own(child).await?;
            Ok(Action::done())
        };
        let controller = Controller::with_state("given", remote, reconcile).owns_remotely();
        let controller = controller.finalizer("test.evenkeel.dev/open", async |_, cx: Context<Widget, Remote>| {
            cx.cluster(cx.state().clone()).await?;
            Ok(evenkeel::Cleanup::finished())
        });
        stage.start(Operator::new("test").controller(controller)).await
    };
    stage.other.create(stage.widget("w")).await.unwrap();
    let first = start().await;
    stage.far.until_it_has("child", true).await;
    let refusal = stage.far.proxy.respond(Match::delete("configmaps"), Reply::status(403));
    stage.delete_widget("w").await;
    refusal.wait_hits(1).await;
    first.stop().await.unwrap();
    refusal.lift();
    let _second = start().await;
    stage.far.until_it_has("child", false).await;
    until("the Widget to go", async || stage.stored::<Widget>("w").await.is_none()).await;
}
