//! Reading is subscribing, and no wake-up is lost.

use super::puppet::*;
use evenkeel::{Index, Trigger, generation_changed, k8s_openapi::api::core::v1::Namespace};

static BY_VALUE: Index<ConfigMap> = Index::new("value", |map| vec![value(map).into()]);

fn label(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {key: value.into()}}})
}

#[tokio::test]
async fn a_get_wakes_when_its_object_appears_changes_or_goes_and_for_no_other() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let mut sees = async |expected: Option<&str>| {
        let run = puppet.next("a").await;
        assert_eq!(run.value("d").await.as_deref(), expected);
        run.get::<ConfigMap>("untracked").untracked().await.unwrap();
        run.done();
        rig.other_puts("untracked", expected.unwrap_or("0")).await;
        puppet.assert_rests(&rig).await;
    };
    sees(None).await;
    rig.other_puts("d", "1").await;
    sees(Some("1")).await;
    rig.other_puts("d", "2").await;
    sees(Some("2")).await;
    rig.other_deletes("d").await;
    sees(None).await;
}

#[tokio::test]
async fn a_list_and_a_lookup_wake_when_an_object_enters_or_leaves_them() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.cache(Watch::<ConfigMap>::new().index(&BY_VALUE))).await;
    let mut sees = async |listed: &[&str], found: &[&str]| {
        let run = puppet.next("a").await;
        assert_eq!(names(run.list::<ConfigMap>().labels("tier in (x, y)").await), listed);
        assert_eq!(names(run.list::<ConfigMap>().index(&BY_VALUE, "wanted").await), found);
        run.done();
        rig.other_puts("unrelated", &fastrand::u64(..).to_string()).await;
        puppet.assert_rests(&rig).await;
    };
    sees(&[], &[]).await;
    rig.other.create(rig.labelled_map("d", ("tier", "y"))).await.unwrap();
    sees(&["d"], &[]).await;
    rig.other_puts("e", "wanted").await;
    sees(&["d"], &["e"]).await;
    rig.other_patches::<ConfigMap>("d", label("tier", "z")).await;
    sees(&[], &["e"]).await;
    rig.other_puts("e", "other").await;
    sees(&[], &[]).await;
}

#[tokio::test]
async fn a_run_replaces_the_records_unless_it_fails() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.value("d").await;
    run.end(Ok(Action::again()));
    puppet.next("a").await.end(Err(Failure::terminal("before its reads")));
    puppet.assert_rests(&rig).await;

    rig.other_puts("d", "1").await;
    puppet.next("a").await.done();
    puppet.assert_rests(&rig).await;
    rig.other_puts("d", "2").await;
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn reading_or_owning_an_object_again_does_not_excuse_a_change_since_the_first_read() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let mut run = puppet.next("a").await;
    run.own(rig.config_map("d", "1")).await.unwrap();
    run.end(Ok(Action::again()));
    run = puppet.next("a").await;
    for owns in [false, true] {
        run.value("d").await;
        rig.other_puts("d", &owns.to_string()).await;
        eventually("the change", async || (run.value("d").await == Some(owns.to_string())).then_some(())).await;
        if owns {
            run.own(rig.config_map("d", "1")).await.unwrap();
        }
        run.done();
        run = puppet.next("a").await;
    }
}

#[tokio::test]
async fn a_list_after_our_own_create_still_wakes_for_an_older_change_that_the_watch_brings_late() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    rig.other.create(rig.labelled_map("d", ("tier", "x"))).await.unwrap();
    run.create(rig.labelled_map("e", ("tier", "x"))).await.unwrap();
    assert_eq!(names(run.list::<ConfigMap>().labels("tier=x").await), ["e"]);
    run.done();
    held.lift();
    assert_eq!(names(puppet.next("a").await.list::<ConfigMap>().labels("tier=x").await), ["d", "e"]);
}

#[tokio::test]
async fn a_list_that_showed_another_controllers_write_wakes_when_a_relist_undoes_it() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let (mut writer, mut lister) = Puppet::pair(&rig, Controller::writes::<ConfigMap>).await;
    let (writing, listing) = (writer.next("a").await, lister.next("a").await);
    rig.in_a_gap(MAPS, async {
        writing.patch::<ConfigMap>("d", set_label("tier", "x")).await.unwrap();
        assert_eq!(names(listing.list::<ConfigMap>().labels("tier=x").await), ["d"]);
        listing.done();
        rig.other_patches::<ConfigMap>("d", label("tier", Value::Null)).await;
    })
    .await;
    assert!(names(lister.next("a").await.list::<ConfigMap>().labels("tier=x").await).is_empty());
}

#[tokio::test]
async fn an_object_that_appears_before_a_live_absence_is_answered_wakes() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, late) = (puppet.next("a").await, rig.proxy.delay_response(Match::get(MAPS)));
    let read = meanwhile(run.get::<ConfigMap>("d").freshness(Freshness::Latest), async {
        late.wait_hits(1).await;
        rig.other_puts("d", "1").await;
        rig.until_value(run.client(), "d", Some("1")).await;
        late.lift();
    });
    read.await.unwrap();
    run.done();
    assert_eq!(puppet.next("a").await.value("d").await.unwrap(), "1");
}

#[tokio::test]
async fn a_child_that_is_made_and_deleted_inside_a_gap_wakes_its_owner() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    rig.in_a_gap(MAPS, async {
        run.own(rig.config_map("d", "1")).await.unwrap();
        run.done();
        rig.other_deletes("d").await;
    })
    .await;
    assert_eq!(puppet.next("a").await.value("d").await, None);
}

