//! Costs that stay within a bound.

use super::puppet::*;
use evenkeel::{Event, k8s_openapi::ByteString};

#[tokio::test]
async fn a_skip_on_a_metadata_cache_returns_the_whole_object_and_needs_no_request() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let (controller, puppet) = Puppet::new("puppet");
    let controller = controller.owns::<Secret>().cache(Watch::<Secret>::new().metadata_only());
    let operator = Operator::new("test").controller(controller).start(rig.options().hot_set_budget(0)).await.unwrap();
    let mut puppet = puppet.within(&operator);
    let data = Some([("key".into(), ByteString(vec![7; 1000]))].into());
    let secret = Secret { metadata: rig.meta("s"), data, ..Secret::default() };
    for _ in 0..3 {
        let run = puppet.next("a").await;
        let owned = run.own(secret.clone()).await.unwrap();
        assert_eq!(Some(&owned), rig.stored("s").await.as_ref());
        assert_eq!(owned.type_.as_deref(), Some("Opaque"));
        run.done();
        rig.other_touches("a").await;
    }
    assert_eq!((rig.proxy.count(Match::write("secrets")), rig.proxy.count(Match::get("secrets"))), (1, 0));

    puppet.next("a").await.done();
    rig.other_patches::<Secret>("s", json!({"stringData": {"theirs": "x"}})).await;
    for _ in 0..2 {
        let run = puppet.next("a").await;
        assert_eq!(Some(run.own(secret.clone()).await.unwrap()), rig.stored("s").await, "it lacks another's key");
        run.done();
        rig.other_touches("a").await;
    }
}

#[tokio::test]
async fn retries_keep_to_their_overall_rate_which_a_metric_shows_and_a_change_passes() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a", "b"], |it| it.retry_rate(1, Duration::from_secs(3600))).await;
    for _ in 0..3 {
        puppet.any().await.end(Err("it fails".into()));
    }
    let waiting = |operator: Handle, count| async move {
        eventually("the retries to wait", async || {
            (metric(&operator, "evenkeel_retries_waiting") == count).then_some(())
        })
        .await;
    };
    waiting(puppet.operator().clone(), 2.0).await;
    rig.other_touches("b").await;
    puppet.next("b").await.done();
    waiting(puppet.operator().clone(), 1.0).await;
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn events_past_their_backlog_are_counted_and_dropped() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, _slow) = (puppet.next("a").await, rig.proxy.delay_request(Match::write("events")));
    (0..5000).for_each(|n| run.event(Event::normal(&format!("Reason{n}"), "")));
    let counts =
        ["evenkeel_events_waiting", "evenkeel_events_dropped_total"].map(|name| metric(puppet.operator(), name));
    assert_eq!(counts, [4096.0, 904.0]);
}

#[tokio::test]
async fn a_controller_whose_runtime_was_blocked_through_a_flood_of_changes_misses_nothing() {
    let (rig, _turn) = Rig::compactable().await;
    rig.other_makes(&["gone"]).await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.reads::<Secret>()).await;
    let (first, second) = puppet.both().await;
    assert_eq!(first.value("d").await, None);
    let client = first.client().clone();
    [first, second].into_iter().for_each(Turn::done);
    puppet.assert_rests(&rig).await;

    let flood = async {
        let other = Client::builder("other").config(rig.cluster.config()).connect().await.unwrap();
        for _ in 0..80 {
            let noise = ByteString(std::iter::repeat_with(|| fastrand::u8(..)).take(1_000_000).collect());
            let secret =
                Secret { metadata: rig.meta("noise"), data: Some([("key".into(), noise)].into()), ..Secret::default() };
            let stored = other.apply(secret).await.unwrap();
            let has_come = move |it: Option<&Secret>| {
                it.is_some_and(|it| it.metadata.resource_version == stored.metadata.resource_version)
            };
            client.wait_for(rig.key("noise"), has_come).timeout(PATIENCE).await.unwrap();
        }
        other.create(rig.config_map("d", "1")).await.unwrap();
        other.delete::<Widget>(rig.key("gone")).await.unwrap();
        other.create(rig.widget("b")).await.unwrap();
        rig.until_value(&client, "d", Some("1")).await;
        client.wait_for::<Widget>(rig.key("b"), |it| it.is_some()).timeout(PATIENCE).await.unwrap();
    };
    let own_runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| own_runtime().block_on(flood)).join().unwrap());
    let waiting = metric(puppet.operator(), "evenkeel_changes_waiting");
    assert!((60.0..75.0).contains(&waiting), "{waiting}");

    let (a, b) = puppet.both().await;
    assert_eq!((a.value("d").await.as_deref(), b.widget.name_any().as_str()), (Some("1"), "b"));
    assert!(metric(puppet.operator(), "evenkeel_changes_dropped_total") >= 3.0);
    [a, b].into_iter().for_each(Turn::done);
    puppet.assert_rests(&rig).await;
}
