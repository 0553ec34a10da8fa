//! Writes to one key have one order, and a skip never loses one.

use super::*;
use evenkeel_test::Fault;
use futures_util::future::join_all;

/// Starts a write, and stops waiting for it while its request is delayed.
async fn give_up_on(rig: &Rig, write: impl IntoFuture) -> Fault {
    let slow = rig.proxy.delay_request(Match::patch(MAPS).times(1));
    tokio::select! {
        _ = write.into_future() => unreachable!("it is delayed"),
        () = slow.wait_hits(1) => slow,
    }
}

/// Drives `later` while an earlier write is delayed, and gives it every chance to overtake. Other keys do not wait.
async fn behind<T>(rig: &Rig, client: &Client, slow: Fault, later: impl IntoFuture<Output = T>) -> T {
    let result = meanwhile(later, async {
        slow.wait_hits(1).await;
        for text in ["1", "2"] {
            let elsewhere = client.apply(rig.config_map("elsewhere", text)).into_future();
            tokio::time::timeout(PATIENCE, elsewhere).await.expect("another key had to wait").unwrap();
        }
        slow.lift();
    });
    let result = result.await;
    let answered = || rig.proxy.requests(Match::patch(MAPS)).iter().all(|write| write.status().is_some());
    until("every write to be answered", async || answered()).await;
    result
}

#[tokio::test]
async fn a_later_own_wins_over_one_that_the_run_gave_up_on() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.own(rig.config_map("d", "safe")).await.unwrap();
    let slow = give_up_on(&rig, run.own(rig.config_map("d", "risky"))).await;
    let returned = behind(&rig, run.client(), slow, run.own(rig.config_map("d", "safe"))).await.unwrap();
    assert_eq!((value(&returned), rig.stored_value("d").await.as_deref()), ("safe", Some("safe")));
}

#[tokio::test]
async fn a_plain_clients_write_waits_for_an_earlier_one_whose_caller_gave_up() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let slow = give_up_on(&rig, client.apply(rig.config_map("d", "earlier"))).await;
    behind(&rig, &client, slow, client.apply(rig.config_map("d", "later"))).await.unwrap();
    assert_eq!(rig.stored_value("d").await.unwrap(), "later");
}

#[tokio::test]
async fn a_runs_writes_to_one_key_go_in_the_order_of_their_first_poll() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "0").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, slow) = (puppet.next("a").await, rig.proxy.delay_request(Match::patch(MAPS).name("d").times(1)));
    let mut writes = ["3", "2", "1"].map(|text| run.patch::<ConfigMap>("d", set_value(text)).into_future());
    writes.reverse();
    let written = behind(&rig, run.client(), slow, join_all(writes)).await;
    let mut written: Vec<_> = written.into_iter().map(Result::unwrap).collect();
    written.sort_by_key(|map| map.resource_version().unwrap().parse::<u64>().unwrap());
    assert_eq!(written.iter().map(|map| value(map)).collect::<Vec<_>>(), ["1", "2", "3"]);
}

#[tokio::test]
async fn joined_patches_of_one_object_do_not_wake_their_run() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "0").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let patch = |label| run.patch::<ConfigMap>("d", set_label(label, "1")).into_future();
    tokio::try_join!(patch("one"), patch("two")).unwrap();
    run.done();
    puppet.assert_rests(&rig).await;
    assert_eq!(rig.proxy.count(Match::patch(MAPS)), 2);
}

#[tokio::test]
async fn a_cleanup_skips_a_write_only_once_the_server_has_confirmed_the_cache() {
    async fn write(cx: &Context<Widget>) -> Result<(), Error> {
        let map = |name| typed::<ConfigMap>(json!({"metadata": {"name": name}, "data": {"value": "ours"}}));
        cx.apply(map("applied")).force(true).await?;
        cx.own(map("owned")).await?;
        cx.own(map("made-once")).create_only().await?;
        cx.own(map("untouched")).await.map(drop)
    }
    let rig = Rig::shared().await;
    let cleanup = async |_, cx| Ok(write(&cx).await.map(|()| Cleanup::finished())?);
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.finalizer(FINALIZER, cleanup)).await;
    let run = puppet.next("a").await;
    write(&run).await.unwrap();
    run.done();
    puppet.assert_rests(&rig).await;

    let _held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_puts("applied", "theirs").await;
    rig.other_puts("owned", "theirs").await;
    rig.other_deletes("made-once").await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    rig.until_widget_is_gone("a").await;
    let mut cases = Cases::default();
    for name in ["applied", "owned", "made-once", "untouched"] {
        cases.expect(name, rig.stored_value(name).await.as_deref(), Some("ours"));
    }
    cases.finish();
}

