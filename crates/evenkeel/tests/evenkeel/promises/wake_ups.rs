//! No wake-up is lost, no cleanup is skipped, and no read goes back.

use super::{mock::Mock, *};
use evenkeel::generation_changed;

async fn until_held(rig: &Rig) {
    until("the finalizer", async || rig.stored::<Widget>("a").await.unwrap().finalizers() == [FINALIZER]).await;
}

#[tokio::test]
async fn a_finalizer_that_somebody_drops_comes_back_whatever_is_filtered() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let (controller, cleanups) = counting_cleanups(idle("holder"), FINALIZER);
    let controller = controller.wake_when(generation_changed::<Widget>);
    let operator = rig.start(Operator::new("test").controller(controller)).await;
    until_held(&rig).await;
    until("the run to end", async || is_idle(&operator)).await;
    rig.other_patches::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
    until_held(&rig).await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    rig.until_widget_is_gone("a").await;
    assert_ne!(cleanups.load(Relaxed), 0);
}

#[tokio::test]
async fn a_finalizer_that_the_runs_own_replace_drops_comes_back() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| counting_cleanups(it.writes::<Widget>(), FINALIZER).0).await;
    let run = puppet.next("a").await;
    run.replace(rig.widget("a")).await.unwrap();
    run.done();
    until_held(&rig).await;
}

#[tokio::test]
async fn a_finalizer_that_two_controllers_share_stays_until_both_have_finished() {
    let rig = Rig::shared().await;
    rig.other_makes_held("a").await;
    rig.other_puts("d", "1").await;
    let ((quick, cleanups), (slow, puppet)) = (counting_cleanups(idle("quick"), FINALIZER), Puppet::new("slow"));
    let slow = slow.finalizer(FINALIZER, async |_, cx: Context<Widget>| match cx.get::<ConfigMap>("d").await? {
        Some(_) => Ok(Cleanup::pending(Action::done())),
        None => Ok(Cleanup::finished()),
    });
    let mut puppet = puppet.within(&rig.start(Operator::new("test").controller(quick).controller(slow)).await);
    puppet.next("a").await.done();
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    until("the quick cleanup", async || cleanups.load(Relaxed) > 0).await;
    puppet.assert_rests(&rig).await;
    assert!(rig.stored::<Widget>("a").await.is_some(), "it went while a cleanup was pending");
    rig.other_deletes("d").await;
    rig.until_widget_is_gone("a").await;
}

/// Leaves the ConfigMap `d` terminating.
async fn create_and_delete(rig: &Rig, run: &Turn) {
    let mut map = rig.config_map("d", "1");
    map.finalizers_mut().push(FINALIZER.into());
    run.create(map).await.unwrap();
    assert_eq!(run.delete::<ConfigMap>("d").await.unwrap(), Deleted::Terminating);
}

async fn release(rig: &Rig) {
    rig.other_patches::<ConfigMap>("d", json!({"metadata": {"finalizers": null}})).await;
}

#[tokio::test]
async fn a_run_that_reads_what_it_created_and_deleted_is_woken_when_that_goes() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    create_and_delete(&rig, &run).await;
    run.value("d").await.unwrap();
    run.done();
    puppet.assert_rests(&rig).await;
    release(&rig).await;
    assert_eq!(puppet.next("a").await.value("d").await, None);
}

#[tokio::test]
async fn a_run_that_reads_what_the_one_before_created_and_deleted_is_woken_when_that_goes() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    create_and_delete(&rig, &run).await;
    run.end(Ok(Action::again()));
    let run = puppet.next("a").await;
    run.value("d").await.unwrap();
    release(&rig).await;
    rig.until_value(run.client(), "d", None).await;
    run.done();
    assert_eq!(puppet.next("a").await.value("d").await, None);
}

