//! Views, the limits on requests and the hand-over keep their promises at the edges too.

use super::*;
use evenkeel::{
    View,
    kube::{Api, api},
};
use evenkeel_test::{Proxy, simulate};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

static VALUE: View<ConfigMap, String> = View::new("value", |map| value(map).into());
const SECOND: Duration = Duration::from_secs(1);

/// A run reads `d` whole, another object takes its name, and the run lists the keys.
async fn run_that_glimpsed_a_namesake(rig: &Rig, puppet: &mut Puppet) -> Turn {
    let run = puppet.next("a").await;
    assert_eq!(run.value("d").await.unwrap(), "old");
    rig.other_deletes("d").await;
    rig.other_puts("d", "new").await;
    let keys = run.list::<ConfigMap>().freshness(Freshness::Latest).keys().await.unwrap();
    assert!(keys.contains(&rig.key("d")));
    run
}

#[tokio::test]
async fn keys_do_not_turn_a_deletion_on_a_namesake_of_what_the_run_has_read() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "old").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = run_that_glimpsed_a_namesake(&rig, &mut puppet).await;
    run.delete::<ConfigMap>("d").await.unwrap();
    assert_eq!(rig.stored_value("d").await.as_deref(), Some("new"));
}

#[tokio::test]
async fn keys_do_not_turn_a_patch_on_a_namesake_of_what_the_run_has_read() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "old").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = run_that_glimpsed_a_namesake(&rig, &mut puppet).await;
    assert_eq!(outcome(run.patch::<ConfigMap>("d", set_value("from old")).await), Err(ErrorKind::Conflict));
}

#[tokio::test]
async fn without_a_whole_read_a_write_rests_on_the_last_view() {
    let rig = Rig::shared().await;
    rig.other_puts("changed", "1").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, mut cases) = (puppet.next("a").await, Cases::default());
    for name in ["changed", "appeared"] {
        let view = || run.get::<ConfigMap>(name).freshness(Freshness::Latest).view(&VALUE);
        view().await.unwrap();
        rig.other_puts(name, "2").await;
        assert_eq!(*view().await.unwrap().unwrap(), "2");
        cases.expect(name, outcome(run.patch::<ConfigMap>(name, set_value("3")).locked().await), Ok(()));
    }
    cases.finish();
}

#[tokio::test]
async fn two_views_from_one_helper_keep_their_own_values() {
    const fn text(of: fn(&ConfigMap) -> String) -> View<ConfigMap, String> {
        View::new("text", of)
    }
    static NAME: View<ConfigMap, String> = text(|map| map.name_any());
    static DATA: View<ConfigMap, String> = text(|map| value(map).into());
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let client = rig.caching_maps().await;
    for (view, wanted) in [(&NAME, "d"), (&DATA, "1")] {
        assert_eq!(*client.get::<ConfigMap>(rig.key("d")).view(view).await.unwrap().unwrap(), wanted);
    }
}

/// The size of the Widget `a` in a successor's first run, when no watch has brought the leader's last write.
async fn size_after_a_hand_over(write: impl AsyncFnOnce(&Rig, &Handle)) -> i64 {
    let rig = Rig::shared().await;
    let mut old = Puppet::elected(&rig).await;
    old.next("a").await.done();
    let ((controller, mut new), proxy) = (Puppet::new("puppet"), Proxy::start(rig.cluster.config()).await.unwrap());
    let standby = Operator::new("test").controller(controller).start(rig.electing().config(proxy.config()));
    let standby = standby.await.unwrap();
    standby.ready().await.unwrap();
    let _lags = [&rig.proxy, &proxy].map(|proxy| proxy.hold(Match::watch(WIDGETS)));
    write(&rig, old.operator()).await;
    old.operator().stop().await.unwrap();
    new.next("a").await.widget.spec.size
}

#[tokio::test]
async fn a_successor_sees_what_was_written_through_the_kube_client_of_the_handle() {
    let write = async |rig: &Rig, leader: &Handle| {
        let widgets = Api::<Widget>::namespaced(leader.client().kube(), &rig.namespace);
        widgets.patch("a", &Default::default(), &api::Patch::Merge(json!({"spec": {"size": 7}}))).await.unwrap();
    };
    assert_eq!(size_after_a_hand_over(write).await, 7);
}

