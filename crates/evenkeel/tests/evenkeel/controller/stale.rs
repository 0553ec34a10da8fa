//! A run never acts on a world older than its controller's writes.

use super::puppet::*;

fn generated(rig: &Rig) -> ConfigMap {
    let mut map = rig.labelled_map("", ("pool", "a"));
    (map.metadata.name, map.metadata.generate_name) = (None, Some("member-".into()));
    map
}

#[tokio::test]
async fn children_with_generated_names_are_counted_right_while_their_watch_lags() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    for _ in 0..3 {
        let run = puppet.next("a").await;
        for _ in run.list::<ConfigMap>().labels("pool=a").await.unwrap().len()..3 {
            run.create(generated(&rig)).await.unwrap();
        }
        run.done();
        rig.other_touches("a").await;
    }
    assert_eq!(rig.proxy.count(Match::create(MAPS)), 3);
}

#[tokio::test]
async fn the_next_run_has_the_saved_id_though_the_primarys_watch_lags() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(WIDGETS)));
    run.set_status(message("id-1")).await.unwrap();
    run.end(Ok(Action::again()));
    assert_eq!(puppet.next("a").await.widget.status, Some(message("id-1")));
}

#[tokio::test]
async fn a_late_event_of_an_earlier_write_does_not_take_the_next_run_back() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    run.own(rig.config_map("d", "2")).await.unwrap();
    rig.other_puts("between", "1").await;
    run.own(rig.config_map("d", "3")).await.unwrap();
    run.value("between").await;
    run.done();
    held.wait_held(3).await;
    held.release(2);
    assert_eq!(puppet.next("a").await.value("d").await.unwrap(), "3");
}

#[tokio::test]
async fn a_child_that_is_deleted_before_its_create_returns_is_made_again() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, late) = (puppet.next("a").await, rig.proxy.delay_response(Match::patch(MAPS)));
    let create = meanwhile(run.own(rig.config_map("d", "1")), async {
        rig.until_value(run.client(), "d", Some("1")).await;
        rig.other_deletes("d").await;
        rig.until_value(run.client(), "d", None).await;
        late.lift();
    });
    let first = create.await.unwrap();
    run.done();
    assert_ne!(puppet.next("a").await.own(rig.config_map("d", "1")).await.unwrap().uid(), first.uid());
}

#[tokio::test]
async fn a_metadata_cache_both_wakes_and_answers_so_the_body_is_never_behind() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.cache(Watch::<ConfigMap>::new().metadata_only())).await;
    let mut run = puppet.next("a").await;
    run.value("d").await;
    for text in ["1", "2"] {
        run.done();
        rig.other_puts("d", text).await;
        run = puppet.next("a").await;
        assert_eq!(run.value("d").await.unwrap(), text);
    }
    assert_eq!(rig.proxy.count(Match::watch(MAPS).metadata_only(false)), 0);
}

#[tokio::test]
async fn the_first_list_is_consistent_and_a_delete_spares_a_successor_of_what_the_run_saw() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "old").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let lists = [MAPS, WIDGETS].map(|resource| rig.proxy.requests(Match::list(resource)).remove(0));
    assert!(lists.iter().all(|list| !list.query().contains("resourceVersion")));
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    run.value("d").await;
    rig.other_deletes("d").await;
    rig.other_puts("d", "successor").await;
    run.delete::<ConfigMap>("d").await.unwrap();
    assert_eq!(value(&rig.stored("d").await.unwrap()), "successor");
}

#[tokio::test]
async fn a_create_that_outlives_its_run_is_waited_for_so_one_object_is_made() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it).await;
    let (run, slow) = (puppet.next("a").await, rig.proxy.delay_request(Match::create(MAPS)));
    tokio::select! {
        _ = run.create(generated(&rig)).into_future() => unreachable!("it is delayed"),
        () = slow.wait_hits(1) => run.end(Err("gave up on the create".into())),
    }
    rig.note("ReconcileFailed").await;
    slow.lift();
    assert_eq!(puppet.next("a").await.list::<ConfigMap>().labels("pool=a").await.unwrap().len(), 1);
}

#[tokio::test]
async fn no_run_starts_before_every_cache_that_it_declares_has_loaded() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    rig.other_puts("d", "1").await;
    let (slow, (controller, mut puppet)) = (rig.proxy.delay_response(Match::list(MAPS)), Puppet::new("puppet"));
    let operator = Operator::new("test").controller(controller).start(rig.options()).await.unwrap();
    eventually("the Widgets", async || (rig.proxy.open(Match::watch(WIDGETS)) == 1).then_some(())).await;
    slow.wait_hits(1).await;
    assert_eq!(metric(&operator, "workqueue_adds_total"), 0.0);
    slow.lift();
    assert_eq!(puppet.next("a").await.value("d").await.unwrap(), "1");
}
