//! Only the leader works.

use super::replica::{Replica, lease, operator};
use crate::{
    http::metric,
    support::{Rig, Widget},
};
use evenkeel::{ErrorKind, Patch, k8s_openapi::api::coordination::v1::Lease};
use evenkeel_test::{Match, Reply, eventually};
use serde_json::json;
use std::time::Duration;
use tokio::sync::oneshot;

#[tokio::test]
async fn a_standby_leads_on_hearing_of_a_release_and_its_first_run_sees_its_predecessors_writes() {
    let rig = Rig::shared().await;
    rig.other.create(rig.widget("a")).await.unwrap();
    let (old, new) = (Replica::patient(&rig).await, Replica::patient(&rig).await);
    let (leader, mut old_runs) = old.start(operator()).await;
    old_runs.open();
    old_runs.next().await;
    let ((on_leader, mut led), (everywhere, ran)) = (oneshot::channel(), oneshot::channel());
    let with_tasks = operator()
        .task("leader", async move |_| on_leader.send(()).or(Ok(())))
        .task_on_every_replica("all", async move |_| everywhere.send(()).or(Ok(())));
    let (standby, mut new_runs) = new.start(with_tasks).await;
    new.has_read_the_lease().await;
    ran.await.unwrap();
    let status = |handle| (metric(handle, "leader_election_master_status{name=\"elected\"}"), handle.is_leader());
    assert_eq!((status(&leader), status(&standby)), ((1.0, true), (0.0, false)));
    assert!(led.try_recv().is_err() && new_runs.begun.is_empty());

    let lag = new.proxy.hold(Match::watch("widgets"));
    leader.client().patch::<Widget>(rig.key("a"), Patch::merge(json!({"spec": {"size": 7}}))).await.unwrap();
    lag.wait_held(1).await;
    let first = lease(&rig).await;
    leader.stop().await.unwrap();
    assert_eq!(new_runs.next().await.spec.size, 7);
    led.await.unwrap();
    let second = lease(&rig).await;
    assert_ne!(first.holder_identity, second.holder_identity);
    assert_eq!((first.lease_transitions, second.lease_transitions), (Some(0), Some(1)));
    assert_eq!((status(&leader), status(&standby)), ((0.0, false), (1.0, true)));
}

#[tokio::test]
async fn a_leader_that_cannot_renew_cancels_its_runs_and_refuses_writes_before_another_leads() {
    let rig = Rig::shared().await;
    rig.other.create(rig.widget("a")).await.unwrap();
    let (old, new) = (Replica::brisk(&rig).await, Replica::brisk(&rig).await);
    let (give, fenced) = oneshot::channel();
    let keeps_client = operator().task("keep", async move |handle| give.send(handle.client().clone()).or(Ok(())));
    let (leader, mut old_runs) = old.start(keeps_client).await;
    old_runs.next().await;
    let fenced = fenced.await.unwrap();
    fenced.create(rig.config_map("early", "")).await.unwrap();
    let (_standby, mut new_runs) = new.start(operator()).await;

    let _silence = old.proxy.mute(Match::resource("leases"));
    new_runs.next().await;
    assert_eq!(fenced.create(rig.config_map("late", "")).await.unwrap_err().kind(), ErrorKind::NotLeader);
    assert_eq!(std::sync::Arc::strong_count(&old_runs.gate), 1, "the run was not cancelled");
    let error = leader.join().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotLeader);
    assert!(
        error.to_string().contains("was not renewed within 5s") && error.to_string().contains("did not answer"),
        "{error}"
    );
}

#[tokio::test]
async fn a_leader_whose_lease_is_taken_ends_and_leaves_it_alone() {
    let rig = Rig::shared().await;
    let replica = Replica::patient(&rig).await;
    let (leader, _) = replica.start(operator()).await;
    eventually("the election", async || leader.is_leader().then_some(())).await;
    rig.other
        .patch::<Lease>(rig.key("elected"), Patch::merge(json!({"spec": {"holderIdentity": "usurper"}})))
        .await
        .unwrap();
    assert!(leader.join().await.unwrap_err().to_string().contains("its holder is now \"usurper\""));
    assert_eq!(lease(&rig).await.holder_identity.unwrap(), "usurper");
}

#[tokio::test]
async fn a_process_whose_claim_is_overtaken_never_leads() {
    let rig = Rig::shared().await;
    rig.other.create(rig.widget("a")).await.unwrap();
    let (slow, quick) = (Replica::patient(&rig).await, Replica::patient(&rig).await);
    let delayed = slow.proxy.delay_request(Match::write("leases"));
    let (loser, loser_runs) = slow.start(operator()).await;
    delayed.wait_hits(1).await;
    let (winner, mut runs) = quick.start(operator()).await;
    runs.next().await;
    delayed.lift();
    let refused = || slow.proxy.requests(Match::write("leases"))[0].status();
    assert_eq!(eventually("the late claim's answer", async || refused()).await, 409);
    loser.stop().await.unwrap();
    assert!(loser_runs.begun.is_empty() && winner.is_leader());
    assert_ne!(lease(&rig).await.holder_identity.unwrap(), "");
}

#[tokio::test]
async fn a_lost_response_or_a_deleted_lease_does_not_end_a_term() {
    let rig = Rig::shared().await;
    let replica = Replica::brisk(&rig).await;
    let lost = replica.proxy.drop_response(Match::write("leases").times(2));
    let (leader, _) = replica.start(operator()).await;
    eventually("the election", async || leader.is_leader().then_some(())).await;
    assert_eq!(lost.hits(), 2);
    let holder = lease(&rig).await.holder_identity;
    rig.other.delete::<Lease>(rig.key("elected")).await.unwrap();
    eventually("a new Lease", async || rig.other.get::<Lease>(rig.key("elected")).await.unwrap()).await;
    assert_eq!((lease(&rig).await.holder_identity, leader.is_leader()), (holder, true));
}

#[tokio::test]
async fn a_stopping_leader_renews_until_its_runs_have_finished_and_then_releases() {
    let rig = Rig::shared().await;
    rig.other.create(rig.widget("a")).await.unwrap();
    let replica = Replica::brisk(&rig).await;
    let (leader, mut runs) = replica.start(operator()).await;
    runs.next().await;
    let (stopped, renewals) = (leader.stop(), || replica.proxy.count(Match::patch("leases")));
    let before = renewals();
    eventually("renewals", async || (renewals() >= before + 3).then_some(())).await;
    assert_ne!(lease(&rig).await.holder_identity.unwrap(), "");
    runs.open();
    stopped.await.unwrap();
    assert_eq!(lease(&rig).await.holder_identity.unwrap_or_default(), "");
}

#[tokio::test]
async fn a_process_that_may_not_take_the_lease_ends_with_the_cause() {
    let rig = Rig::shared().await;
    let replica = Replica::brisk(&rig).await;
    let _denied = replica.proxy.respond(Match::write("leases"), Reply::status(403));
    let handle = operator().start(replica.options.clone().cache_sync_timeout(Duration::from_secs(1))).await.unwrap();
    let error = handle.join().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Forbidden);
    assert!(error.to_string().contains("cannot apply Lease"), "{error}");
}