#[tokio::test]
async fn a_live_list_is_woken_when_what_it_saw_came_and_went_within_a_gap_in_the_watch() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let gap = rig.in_a_gap(MAPS, async {
        rig.other_puts("d", "1").await;
        assert_eq!(names(run.list::<ConfigMap>().freshness(Freshness::Latest).await), ["d"]);
        run.done();
        until("the run to end", async || metric(puppet.operator(), "controller_runtime_reconcile_total") > 0.0).await;
        rig.other_deletes("d").await;
    });
    gap.await;
    puppet.next("a").await.done();
}

#[tokio::test]
async fn a_live_read_of_an_optional_kind_that_has_yet_to_load_is_woken_when_the_first_list_lacks_what_it_saw() {
    for by_list in [false, true] {
        let rig = Rig::shared().await;
        rig.other_puts("d", "1").await;
        let _refused = rig.proxy.respond(Match::list(MAPS).times(1), Reply::status(403));
        let slow = rig.proxy.delay_request(Match::list(MAPS).after(1).times(1));
        let mut puppet = Puppet::start(&rig, &["a"], |it| it.cache(Watch::<ConfigMap>::new().optional())).await;
        slow.wait_hits(1).await;
        let sees_it = async |run: Turn| {
            let is_seen = match by_list {
                true => !run.list::<ConfigMap>().freshness(Freshness::Latest).await.unwrap().is_empty(),
                false => run.get::<ConfigMap>("d").freshness(Freshness::Latest).await.unwrap().is_some(),
            };
            run.done();
            is_seen
        };
        // What a live read brings into the cache is a change, and so causes the second run.
        assert!(sees_it(puppet.next("a").await).await && sees_it(puppet.next("a").await).await);
        rig.other_deletes("d").await;
        slow.lift();
        assert!(!sees_it(puppet.next("a").await).await);
    }
}

const POOL: (&str, &str) = ("pool", "a");

/// Lists the pool, and sets the status from that.
async fn report_pool(run: &Turn) -> usize {
    let count = run.list::<ConfigMap>().labels([POOL]).await.unwrap().len();
    run.set_status(message(&count.to_string())).await.unwrap();
    count
}

#[tokio::test]
async fn a_create_in_a_runs_own_list_after_its_status_brings_one_more_run_and_never_a_chain() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    for (count, name) in ["first", "second"].into_iter().enumerate() {
        let run = puppet.next("a").await;
        assert_eq!(report_pool(&run).await, count);
        run.create(rig.labelled_map(name, POOL)).await.unwrap();
        run.done();
    }
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_delete_from_a_runs_own_list_after_its_status_brings_one_more_run() {
    let rig = Rig::shared().await;
    rig.other.create(rig.labelled_map("d", POOL)).await.unwrap();
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    report_pool(&run).await;
    run.delete::<ConfigMap>("d").await.unwrap();
    run.done();
    let run = puppet.next("a").await;
    assert_eq!(report_pool(&run).await, 0);
    run.done();
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_create_before_the_status_or_outside_the_list_brings_no_more_runs() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.list::<ConfigMap>().labels([POOL]).await.unwrap();
    run.create(rig.labelled_map("member", POOL)).await.unwrap();
    run.set_status(message("1")).await.unwrap();
    run.create(rig.config_map("outsider", "1")).await.unwrap();
    run.done();
    puppet.assert_rests(&rig).await;
}

/// Reads through the operator's client while an older first list is on its way, and again once that has arrived.
async fn reads_the_same_after_an_older_first_list(read: impl AsyncFn(&Rig, &Client) -> Vec<String>, wanted: &[&str]) {
    let rig = Rig::shared().await;
    rig.other_puts("changed", "1").await;
    rig.other_puts("deleted", "1").await;
    let (slow, _held) = (rig.proxy.delay_response(Match::list(MAPS).times(1)), rig.proxy.hold(Match::watch(MAPS)));
    let operator = Operator::new("test").cache(Watch::<ConfigMap>::new()).start(rig.options()).await.unwrap();
    slow.wait_hits(1).await;
    rig.other_puts("changed", "2").await;
    rig.other_puts("created", "3").await;
    rig.other_deletes("deleted").await;
    assert_eq!(read(&rig, operator.client()).await, wanted);
    slow.lift();
    operator.ready().await.unwrap();
    assert_eq!(read(&rig, operator.client()).await, wanted, "it went back");
}