async fn set_both_fields(run: &Turn) {
    run.set_status_fields(json!({"seen": 1})).await.unwrap();
    run.set_status_fields(json!({"message": "hello"})).await.unwrap();
}

async fn stored_status(rig: &Rig) -> WidgetStatus {
    rig.stored::<Widget>("a").await.unwrap().status.clone().unwrap()
}

#[tokio::test]
async fn two_sets_of_status_fields_both_stay_until_a_successful_run_leaves_one_out() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    set_both_fields(&run).await;
    run.done();
    puppet.assert_rests(&rig).await;
    assert_eq!(stored_status(&rig).await, WidgetStatus { seen: Some(1), ..message("hello") });

    rig.other_touches("a").await;
    let run = puppet.next("a").await;
    run.set_status_fields(json!({"seen": 1})).await.unwrap();
    run.done();
    puppet.assert_rests(&rig).await;
    assert_eq!(stored_status(&rig).await, WidgetStatus { seen: Some(1), ..WidgetStatus::default() });
}

#[tokio::test]
async fn repeating_two_sets_of_status_fields_sends_nothing_after_a_restart_too() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let sent_after_a_run = async |puppet: &mut Puppet| {
        let run = puppet.next("a").await;
        set_both_fields(&run).await;
        run.done();
        puppet.assert_rests(&rig).await;
        rig.proxy.count(Match::write(WIDGETS))
    };
    let first = sent_after_a_run(&mut puppet).await;
    rig.other_touches("a").await;
    let second = sent_after_a_run(&mut puppet).await;
    puppet.operator().stop().await.unwrap();
    let restarted = sent_after_a_run(&mut Puppet::start(&rig, &[], |it| it).await).await;
    assert_eq!((second, restarted), (first, first));
}

fn put(text: &str) -> impl FnOnce(&mut ConfigMap) {
    move |map| map.data = Some([("value".into(), text.into())].into())
}

#[tokio::test]
async fn an_edit_back_to_what_was_read_does_not_succeed_beside_a_write_that_the_run_gave_up_on() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "safe").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let seen = run.get::<ConfigMap>("d").await.unwrap().unwrap();
    let slow = rig.proxy.delay_request(Match::patch(MAPS).times(1));
    tokio::select! {
        _ = run.edit(&seen, put("risky")).into_future() => unreachable!("it is delayed"),
        () = slow.wait_hits(1) => {}
    }
    let result = outcome(meanwhile(run.edit(&seen, put("safe")), async { slow.lift() }).await);
    until("the first write", async || rig.proxy.requests(Match::patch(MAPS))[0].status().is_some()).await;
    let stored = rig.stored_value("d").await.unwrap();
    assert!(result.is_err() || stored == "safe", "the edit succeeded, and {stored:?} is stored");
}

#[tokio::test]
async fn a_cleanup_skips_an_edit_only_once_the_server_has_confirmed_the_cache() {
    async fn restore(_: Arc<Widget>, cx: Context<Widget>) -> Result<Cleanup, Failure> {
        if let Some(map) = cx.get::<ConfigMap>("d").await? {
            cx.edit(&map, put("ours")).await?;
        }
        Ok(Cleanup::finished())
    }
    let rig = Rig::shared().await;
    rig.other_puts("d", "ours").await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.finalizer(FINALIZER, restore)).await;
    puppet.next("a").await.done();
    let _held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_puts("d", "theirs").await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    rig.until_widget_is_gone("a").await;
    assert_eq!(rig.stored_value("d").await.unwrap(), "ours");
}
