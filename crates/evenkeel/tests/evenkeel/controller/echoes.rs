//! A run's own write does not wake it, but only where that is proven.

use super::puppet::*;

#[tokio::test]
async fn an_echo_wakes_nothing_whether_it_comes_before_its_response_or_after() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, late) = (puppet.next("a").await, rig.proxy.delay_response(Match::patch(MAPS)));
    let early_echo = meanwhile(run.own(rig.config_map("d", "1")), async {
        rig.until_value(run.client(), "d", Some("1")).await;
        late.lift();
    });
    let child = early_echo.await.unwrap();
    let held = [MAPS, WIDGETS].map(|resource| rig.proxy.hold(Match::watch(resource)));
    run.own(rig.config_map("d", "2")).await.unwrap();
    run.set_status(message("made")).await.unwrap();
    run.done();
    eventually("the run to end", async || is_idle(puppet.operator()).then_some(())).await;
    drop(held);

    puppet.assert_rests(&rig).await;
    assert_eq!(metric(puppet.operator(), "evenkeel_echoes_dropped_total"), 3.0);
    assert!(child.annotations().is_empty() && rig.stored::<Widget>("a").await.unwrap().annotations().is_empty());
}

#[tokio::test]
async fn a_write_that_changes_nothing_does_not_claim_another_writers_version() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    run.value("d").await;
    let theirs = rig.other_puts("d", "2").await;
    assert_eq!(
        run.patch::<ConfigMap>("d", set_value("2")).await.unwrap().resource_version(),
        theirs.resource_version()
    );
    run.done();
    puppet.next("a").await;
}

#[tokio::test]
async fn a_status_that_is_sent_again_after_a_conflict_does_not_hide_the_new_spec() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(WIDGETS)));
    rig.other_touches("a").await;
    run.set_status(message("of the old spec")).await.unwrap();
    let statuses: Vec<_> = rig.proxy.requests(Match::patch(WIDGETS)).iter().map(|sent| sent.status()).collect();
    assert_eq!(statuses, [Some(409), Some(200)]);
    run.done();
    assert_eq!(puppet.next("a").await.widget.metadata.generation, Some(2));
}

#[tokio::test]
async fn a_relist_that_jumps_over_our_write_to_another_writers_wakes() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, late) = (puppet.next("a").await, rig.proxy.delay_response(Match::patch(MAPS)));
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let write = meanwhile(run.patch::<ConfigMap>("d", set_value("2")), async {
        late.wait_hits(1).await;
        rig.in_a_gap(MAPS, rig.other_puts("d", "3")).await;
        late.lift();
    });
    write.await.unwrap();
    run.done();
    assert_eq!(puppet.next("a").await.value("d").await.unwrap(), "3");
}

#[tokio::test]
async fn our_write_on_top_of_a_change_that_the_cache_has_not_shown_wakes() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    run.value("d").await;
    let theirs = rig.other_puts("d", "2").await;
    // The version is ours by proof, but the step to it from what the run read is not ours alone.
    run.edit(&theirs, |map| drop(map.labels_mut().insert("ours".into(), "yes".into()))).await.unwrap();
    run.done();
    assert_eq!(puppet.next("a").await.value("d").await.unwrap(), "2");
}

#[tokio::test]
async fn a_write_wakes_another_primary_that_read_it_and_not_its_author() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a", "b"], |it| it).await;
    let (a, b) = puppet.both().await;
    tokio::join!(a.value("d"), b.value("d"));
    b.done();
    a.apply(rig.config_map("d", "1")).await.unwrap();
    a.done();
    puppet.next("b").await.done();
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_write_wakes_the_same_primary_in_another_controller() {
    let rig = Rig::shared().await;
    let (mut writer, mut reader) = Puppet::pair(&rig, Controller::writes::<ConfigMap>).await;
    let (writing, reading) = (writer.next("a").await, reader.next("a").await);
    reading.value("d").await;
    reading.done();
    writing.apply(rig.config_map("d", "1")).await.unwrap();
    writing.done();
    reader.next("a").await.done();
    writer.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_run_that_stamps_the_time_and_makes_and_deletes_a_scratch_object_settles() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], Controller::writes::<Widget>).await;
    let (run, now) = (puppet.next("a").await, format!("{:?}", std::time::SystemTime::now()));
    run.patch::<Widget>("a", Patch::merge(json!({"metadata": {"annotations": {"at": now}}}))).await.unwrap();
    run.set_status(message(&now)).await.unwrap();
    run.own(rig.config_map("scratch", "1")).await.unwrap();
    run.delete::<ConfigMap>("scratch").await.unwrap();
    run.done();
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn deleting_what_an_earlier_run_made_wakes() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.own(rig.config_map("d", "1")).await.unwrap();
    run.end(Ok(Action::again()));
    let run = puppet.next("a").await;
    run.delete::<ConfigMap>("d").await.unwrap();
    run.done();
    puppet.next("a").await.done();
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_changing_error_in_the_status_does_not_bypass_the_backoff() {
    let rig = Rig::shared().await;
    let hour = Duration::from_secs(3600);
    let report = async |_, cx: Context<Widget>, failure: Arc<Failure>| {
        Ok(cx.set_status(message(&failure.to_string())).await.map(drop)?)
    };
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.backoff(hour, hour).on_failure(report)).await;
    puppet.next("a").await.end(Err("attempt 1".into()));
    puppet.assert_rests(&rig).await;
    assert_eq!(rig.stored::<Widget>("a").await.unwrap().status, Some(message("attempt 1")));
    assert_eq!(rig.note("ReconcileFailed").await, "attempt 1");
    rig.other_touches("a").await;
    puppet.next("a").await;
}

#[tokio::test]
async fn two_controllers_that_write_different_status_fields_settle() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let writing = |name, fields: Value| {
        Controller::with_state(name, fields, async |_: Arc<Widget>, cx: Context<Widget, Value>| {
            cx.set_status_fields(cx.state()).await?;
            Ok(Action::done())
        })
    };
    let (one, two) = (writing("one", json!({"seen": 1})), writing("two", json!({"message": "two"})));
    let operator = rig.start(Operator::new("test").controller(one).controller(two)).await;
    let both = WidgetStatus { seen: Some(1), ..message("two") };
    eventually("both fields, at rest", async || {
        (rig.stored::<Widget>("a").await?.status.as_ref() == Some(&both) && is_idle(&operator)).then_some(())
    })
    .await;
    let stored = rig.proxy.requests(Match::patch(WIDGETS)).iter().filter(|sent| sent.status() == Some(200)).count();
    assert_eq!(stored, 2);
}
