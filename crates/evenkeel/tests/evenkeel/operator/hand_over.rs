//! What an election costs in lists, and what a new leader then shows.

use super::{
    Runs,
    replica::{Replica, lease, operator},
};
use crate::{
    client::helpers::*,
    http::{get, loopback},
};
use evenkeel::{
    Handle,
    k8s_openapi::api::coordination::v1::Lease,
    kube::{Api, api},
};

const HAND_OVER: &str = "evenkeel.dev/hand-over";

fn lists(replica: &Replica) -> usize {
    replica.proxy.count(Match::list("widgets").metadata_only(false))
}

fn resize(size: i64) -> Patch {
    Patch::merge(json!({"spec": {"size": size}}))
}

/// A leader that has run the Widget `a`, and a standby.
struct Pair {
    rig: Rig,
    old: Replica,
    leader: Handle,
    new: Replica,
    standby: Handle,
    runs: Runs,
}

impl Pair {
    async fn start(replica: impl AsyncFn(&Rig) -> Replica) -> Self {
        let rig = Rig::shared().await;
        rig.other.create(rig.widget("a")).await.unwrap();
        let (old, mut new) = (replica(&rig).await, replica(&rig).await);
        let operator = || operator().cache(Watch::<Widget>::new());
        let (leader, mut old_runs) = old.start(operator()).await;
        old_runs.open();
        old_runs.next().await;
        new.options = new.options.probe_address(loopback());
        let (standby, runs) = new.start(operator()).await;
        new.has_read_the_lease().await;
        Self { rig, old, leader, new, standby, runs }
    }
}

#[tokio::test]
async fn a_start_lists_once_and_a_clean_hand_over_not_at_all() {
    let mut pair = Pair::start(Replica::brisk).await;
    let (rig, leader) = (&pair.rig, &pair.leader);
    leader.client().create(rig.widget("brief")).await.unwrap();
    leader.client().delete::<Widget>(rig.key("brief")).await.unwrap();
    rig.other.patch::<Widget>(rig.key("a"), resize(7)).await.unwrap();
    for replica in [leader, &pair.standby] {
        let is_resized = |it: Option<&Widget>| it.is_some_and(|it| it.spec.size == 7);
        replica.client().wait_for(rig.key("a"), is_resized).timeout(PATIENCE).await.unwrap();
    }
    leader.stop().await.unwrap();
    let first = pair.runs.next().await;
    assert_eq!((first.name_any().as_str(), first.spec.size), ("a", 7));
    assert_eq!((lists(&pair.old), lists(&pair.new)), (1, 1));
    let annotations = async || rig.other.get::<Lease>(rig.key("elected")).await.unwrap().unwrap().annotations().clone();
    eventually("the note to be cleared", async || (!annotations().await.contains_key(HAND_OVER)).then_some(())).await;
}

#[tokio::test]
async fn a_successor_whose_watch_lags_shows_a_deletion_whose_event_its_predecessor_never_had() {
    let mut pair = Pair::start(Replica::patient).await;
    let (rig, leader) = (&pair.rig, &pair.leader);
    let lags = [&pair.old, &pair.new].map(|replica| replica.proxy.hold(Match::watch("widgets")));
    leader.client().delete::<Widget>(rig.key("a")).await.unwrap();
    leader.stop().await.unwrap();
    eventually("a relist", async || (lists(&pair.new) == 2).then_some(())).await;
    assert!(pair.runs.begun.is_empty());
    drop(lags);
    rig.other.create(rig.widget("b")).await.unwrap();
    assert_eq!(pair.runs.next().await.name_any(), "b");
}

#[tokio::test]
async fn a_successor_sees_what_its_predecessor_wrote_through_kube() {
    let rig = Rig::shared().await;
    rig.other.create(rig.widget("a")).await.unwrap();
    let (old, new) = (Replica::patient(&rig).await, Replica::patient(&rig).await);
    let (give, kube) = tokio::sync::oneshot::channel();
    let gives_kube = operator().task("give", async move |handle| give.send(handle.client().kube()).or(Ok(())));
    let (leader, old_runs) = old.start(gives_kube).await;
    old_runs.open();
    let widgets = Api::<Widget>::namespaced(kube.await.unwrap(), &rig.namespace);
    let (_standby, mut runs) = new.start(operator()).await;
    let _lags = [&old, &new].map(|replica| replica.proxy.hold(Match::watch("widgets")));
    widgets.patch("a", &Default::default(), &api::Patch::Merge(json!({"spec": {"size": 7}}))).await.unwrap();
    leader.stop().await.unwrap();
    assert_eq!(runs.next().await.spec.size, 7);
}

#[tokio::test]
async fn a_note_counts_for_nothing_once_a_holder_that_knows_nothing_of_it_has_led() {
    let mut pair = Pair::start(Replica::patient).await;
    let (rig, deaf) = (&pair.rig, pair.new.proxy.hold(Match::watch("leases")));
    let _lag = pair.new.proxy.hold(Match::watch("widgets"));
    pair.leader.stop().await.unwrap();
    let term_of_another = Patch::merge(json!({"spec": {"leaseTransitions": 1}}));
    let released = rig.other.patch::<Lease>(rig.key("elected"), term_of_another).await.unwrap();
    assert!(released.annotations()[HAND_OVER].contains("widgets"));
    rig.other.patch::<Widget>(rig.key("a"), resize(7)).await.unwrap();
    deaf.lift();
    assert_eq!(pair.runs.next().await.spec.size, 7);
}

#[tokio::test]
async fn a_leader_that_cannot_catch_up_is_not_ready_and_gives_up_the_lease() {
    let pair = Pair::start(Replica::brisk).await;
    let Pair { rig, new, standby, .. } = &pair;
    let _faults =
        (new.proxy.hold(Match::watch("widgets")), new.proxy.respond(Match::list("widgets"), Reply::status(429)));
    pair.leader.client().patch::<Widget>(rig.key("a"), resize(7)).await.unwrap();
    pair.leader.stop().await.unwrap();
    let readiness = async || get(standby.probe_address().unwrap(), "/readyz").await.unwrap();
    let (_, reason) =
        eventually("it to say so", async || Some(readiness().await).filter(|(code, _)| *code == 503)).await;
    assert!(reason.contains("widgets"), "{reason}");
    let ended = tokio::time::timeout(PATIENCE, standby.join()).await.unwrap();
    fails(ended, ErrorKind::NotSynced, "gave up the Lease");
    assert!(pair.runs.begun.is_empty() && lease(rig).await.holder_identity.unwrap_or_default().is_empty());
}
