//! Controllers that join and leave a running operator.

use super::*;

on_both!(
    a_controller_runs_from_its_adding_until_its_removal,
    one_that_cannot_sync_holds_up_nothing_and_begins_when_it_can,
    one_serves_another_cluster_and_follows_its_secret,
);

async fn a_controller_runs_from_its_adding_until_its_removal(stage: Stage) {
    let operator = stage.start(Operator::new("test")).await;
    let added = operator.add(composer()).await.unwrap();
    stage.want("a", &[map("d")]).await;
    fails(operator.add(composer()).await, ErrorKind::Misuse, "rename it, or remove that one first");
    fails(operator.add(composer().workers(0)).await, ErrorKind::Misuse, "at least one");
    assert!(operator.metrics().contains("composer"));

    added.remove().await.unwrap();
    until("its watches to stop", async || stage.proxy.open(Match::any().query_contains("watch=true")) == 0).await;
    assert!(!operator.metrics().contains("composer") && stage.has("d").await);
    operator.add(composer()).await.unwrap();
    stage.want("a", &[]).await;
    operator.stop().await.unwrap();
    fails(operator.add(composer()).await, ErrorKind::NotSynced, "has been stopped");
}

async fn one_that_cannot_sync_holds_up_nothing_and_begins_when_it_can(stage: Stage) {
    let operator =
        Operator::new("test").start(stage.options().cache_sync_timeout(Duration::from_millis(100))).await.unwrap();
    let refusal = stage.proxy.respond(Match::list(WIDGETS), Reply::status(403));
    operator.add(composer()).await.unwrap();
    refusal.wait_hits(2).await;
    operator.ready().await.unwrap();
    refusal.lift();
    stage.want("a", &[]).await;
}

async fn one_serves_another_cluster_and_follows_its_secret(stage: Stage) {
    let operator = stage.start(Operator::new("test")).await;
    let remote = Remote::secret(stage.key("target"), "value").namespaces([&stage.namespace]);
    operator.add_in(remote, composer()).await.unwrap();
    stage.far.other_makes(&["there"]).await;
    stage.other_makes(&["here"]).await;
    let is_served = async |rig: &Rig, name| rig.stored::<Widget>(name).await.unwrap().status.is_some();

    stage.put_kubeconfig("target", &stage.far.proxy.config()).await;
    until("the first cluster", async || is_served(&stage.far, "there").await).await;
    assert!(!is_served(&stage, "here").await);
    stage.put_kubeconfig("target", &stage.proxy.config()).await;
    until("the second cluster", async || is_served(&stage, "here").await).await;
    until("the first to be left", async || stage.far.proxy.open(Match::watch(WIDGETS)) == 0).await;
}

#[test]
fn one_that_is_added_to_a_standby_waits_for_the_lease() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let replica = async || Operator::new("test").start(stage.options().leader_elect(true)).await.unwrap();
        let leader = replica().await;
        until("a leader", async || leader.is_leader()).await;
        let standby = replica().await;
        standby.add(composer()).await.unwrap();
        let abroad = Remote::config("far", stage.far.proxy.config());
        standby.add_in(abroad, Controller::new("abroad", compose)).await.unwrap();
        stage.ask("a", &[]).await;
        stage.far.other_makes(&["a"]).await;
        cluster.advance(MINUTE).await;
        assert_eq!((runs(&standby), stage.far.proxy.count(Match::any())), (0.0, 0));

        leader.stop().await.unwrap();
        stage.says("a", "done").await;
        until("a run abroad", async || stage.far.stored::<Widget>("a").await.unwrap().status.is_some()).await;
    });
}