#[tokio::test]
async fn a_live_get_before_the_sync_is_not_undone_by_an_older_first_list() {
    let read = async |rig: &Rig, client: &Client| Vec::from_iter(rig.value_in(client, "changed").await);
    reads_the_same_after_an_older_first_list(read, &["2"]).await;
}

#[tokio::test]
async fn a_live_absence_before_the_sync_is_not_undone_by_an_older_first_list() {
    let read = async |rig: &Rig, client: &Client| Vec::from_iter(rig.value_in(client, "deleted").await);
    reads_the_same_after_an_older_first_list(read, &[]).await;
}

#[tokio::test]
async fn a_live_list_before_the_sync_is_not_undone_by_an_older_first_list() {
    let read = async |_: &Rig, client: &Client| {
        client.list::<ConfigMap>().await.unwrap().iter().map(|map| value(map).to_owned()).collect()
    };
    reads_the_same_after_an_older_first_list(read, &["2", "3"]).await;
}

#[tokio::test]
async fn a_shared_cache_makes_the_strictest_first_list_that_is_asked_for_in_any_order() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    for sharers in ["controllers", "client", "operator"] {
        for lax_first in [true, false] {
            let mut watches = [rig.watch_of::<ConfigMap>(), rig.watch_of().first_list(Freshness::Any)];
            watches.rotate_left(lax_first.into());
            let ([first, second], earlier) = (watches, rig.proxy.count(full_lists()));
            let operator = Operator::new("test");
            match sharers {
                "client" => drop(rig.builder().cache(first).cache(second).connect().await.unwrap()),
                "operator" => rig.start(operator.cache(first).cache(second)).await.stop().await.unwrap(),
                _ => {
                    let operator = operator.controller(idle("one").cache(first)).controller(idle("two").cache(second));
                    rig.start(operator).await.stop().await.unwrap();
                }
            }
            let may_lag = rig.proxy.requests(full_lists())[earlier].query().contains("resourceVersion=0");
            cases.expect(format!("{sharers}, the lax one first: {lax_first}; it may lag"), may_lag, false);
        }
    }
    cases.finish();
}

#[tokio::test]
async fn with_versions_that_are_not_numbers_reads_go_live_writes_work_and_a_run_is_still_woken() {
    let mock = Mock::start("opaque-").await;
    mock.put("a", 1);
    let (hand_over, mut runs) = tokio::sync::mpsc::unbounded_channel();
    let controller = Controller::new("reader", move |widget: Arc<Widget>, cx: Context<Widget>| {
        let hand_over = hand_over.clone();
        async move {
            if widget.name_any() == "a" {
                let size = cx.get::<Widget>("input").await?.map(|input| input.spec.size);
                if widget.status.as_ref().and_then(|status| status.seen) != size {
                    cx.set_status(WidgetStatus { seen: size, ..WidgetStatus::default() }).await?;
                }
                hand_over.send(size)?;
            }
            Ok(Action::done())
        }
    });
    let operator = Operator::new("test").cache(Watch::<Widget>::new()).controller(controller);
    let operator = operator.start(Options::default().config(mock.config.clone())).await.unwrap();
    let (client, key) = (operator.client(), |name| Key::new(Mock::NAMESPACE, name));
    let read = async |name| client.get::<Widget>(key(name)).await.unwrap().unwrap();
    until("the first run", async || runs.try_recv().is_ok()).await;
    for size in [1, 2] {
        mock.put("input", size);
        until("a run that sees the change", async || runs.try_recv() == Ok(Some(size))).await;
        assert_eq!(read("a").await.status.as_ref().unwrap().seen, Some(size));
    }

    mock.state.send_modify(|state| state.lagging = true);
    mock.put("input", 3);
    assert_eq!(read("input").await.spec.size, 3);
    client.edit(&read("input").await, |input| input.spec.size = 4).await.unwrap();
    client.create(Mock::widget("ours", 5)).await.unwrap();
    mock.put("theirs", 6);
    let sizes: Vec<_> = client.list::<Widget>().await.unwrap().iter().map(|widget| widget.spec.size).collect();
    assert_eq!(sizes, [1, 4, 5, 6]);
    mock.state.send_modify(|state| state.lagging = false);
    until("a run that sees the last change", async || runs.try_recv() == Ok(Some(4))).await;
}

