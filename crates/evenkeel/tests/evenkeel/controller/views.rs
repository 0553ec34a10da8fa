//! A run that reads a part of an object is woken only for that part.

use super::puppet::*;
use evenkeel::View;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

static VALUE: View<ConfigMap, String> = View::new("value", |map| value(map).into());

fn heartbeat() -> Value {
    json!({"metadata": {"annotations": {"heartbeat": fastrand::u64(..).to_string()}}})
}

async fn values(run: &Turn) -> Vec<String> {
    let listed = run.list::<ConfigMap>().labels("tier").view(&VALUE).await.unwrap();
    listed.iter().map(|(key, value)| format!("{}={value}", key.name())).collect()
}

#[tokio::test]
async fn a_listed_view_wakes_when_a_value_or_the_set_changes_and_not_for_a_heartbeat() {
    let rig = Rig::shared().await;
    rig.other.create(rig.labelled_map("e", ("tier", "x"))).await.unwrap();
    let mut puppet = Puppet::of_a(&rig).await;
    let mut sees = async |expected: &[&str]| {
        let run = puppet.next("a").await;
        assert_eq!(values(&run).await, expected);
        rig.other_patches::<ConfigMap>("e", heartbeat()).await;
        run.done();
        rig.other_patches::<ConfigMap>("e", heartbeat()).await;
        puppet.assert_rests(&rig).await;
    };
    sees(&["e=1"]).await;
    rig.other_puts("e", "2").await;
    sees(&["e=2"]).await;
    rig.other.create(rig.labelled_map("d", ("tier", "y"))).await.unwrap();
    sees(&["d=1", "e=2"]).await;
    rig.other_patches::<ConfigMap>("d", json!({"metadata": {"labels": null}})).await;
    sees(&["e=2"]).await;
}

#[tokio::test]
async fn the_view_of_one_object_wakes_when_it_appears_differs_or_goes() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let mut sees = async |expected: Option<&str>| {
        let run = puppet.next("a").await;
        assert_eq!(run.get::<ConfigMap>("d").view(&VALUE).await.unwrap().as_deref().map(String::as_str), expected);
        run.done();
        if expected.is_some() {
            rig.other_patches::<ConfigMap>("d", heartbeat()).await;
        }
        puppet.assert_rests(&rig).await;
    };
    sees(None).await;
    for value in ["1", "2"] {
        rig.other_puts("d", value).await;
        sees(Some(value)).await;
    }
    rig.other_deletes("d").await;
    sees(None).await;
}

#[tokio::test]
async fn count_and_keys_wake_only_on_membership_and_fetch_no_body() {
    let rig = Rig::shared().await;
    rig.other.create(rig.labelled_map("e", ("tier", "x"))).await.unwrap();
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.cache(Watch::<ConfigMap>::new().metadata_only())).await;
    let mut sees = async |count: usize, names: &[&str]| {
        let run = puppet.next("a").await;
        assert_eq!(run.list::<ConfigMap>().labels("tier=x").count().await.unwrap(), count);
        let keys = run.list::<ConfigMap>().labels("tier=y").keys().await.unwrap();
        assert_eq!(keys, names.iter().map(|name| rig.key(name)).collect::<Vec<_>>());
        run.done();
        rig.other_puts("e", &fastrand::u64(..).to_string()).await;
        puppet.assert_rests(&rig).await;
    };
    sees(1, &[]).await;
    rig.other.create(rig.labelled_map("d", ("tier", "x"))).await.unwrap();
    sees(2, &[]).await;
    rig.other.patch::<ConfigMap>(rig.key("e"), set_label("tier", "y")).await.unwrap();
    sees(1, &["e"]).await;
    assert_eq!(["d", "e"].map(|name| rig.proxy.count(Match::get(MAPS).name(name))), [0, 0]);
}

#[tokio::test]
async fn a_view_follows_the_runs_own_write_at_once_and_that_wakes_nothing() {
    let rig = Rig::shared().await;
    rig.other.create(rig.labelled_map("d", ("tier", "x"))).await.unwrap();
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    assert_eq!(values(&run).await, ["d=1"]);
    run.patch::<ConfigMap>("d", set_value("2")).await.unwrap();
    assert_eq!(values(&run).await, ["d=2"]);
    run.done();
    held.lift();
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn a_view_does_not_move_a_lock_past_what_the_code_has_read() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.value("d").await;
    rig.other_puts("d", "2").await;
    run.get::<ConfigMap>("d").freshness(Freshness::Latest).view(&VALUE).await.unwrap();
    assert_eq!(run.patch::<ConfigMap>("d", set_value("3")).locked().await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn only_the_same_view_moves_a_lock_past_what_a_view_has_shown() {
    static LABELS: View<ConfigMap, usize> = View::new("labels", |map| map.labels().len());
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.get::<ConfigMap>("d").view(&VALUE).await.unwrap();
    rig.other_puts("d", "2").await;
    run.list::<ConfigMap>().freshness(Freshness::Latest).keys().await.unwrap();
    run.get::<ConfigMap>("d").view(&LABELS).await.unwrap();
    let write = || run.patch::<ConfigMap>("d", set_value("3")).locked();
    assert_eq!(write().await.unwrap_err().kind(), ErrorKind::Conflict);
    run.get::<ConfigMap>("d").view(&VALUE).await.unwrap();
    write().await.unwrap();
}

#[tokio::test]
async fn a_view_is_computed_once_for_each_version_whoever_reads_it() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static COUNTED: View<ConfigMap, usize> = View::new("counted", |map| {
        CALLS.fetch_add(1, SeqCst);
        value(map).len()
    });
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::start(&rig, &["a", "b"], |it| it).await;
    for (versions, next) in [(1, "22"), (2, "333"), (3, "4444")] {
        for run in <[Turn; 2]>::from(puppet.both().await) {
            assert_eq!(run.get::<ConfigMap>("d").view(&COUNTED).await.unwrap(), Some(versions.into()));
            run.done();
        }
        assert_eq!(CALLS.load(SeqCst), versions);
        rig.other_puts("d", next).await;
    }
}

#[tokio::test]
async fn a_view_that_panics_counts_as_undecodable_and_wakes_its_readers() {
    static NUMBER: View<ConfigMap, u8> = View::new("number", |map| value(map).parse().expect("as the test intends"));
    let rig = Rig::shared().await;
    rig.other.create(rig.labelled_map("d", ("tier", "x"))).await.unwrap();
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    assert_eq!(run.list::<ConfigMap>().labels("tier").view(&NUMBER).await.unwrap(), [(rig.key("d"), 1.into())]);
    run.done();
    rig.other_puts("d", "many").await;
    let run = puppet.next("a").await;
    let listed = || run.list::<ConfigMap>().labels("tier");
    fails(
        listed().view(&NUMBER).await,
        ErrorKind::Undecodable,
        &format!("\"number\" panicked on ConfigMap {}", rig.key("d")),
    );
    assert_eq!(listed().skip_undecodable().view(&NUMBER).await.unwrap(), []);
    fails(listed().managed_fields().view(&NUMBER).await, ErrorKind::Misuse, "managedFields");
    run.done();
    rig.other_puts("d", "1").await;
    puppet.next("a").await.done();
}
