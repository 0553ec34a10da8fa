//! Replicas that differ, and what only one of them does.

use super::*;
use evenkeel::Cleanup;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

on_both!(the_flag_goes_on_and_off_in_a_rolling_update, one_replica_runs_the_tasks_and_what_is_not_sharded);

async fn electing(stage: &Stage) -> Replica {
    stage.replica_with(Operator::controller, |options| options.leader_elect(true)).await
}

/// Has it look at the Lease twice, and every Widget run meanwhile.
async fn assert_waits(stage: &Stage, waiting: &Replica, size: i64) {
    until("two looks", async || waiting.proxy.count(Match::get("leases")) >= 2).await;
    stage.resize_all(size).await;
    stage.until_all_are(size).await;
    assert_eq!((stage.served_by(waiting).len(), waiting.proxy.count(Match::writes())), (0, 0));
}

async fn the_flag_goes_on_and_off_in_a_rolling_update(stage: Stage) {
    let before = electing(&stage).await;
    until("a leader", async || before.handle.is_leader()).await;
    let (first, second) = (stage.replica().await, stage.replica().await);
    assert_waits(&stage, &first, 1).await;
    before.handle.stop().await.unwrap();
    stage.until_balanced(&[&first, &second]).await;

    let after = electing(&stage).await;
    first.handle.stop().await.unwrap();
    assert_waits(&stage, &after, 2).await;
    second.handle.stop().await.unwrap();
    until("every Widget", async || stage.served_by(&after).len() == WIDGET_COUNT).await;
}

async fn one_replica_runs_the_tasks_and_what_is_not_sharded(stage: Stage) {
    let tasks = Arc::new(AtomicUsize::new(0));
    let start = async || {
        let tasks = tasks.clone();
        let task = async move |_| {
            tasks.fetch_add(1, SeqCst);
            Ok(())
        };
        let whole = Controller::<Widget>::new("whole", async |_, _| Ok(Action::done()));
        stage
            .replica_with(|it, count| it.controller(count).controller(whole).task("task", task), |it| it.shard(true))
            .await
    };
    let whole_runs =
        |it: &Replica| metric(&it.handle, r#"controller_runtime_reconcile_total{controller="whole""#) as usize;
    let first = start().await;
    until("its runs", async || whole_runs(&first) == WIDGET_COUNT).await;
    let second = start().await;
    stage.until_balanced(&[&first, &second]).await;
    assert_eq!((tasks.load(SeqCst), whole_runs(&second), second.handle.is_leader()), (1, 0, false));
    first.handle.stop().await.unwrap();
    until("its successor", async || whole_runs(&second) == WIDGET_COUNT && tasks.load(SeqCst) == 2).await;
}

#[test]
fn a_replica_that_shards_other_controllers_says_why_it_waits_and_takes_over_in_the_end() {
    let log = crate::log::Log::start();
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let [old] = stage.replicas().await;
        let more = Controller::<Widget>::new("more", async |_, _| Ok(Action::done())).sharded();
        let new = stage.replica_with(|it, count| it.controller(count).controller(more), |it| it.shard(true)).await;
        cluster.advance(60 * SECOND).await;
        assert_waits(&stage, &new, 2).await;
        old.handle.stop().await.unwrap();
        stage.until_balanced(&[&new]).await;
    });
    let log = log.text();
    assert!(log.contains(r#"they shard ["count"], and this one shards ["count", "more"]"#), "{log}");
}

#[test]
fn a_replica_that_serves_other_namespaces_takes_no_buckets() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let [_old] = stage.replicas().await;
        let new = stage.replica_with(Operator::controller, |it| it.shard(true).namespaces(["default"])).await;
        cluster.advance(60 * SECOND).await;
        assert_waits(&stage, &new, 2).await;
    });
}

#[test]
fn a_finalizer_cannot_be_shared_with_a_controller_that_is_not_sharded() {
    simulate(async |cluster| {
        let holding = |name| {
            Controller::<Widget>::new(name, async |_, _| Ok(Action::done()))
                .finalizer(FINALIZER, async |_, _| Ok(Cleanup::finished()))
        };
        let (operator, options) =
            (|| Operator::new("test").controller(holding("a").sharded()), cluster.options().shard(true));
        fails(operator().controller(holding("b")).start(options.clone()).await, ErrorKind::Misuse, "shard both");
        fails(operator().start(options.clone()).await.unwrap().add(holding("b")).await, ErrorKind::Misuse, "rename it");
        fails(operator().start(options.leader_elect(false)).await, ErrorKind::Config, "needs the election");
    });
}
