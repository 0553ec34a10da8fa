//! A paused primary is left alone.

use super::*;
use evenkeel::generation_changed;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

async fn pause(rig: &Rig, is_paused: bool) {
    rig.other_patches::<Widget>("a", json!({"metadata": {"annotations": {"paused": is_paused.then_some("")}}})).await;
}

#[tokio::test]
async fn neither_the_reconciler_nor_the_cleanup_nor_the_finalizer_acts_until_it_is_resumed_whatever_the_filter() {
    let (rig, cleanups) = (Rig::shared().await, Arc::new(AtomicUsize::new(0)));
    rig.other_makes(&["a"]).await;
    pause(&rig, true).await;
    let count = cleanups.clone();
    let cleanup = move |_, _| {
        count.fetch_add(1, Relaxed);
        async { Ok(Cleanup::finished()) }
    };
    let declare = |it: Controller<Widget>| {
        it.finalizer(FINALIZER, cleanup)
            .wake_when(generation_changed::<Widget>)
            .paused_when(|widget| widget.annotations().contains_key("paused"))
    };
    let mut puppet = Puppet::start(&rig, &[], declare).await;
    rig.other_touches("a").await;
    puppet.assert_rests(&rig).await;
    assert_eq!(rig.proxy.count(Match::writes().name("a")), 0);

    pause(&rig, false).await;
    puppet.next("a").await.done();
    puppet.assert_rests(&rig).await;
    pause(&rig, true).await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    assert!(rig.note("Paused").await.contains("resume it"));
    puppet.assert_rests(&rig).await;
    assert_eq!(rig.stored::<Widget>("a").await.unwrap().finalizers(), [FINALIZER]);
    assert_eq!(cleanups.load(Relaxed), 0);

    pause(&rig, false).await;
    rig.until_gone::<Widget>(rig.key("a")).await;
    assert_eq!(cleanups.load(Relaxed), 1);
}
