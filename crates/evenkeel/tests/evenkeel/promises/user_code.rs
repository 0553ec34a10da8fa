//! User code that panics or is slow harms only its own call.

use super::*;
use evenkeel::{Index, Trigger, kube::core::ObjectMeta};
use futures_util::stream;
use std::fmt;
use tokio::sync::{RwLock, oneshot};

const POISON: &str = "poison";

/// A ConfigMap whose `Deserialize` panics on one value.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ConfigMap)]
struct Touchy {
    metadata: ObjectMeta,
    #[serde(rename = "data", deserialize_with = "touchy")]
    _data: (),
}

fn touchy<'de, D: serde::Deserializer<'de>>(data: D) -> Result<(), D::Error> {
    BTreeMap::<String, String>::deserialize(data).map(|data| assert_ne!(data["value"], POISON))
}

/// The outcome of a call, or `None` if it panicked.
async fn contained<T: Send + 'static>(
    call: impl IntoFuture<Output = Result<T, Error>, IntoFuture: Send> + Send + 'static,
) -> Option<Result<(), ErrorKind>> {
    tokio::spawn(async { outcome(call.await) }).await.ok()
}

const UNDECODABLE: Option<Result<(), ErrorKind>> = Some(Err(ErrorKind::Undecodable));

#[tokio::test]
async fn an_object_whose_decoding_panics_under_an_index_is_undecodable_until_it_is_mended() {
    static ALL: Index<Touchy> = Index::new("all", |_| vec!["all".into()]);
    let rig = Rig::shared().await;
    rig.other_fills(10).await;
    rig.other_puts("5", POISON).await;
    let client = rig.caching(rig.watch_of::<Touchy>().index(&ALL)).await;
    let lookup = || client.list::<Touchy>().index(&ALL, "all");
    let poisoned = contained(lookup()).await;
    rig.other_puts("5", "mended").await;
    rig.until_value(&client, "5", Some("mended")).await;
    assert_eq!((poisoned, lookup().await.unwrap().len()), (UNDECODABLE, 10));
}

#[tokio::test]
async fn an_object_whose_decoding_panics_is_undecodable_to_a_get_and_a_list() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    rig.other_puts("good", "1").await;
    rig.other_puts("bad", POISON).await;
    for (case, client) in [("cached", rig.caching_maps().await), ("uncached", rig.uncached().await)] {
        let list = || client.list::<Touchy>().namespace(&rig.namespace);
        cases.expect(format!("{case} get"), contained(client.get::<Touchy>(rig.key("bad"))).await, UNDECODABLE);
        cases.expect(format!("{case} list"), contained(list()).await, UNDECODABLE);
        let rest = tokio::spawn(list().skip_undecodable().into_future()).await.ok().map(names);
        cases.expect(format!("{case} list of the rest"), rest, Some(vec!["good".into()]));
    }
    cases.finish();
}

/// The controller reads the ConfigMap `d` if `reads`. A value that cannot be judged must wake it.
async fn is_woken_by_poison(reads: bool, declare: fn(Controller<Widget>) -> Controller<Widget>) {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::start(&rig, &["a"], declare).await;
    let run = puppet.next("a").await;
    if reads {
        run.value("d").await;
    }
    run.done();
    rig.other_puts("d", POISON).await;
    puppet.next("a").await.done();
    puppet.operator().stop().await.unwrap();
}

#[tokio::test]
async fn an_object_whose_decoding_panics_under_a_trigger_runs_every_primary() {
    is_woken_by_poison(false, |it| it.watches(Trigger::on(|_: &Touchy| None))).await;
}

#[tokio::test]
async fn an_object_whose_decoding_panics_passes_wake_when() {
    is_woken_by_poison(true, |it| it.wake_when(|_: &Touchy, _| false)).await;
}

#[tokio::test]
async fn the_operator_goes_on_after_a_trigger_stream_panics() {
    let (rig, (fuse, lit)) = (Rig::shared().await, oneshot::channel::<oneshot::Sender<()>>());
    let keys = stream::once(async {
        let _dropped_by_the_panic = lit.await;
        panic!("the stream broke")
    });
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.watches(Trigger::stream(keys))).await;
    puppet.next("a").await.done();
    let (witness, panicked) = oneshot::channel();
    fuse.send(witness).unwrap();
    panicked.await.unwrap_err();
    rig.other_touches("a").await;
    puppet.next("a").await.done();
    puppet.operator().stop().await.unwrap();
}

#[tokio::test]
async fn an_object_runs_again_after_an_error_whose_display_panics() {
    #[derive(Debug)]
    struct Unspeakable;
    impl fmt::Display for Unspeakable {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            panic!("it cannot be shown")
        }
    }
    impl std::error::Error for Unspeakable {}

    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    puppet.next("a").await.end(Err(Unspeakable.into()));
    puppet.next("a").await.done();
    puppet.assert_rests(&rig).await;
}

#[tokio::test]
async fn an_index_function_that_blocks_holds_up_no_watch() {
    static GATE: RwLock<()> = RwLock::const_new(());
    static BLOCKED: AtomicUsize = AtomicUsize::new(0);
    static SLOW: Index<ConfigMap> = Index::new("slow", |_| {
        BLOCKED.fetch_add(1, Relaxed);
        block_until(|| GATE.try_read().is_ok());
        vec!["all".into()]
    });
    let (rig, runtime, closed) = (Rig::shared().await, Elsewhere::with_threads(1), GATE.write().await);
    rig.other_puts("d", "1").await;
    let client = rig.builder().cache(rig.watch_of::<ConfigMap>().index(&SLOW)).cache(rig.watch_of::<Widget>());
    let client = client.connect().await.unwrap();
    let lookup = runtime.spawn(client.list::<ConfigMap>().index(&SLOW, "all").into_future());
    until("the index function to block", async || BLOCKED.load(Relaxed) > 0).await;

    let held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_puts("d", "2").await;
    held.wait_held(1).await;
    held.lift();
    rig.other_makes(&["a"]).await;
    rig.until_caught_up::<Widget>(&client, "a").await;
    rig.until_value(&client, "d", Some("2")).await;
    assert!(!lookup.is_finished());
    drop(closed);
    assert_eq!(names(lookup.await.unwrap()), ["d"]);
}

#[tokio::test]
async fn an_object_runs_again_after_an_error_whose_drop_panics() {
    #[derive(Debug)]
    struct Brittle;
    impl fmt::Display for Brittle {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("brittle")
        }
    }
    impl std::error::Error for Brittle {}
    impl Drop for Brittle {
        fn drop(&mut self) {
            panic!("it cannot be dropped")
        }
    }

    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    puppet.next("a").await.end(Err(Brittle.into()));
    puppet.next("a").await.done();
}

#[tokio::test]
async fn a_waiter_whose_test_panics_harms_no_other_waiter() {
    let rig = Rig::shared().await;
    let (client, calls) = (rig.caching_maps().await, Arc::new(AtomicUsize::new(0)));
    let count = calls.clone();
    let touchy = client.wait_for::<ConfigMap>(rig.key("d"), move |map| {
        count.fetch_add(1, Relaxed);
        assert!(map.is_none());
        false
    });
    let touchy = tokio::spawn(touchy.timeout(PATIENCE).into_future());
    until("the first test", async || calls.load(Relaxed) > 0).await;
    rig.other_puts("d", "1").await;
    assert!(!matches!(touchy.await, Ok(Ok(_))));
    rig.other_puts("d", "2").await;
    rig.until_value(&client, "d", Some("2")).await;
}