#[tokio::test]
async fn a_primary_that_is_replaced_inside_a_gap_starts_with_fresh_backoff_and_records() {
    let rig = Rig::shared().await;
    let hour = Duration::from_secs(3600);
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.backoff(hour, hour)).await;
    let run = puppet.next("a").await;
    let old = run.widget.uid();
    run.value("d").await;
    run.end(Err("once".into()));
    rig.in_a_gap(WIDGETS, async {
        rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
        rig.other_makes(&["a"]).await;
    })
    .await;

    let run = puppet.next("a").await;
    assert!(run.widget.uid() != old && run.widget.metadata.generation == Some(1));
    // A failed run would keep its predecessor's records.
    run.end(Err("again".into()));
    rig.other_puts("d", "1").await;
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_label_that_moves_from_one_primary_to_another_wakes_both_by_trigger_or_by_list() {
    let rig = Rig::shared().await;
    let mapped = Trigger::on(|map: &ConfigMap| map.labels().get("mapped").map(Key::from));
    let mut puppet = Puppet::start(&rig, &["a", "b"], |it| it.watches(mapped)).await;
    let finish = async |run: Turn| {
        run.list::<ConfigMap>().labels([("listed", &*run.widget.name_any())]).await.unwrap();
        run.done();
    };
    for route in ["mapped", "listed"] {
        let (a, b) = puppet.both().await;
        tokio::join!(finish(a), finish(b));
        puppet.assert_rests(&rig).await;
        rig.other.create(rig.labelled_map(route, (route, "a"))).await.unwrap();
        finish(puppet.next("a").await).await;
        puppet.assert_rests(&rig).await;
        rig.other_patches::<ConfigMap>(route, label(route, "b")).await;
    }
    puppet.both().await;
}

#[tokio::test]
async fn a_trigger_obeys_its_predicate_and_a_stream_wakes_only_primaries_that_exist() {
    let rig = Rig::shared().await;
    let (send, mut keys) = tokio::sync::mpsc::unbounded_channel();
    let stream = Trigger::stream(futures_util::stream::poll_fn(move |cx| keys.poll_recv(cx)));
    let urgent = Trigger::on(|_: &ConfigMap| [Key::from("a")]).when(|_, after| after.map(value) == Some("urgent"));
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.watches(stream).watches(urgent)).await;
    puppet.next("a").await.done();
    rig.other_puts("d", "calm").await;
    send.send(rig.key("missing")).unwrap();
    puppet.assert_rests(&rig).await;

    rig.other_puts("d", "urgent").await;
    puppet.next("a").await.done();
    send.send(rig.key("a")).unwrap();
    puppet.next("a").await.done();
    drop(send);
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_filter_hides_updates_alone_and_every_controller_hears_of_a_deletion() {
    let rig = Rig::shared().await;
    let (mut one, mut two) = Puppet::pair(&rig, |controller| {
        controller.wake_when(generation_changed::<Widget>).wake_when(generation_changed::<ConfigMap>)
    })
    .await;
    let mut both_see = async |child: bool, expected: Option<&str>| {
        for run in [one.next("a").await, two.next("a").await] {
            assert_eq!(run.value("d").await.as_deref(), expected);
            assert_eq!(run.widget.labels().is_empty(), !child);
            run.done();
        }
        rig.other_patches::<Widget>("a", label("noise", fastrand::u32(..).to_string())).await;
        one.assert_rests(&rig).await;
    };
    both_see(false, None).await;
    rig.other_puts("d", "1").await;
    both_see(true, Some("1")).await;
    // A ConfigMap has no generation, so each edit passes.
    rig.other_puts("d", "2").await;
    both_see(true, Some("2")).await;
    rig.other_deletes("d").await;
    both_see(true, None).await;
}

#[tokio::test]
async fn a_child_that_no_run_has_read_wakes_its_owner_whatever_version_its_reference_names() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.wake_when(|_: &ConfigMap, new| value(new) != "quiet")).await;
    let run = puppet.next("a").await;
    let owner = json!({"apiVersion": "test.evenkeel.dev/v9", "kind": "Widget", "name": "a", "controller": true,
        "uid": run.widget.uid()});
    run.done();
    rig.other_puts("d", "1").await;
    rig.other_patches::<ConfigMap>("d", json!({"metadata": {"ownerReferences": [owner]}})).await;
    puppet.next("a").await.done();
    rig.other_puts("d", "quiet").await;
    puppet.assert_rests(&rig).await;
    rig.other_deletes("d").await;
    puppet.next("a").await;
}

#[tokio::test]
async fn a_cluster_scoped_owner_is_woken_by_its_namespaced_child() {
    let rig = Rig::shared().await;
    let child = rig.config_map("d", "1");
    let controller = Controller::with_state("spaces", child, async |_: Arc<Namespace>, cx: Context<_, ConfigMap>| {
        // Made and never read, so that only its owner reference can wake the owner.
        if cx.get::<ConfigMap>(Key::of(cx.state())).untracked().await?.is_none() {
            cx.own(cx.state().clone()).await?;
            return Ok(Action::again());
        }
        Ok(Action::done())
    });
    let own_namespace = Watch::<Namespace>::new().fields(format!("metadata.name={}", rig.namespace));
    let operator =
        rig.start(Operator::new("test").controller(controller.cache(own_namespace).owns::<ConfigMap>())).await;
    eventually("two runs", async || (metric(&operator, "controller_runtime_reconcile_total") == 2.0).then_some(()))
        .await;
    rig.other_deletes("d").await;
    eventually("the child to come back", async || rig.stored::<ConfigMap>("d").await).await;
}
