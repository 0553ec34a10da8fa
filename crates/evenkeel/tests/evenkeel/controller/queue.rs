//! Who runs when, and what a bad run does to the others.

use super::puppet::*;
use evenkeel::{Event, Trigger};
use futures_util::{StreamExt, stream};

async fn other_makes_many(rig: &Rig, count: usize) {
    let create = async |n: usize| drop(rig.other.create(rig.widget(&format!("old-{n:03}"))).await.unwrap());
    stream::iter(0..count).for_each_concurrent(8, create).await;
}

async fn until_queued_live(puppet: &Puppet, count: f64) {
    let live = r#"workqueue_depth{controller="puppet",name="puppet",priority="0"}"#;
    eventually("the queue", async || (metric(puppet.operator(), live) == count).then_some(())).await;
}

#[tokio::test]
async fn changes_during_a_run_make_one_more_run_after_it() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    for _ in 0..5 {
        rig.other_touches("a").await;
    }
    rig.other_makes(&["b"]).await;
    puppet.next("b").await.done();
    run.done();
    let run = puppet.next("a").await;
    assert_eq!(run.widget.metadata.generation, Some(6));
    run.done();
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_new_object_goes_before_the_first_list_which_does_not_starve() {
    let rig = Rig::shared().await;
    other_makes_many(&rig, 100).await;
    let mut puppet = Puppet::start(&rig, &[], |it| it.workers(1)).await;
    let run = puppet.next("old-000").await;
    rig.other_makes(&["new"]).await;
    until_queued_live(&puppet, 1.0).await;
    assert!(metric(puppet.operator(), "evenkeel_queue_oldest_wait_seconds") > 0.0);
    run.done();

    let (mut run, mut old_runs) = (puppet.next("new").await, 0);
    for _ in 0..40 {
        let is_new = run.widget.name_any() == "new";
        old_runs += usize::from(!is_new);
        run.end(Ok(if is_new { Action::again() } else { Action::done() }));
        run = puppet.any().await;
    }
    assert_eq!(old_runs, 10);
}

#[tokio::test]
async fn early_triggers_do_not_inflate_the_backoff() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.backoff(Duration::from_secs(1), 1000 * PATIENCE)).await;
    for _ in 0..30 {
        puppet.next("a").await.end(Err("an outage".into()));
        rig.other_touches("a").await;
    }
    // Thirty doublings would put these retries days away.
    for _ in 0..2 {
        puppet.next("a").await.end(Err("an outage".into()));
    }
    puppet.next("a").await;
}

#[tokio::test]
async fn a_stuck_run_times_out_and_a_panic_fails_one_run_while_thousands_of_wakes_arrive() {
    let rig = Rig::shared().await;
    rig.other_makes(&["stuck", "panics", "fine"]).await;
    let controller = Controller::new("mixed", async |widget: Arc<Widget>, cx: Context<Widget>| {
        match &*widget.name_any() {
            "stuck" => std::future::pending().await,
            "panics" => panic!("on purpose"),
            _ => cx.set_status(message("fine")).await?,
        };
        Ok(Action::done())
    });
    let report = async |_, cx: Context<Widget>, failure: Arc<Failure>| {
        Ok(cx.set_status(message(&failure.to_string())).await.map(drop)?)
    };
    let flood = Trigger::stream(stream::iter(vec![rig.key("fine"); 5000]));
    let controller = controller.timeout(SHORT_TIMEOUT).backoff(PATIENCE, PATIENCE).on_failure(report).watches(flood);
    let operator = rig.start(Operator::new("test").controller(controller)).await;
    for (name, text) in [("fine", "fine"), ("panics", "panicked: on purpose"), ("stuck", "cancelled after 2s")] {
        let shown = async || rig.stored::<Widget>(name).await?.status.clone()?.message.filter(|it| it.contains(text));
        eventually(text, shown).await;
    }
    operator.stop().await.unwrap();
    assert_eq!(metric(&operator, "controller_runtime_reconcile_panics_total"), 1.0);
    assert!(metric(&operator, "controller_runtime_reconcile_total") < 1000.0);
}

#[tokio::test]
async fn a_terminal_failure_waits_for_a_change_and_any_other_is_retried() {
    let rig = Rig::shared().await;
    let mut puppet =
        Puppet::start(&rig, &["a"], |it| it.backoff(Duration::from_nanos(1), Duration::from_nanos(1))).await;
    puppet.next("a").await.end(Err(anyhow::anyhow!("passing").into()));
    puppet.next("a").await.end(Err(Failure::terminal("for good")));
    puppet.assert_rests(&rig).await;
    rig.other_touches("a").await;
    puppet.next("a").await.end(Ok(Action::after(Duration::from_millis(50))));
    puppet.next("a").await;
}

#[tokio::test]
async fn a_settled_object_runs_again_after_the_period() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.period(Duration::from_millis(100))).await;
    puppet.next("a").await.done();
    puppet.next("a").await;
}

#[tokio::test]
async fn equal_events_are_merged_and_a_flood_is_limited() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a", "b"], |it| it).await;
    let (a, b) = puppet.both().await;
    a.event(Event::normal("Same", "again"));
    rig.note("Same").await;
    (0..99).for_each(|_| a.event(Event::normal("Same", "again")));
    (0..500).for_each(|n| b.event(Event::warning("Flood", n.to_string())));
    a.done();
    b.done();
    rig.note("Flood").await;
    puppet.operator().stop().await.unwrap();

    let [same] = &rig.events("Same").await[..] else { panic!("not one Event") };
    assert_eq!((same.count, same.involved_object.name.as_deref()), (Some(100), Some("a")));
    assert!(rig.proxy.count(Match::write("events")) < 30);
}