#[tokio::test]
async fn a_child_that_a_run_made_deleted_and_owned_again_wakes_it_when_it_goes() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let mut child = rig.config_map("d", "1");
    child.finalizers_mut().push(FINALIZER.into());
    run.own(child.clone()).await.unwrap();
    assert_eq!(run.delete::<ConfigMap>("d").await.unwrap(), Deleted::Terminating);
    assert!(run.own(child).await.unwrap().metadata.deletion_timestamp.is_some());
    run.done();
    puppet.assert_rests(&rig).await;
    rig.other_patches::<ConfigMap>("d", json!({"metadata": {"finalizers": null}})).await;
    assert!(runs_again(&mut puppet, &rig).await);
}

async fn count_pool(run: &Turn) -> i64 {
    run.list::<ConfigMap>().labels([POOL]).await.unwrap().len() as i64
}

#[tokio::test]
async fn a_create_in_a_runs_own_list_after_one_set_of_status_fields_brings_one_more_run() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.set_status_fields(json!({"seen": count_pool(&run).await})).await.unwrap();
    run.create(rig.labelled_map("member", POOL)).await.unwrap();
    run.done();
    assert!(runs_again(&mut puppet, &rig).await);
}

#[tokio::test]
async fn a_create_in_a_runs_own_list_between_two_sets_of_status_fields_brings_one_more_run() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.set_status_fields(json!({"seen": count_pool(&run).await})).await.unwrap();
    run.create(rig.labelled_map("member", POOL)).await.unwrap();
    run.set_status_fields(json!({"message": "scheduled"})).await.unwrap();
    run.done();
    assert!(runs_again(&mut puppet, &rig).await);
}

#[tokio::test]
async fn a_create_in_a_runs_own_list_after_an_edit_that_left_its_status_as_it_was_brings_one_more_run() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    rig.other.patch::<Widget>(rig.key("a"), Patch::merge(json!({"status": {"seen": 0}}))).status().await.unwrap();
    let mut puppet = Puppet::start(&rig, &[], |it| it).await;
    let run = puppet.next("a").await;
    let seen = Some(count_pool(&run).await);
    run.edit(&run.widget, |it| it.status.get_or_insert_default().seen = seen).status().await.unwrap();
    run.create(rig.labelled_map("member", POOL)).await.unwrap();
    run.done();
    assert!(runs_again(&mut puppet, &rig).await);
}

#[tokio::test]
async fn a_change_that_joins_a_queued_run_for_the_status_gets_a_run_for_its_own_status() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.workers(1)).await;
    let report_and_create = async |run: Turn, name| {
        run.set_status_fields(json!({"seen": count_pool(&run).await})).await.unwrap();
        run.create(rig.labelled_map(name, POOL)).await.unwrap();
        run.done();
    };
    let first = puppet.next("a").await;
    rig.other_makes(&["b"]).await;
    until("b to wait", async || metric(puppet.operator(), "workqueue_depth") > 0.0).await;
    report_and_create(first, "first").await;
    let busy = puppet.next("b").await;
    rig.other_touches("a").await;
    rig.until_caught_up::<Widget>(busy.client(), "a").await;
    busy.done();
    report_and_create(puppet.next("a").await, "second").await;
    assert!(runs_again(&mut puppet, &rig).await);
}
