//! Holding a primary until it has been cleaned up.

use super::puppet::*;
use evenkeel::{Cleanup, generation_changed};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const THEIRS: &str = "other.evenkeel.dev/hold";

/// A controller of the Widget `a` whose cleanup finishes at once, and how often that was called.
async fn holding(rig: &Rig, widgets: Watch<Widget>) -> (Puppet, Arc<AtomicUsize>) {
    let cleanups = Arc::new(AtomicUsize::new(0));
    let count = cleanups.clone();
    let cleanup = move |_, _| {
        count.fetch_add(1, Relaxed);
        async { Ok(Cleanup::finished()) }
    };
    let declare = |it: Controller<_>| it.cache(widgets).finalizer(FINALIZER, cleanup);
    (Puppet::start(rig, &["a"], |it| declare(it).wake_when(generation_changed::<Widget>)).await, cleanups)
}

async fn until_finalizers(rig: &Rig, wanted: Option<&[&str]>) {
    eventually(&format!("the finalizers {wanted:?}"), async || {
        let stored = rig.stored::<Widget>("a").await;
        let finalizers =
            stored.as_ref().map(|widget| widget.finalizers().iter().map(String::as_str).collect::<Vec<_>>());
        (finalizers.as_deref() == wanted).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_first_run_goes_on_after_the_finalizer_and_a_terminating_primary_is_only_cleaned_up() {
    let rig = Rig::shared().await;
    let held = rig.proxy.hold(Match::watch(WIDGETS));
    let (mut puppet, cleanups) = holding(&rig, Watch::new()).await;
    let run = puppet.next("a").await;
    assert_eq!(run.widget.finalizers(), [FINALIZER]);
    run.done();
    held.lift();
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    until_finalizers(&rig, None).await;
    puppet.assert_rests(&rig).await;
    assert_eq!(cleanups.load(Relaxed), 1);
}

#[tokio::test]
async fn another_finalizer_that_comes_or_goes_during_our_patch_is_respected_quietly() {
    let rig = Rig::shared().await;
    let slow = rig.proxy.delay_request(Match::patch(WIDGETS).times(1));
    let (mut puppet, _) = holding(&rig, Watch::new()).await;
    slow.wait_hits(1).await;
    rig.other_patches::<Widget>("a", json!({"metadata": {"finalizers": [THEIRS]}})).await;
    slow.lift();
    let run = puppet.next("a").await;
    assert_eq!(run.widget.finalizers(), [THEIRS, FINALIZER]);
    run.done();

    let slow = rig.proxy.delay_request(Match::patch(WIDGETS).times(1));
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    slow.wait_hits(1).await;
    rig.other_patches::<Widget>("a", json!({"metadata": {"finalizers": [FINALIZER]}})).await;
    slow.lift();
    until_finalizers(&rig, None).await;
    puppet.operator().stop().await.unwrap();
    assert_eq!(rig.proxy.count(Match::write("events")), 0);
}

#[tokio::test]
async fn a_late_write_neither_brings_back_a_deleted_primary_nor_lands_on_its_successor() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a", "b"], Controller::writes::<Widget>).await;
    let (a, b) = puppet.both().await;
    for (run, successor) in [(a, false), (b, true)] {
        let (name, slow) = (run.widget.name_any(), rig.proxy.delay_request(Match::patch(WIDGETS)));
        let write = meanwhile(run.patch::<Widget>(&name, Patch::apply(json!({"spec": {"note": "late"}}))), async {
            slow.wait_hits(1).await;
            rig.other.delete::<Widget>(rig.key(&name)).await.unwrap();
            if successor {
                rig.other_makes(&[&name]).await;
            }
            slow.lift();
        });
        write.await.unwrap_err();
        run.set_status(message("late")).await.unwrap_err();
        run.patch::<Widget>(&name, Patch::merge(json!({"status": {"seen": 1}}))).status().await.unwrap_err();
        let stored = rig.stored::<Widget>(&name).await;
        assert_eq!(stored.map(|it| (it.spec.note.clone(), it.status.clone())), successor.then(Default::default));
    }
}

#[tokio::test]
async fn a_primary_that_is_gone_before_its_release_counts_as_cleaned_up() {
    let rig = Rig::shared().await;
    let (mut puppet, _) = holding(&rig, Watch::new()).await;
    puppet.next("a").await.done();
    let slow = rig.proxy.delay_request(Match::patch(WIDGETS).times(1));
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    slow.wait_hits(1).await;
    rig.other_patches::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
    slow.lift();
    puppet.assert_rests(&rig).await;
    assert!(rig.stored::<Widget>("a").await.is_none());
    assert_eq!(metric(puppet.operator(), "controller_runtime_reconcile_errors_total"), 0.0);
}

#[tokio::test]
async fn a_pending_cleanup_is_woken_by_what_it_read_and_on_gone_follows() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let cleanup = async |_, cx: Context<Widget>| match cx.get::<ConfigMap>("d").await? {
        Some(_) => Ok(Cleanup::pending(Action::done())),
        None => Ok(Cleanup::finished()),
    };
    let (gone, mut went) = tokio::sync::mpsc::unbounded_channel();
    let declare =
        |it: Controller<_>| it.finalizer(FINALIZER, cleanup).on_gone(move |key, ()| drop(gone.send(key.clone())));
    let mut puppet = Puppet::start(&rig, &["a"], declare).await;
    puppet.next("a").await.done();
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    puppet.assert_rests(&rig).await;
    assert!(rig.stored::<Widget>("a").await.is_some() && went.is_empty());

    rig.other_deletes("d").await;
    until_finalizers(&rig, None).await;
    assert_eq!(eventually("on_gone", async || went.try_recv().ok()).await, rig.key("a"));
}

#[tokio::test]
async fn leaving_the_selector_is_not_deletion_and_the_kept_finalizer_is_reported() {
    let rig = Rig::shared().await;
    let (mut puppet, cleanups) = holding(&rig, Watch::new().labels("!hidden")).await;
    puppet.next("a").await.done();
    rig.other_patches::<Widget>("a", json!({"metadata": {"labels": {"hidden": "yes"}}})).await;
    assert!(rig.note("LeftSelector").await.contains(FINALIZER));
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    puppet.assert_rests(&rig).await;
    assert_eq!(cleanups.load(Relaxed), 0);

    rig.other_patches::<Widget>("a", json!({"metadata": {"labels": null}})).await;
    until_finalizers(&rig, None).await;
}