#[tokio::test]
async fn large_lists_that_their_caller_leaves_unpolled_keep_no_place() {
    /// Of one resource, on HTTP/1.1.
    const READS_IN_FLIGHT: usize = 12;
    let rig = Rig::shared().await;
    for n in 0..6 {
        rig.other.create(rig.config_map(&n.to_string(), &"x".repeat(900_000))).await.unwrap();
    }
    let client = rig.builder().request_timeout(Duration::from_secs(10)).connect().await.unwrap();
    let list = |_| Box::pin(client.list::<ConfigMap>().namespace(&rig.namespace).into_future());
    let mut lists: Vec<_> = (0..READS_IN_FLIGHT).map(list).collect();
    for list in &mut lists {
        assert!(futures_util::FutureExt::now_or_never(list.as_mut()).is_none());
    }
    until("the lists to leave", async || rig.proxy.count(Match::list(MAPS)) == READS_IN_FLIGHT).await;
    client.get::<ConfigMap>(rig.key("absent")).await.unwrap();
}

#[test]
fn requests_that_are_given_up_before_they_leave_use_up_no_turn() {
    simulate(async |cluster| {
        let client = Client::builder("test").config(cluster.config()).rate_limit(1.0, 1).connect().await?;
        let read = || client.get::<ConfigMap>(Key::new("default", "d")).into_future();
        // For a minute, ten callers a second each wait for one second.
        for _ in 0..60 {
            join_all((0..10).map(|_| timeout(SECOND, read()))).await;
        }
        let began = Instant::now();
        read().await?;
        assert!(began.elapsed() < 15 * SECOND, "the only request waited for {:?}", began.elapsed());
        anyhow::Ok(())
    });
}

#[test]
fn a_watch_does_not_wait_for_the_rate_limit_of_others() {
    simulate(async |cluster| {
        let client = Client::builder("test").config(cluster.config()).rate_limit(1.0, 1).connect().await?;
        let read = |n: usize| client.get::<ConfigMap>(Key::new("default", n.to_string())).into_future();
        let _reads: tokio::task::JoinSet<_> = (0..100).map(read).collect();
        cluster.advance(SECOND).await;
        let began = Instant::now();
        let _watch = Api::<ConfigMap>::namespaced(client.kube(), "default").watch(&Default::default(), "0").await?;
        assert!(began.elapsed() < SECOND, "the watch waited for {:?}", began.elapsed());
        anyhow::Ok(())
    });
}

#[test]
fn a_request_keeps_waiting_while_those_of_other_resources_ahead_of_it_are_answered() {
    simulate(async |cluster| {
        let proxy = Proxy::start(cluster.config()).await?;
        let client = Client::builder("test").config(proxy.config()).request_timeout(SHORT_TIMEOUT).connect().await?;
        // None is served, but a refusal is an answer too.
        let kinds: Vec<_> = (0..20).map(|n| Kind::namespaced(&format!("g{n}.example/v1"), "Blob", "blobs")).collect();
        let read = |n: usize| client.get::<DynamicObject>(Key::new("default", "d")).kind(&kinds[n / 12]).into_future();
        // Each answer takes a second.
        let slow_server = async {
            let mut delay = proxy.delay_response(Match::get("blobs"));
            loop {
                cluster.advance(SECOND).await;
                std::mem::replace(&mut delay, proxy.delay_response(Match::get("blobs"))).lift();
            }
        };
        let results = tokio::select! {
            biased;
            () = slow_server => unreachable!(),
            results = join_all((0..12 * kinds.len()).map(read)) => results,
        };
        let late: Vec<_> =
            results.into_iter().filter_map(|it| it.err()).filter(|it| it.kind() == ErrorKind::Timeout).collect();
        assert!(late.is_empty(), "{} reads timed out, the first with: {}", late.len(), late[0]);
        anyhow::Ok(())
    });
}
