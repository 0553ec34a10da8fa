//! Generated sequences of requests. `EVENKEEL_SEEDS` sets how many, and `EVENKEEL_SEED` picks one, or the first.

use std::ops::Range;
use std::panic::AssertUnwindSafe;

use evenkeel_test::Cluster;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};

use super::bodies::{self, Dice, Kind};
use super::request::{APPLY, Request};
use super::steps::{SELECTORS, Steps};
use super::twins::Twins;

pub const KINDS: [Kind; 7] =
    [Kind::ConfigMap, Kind::Secret, Kind::Lease, Kind::Pod, Kind::Deployment, Kind::Widget, Kind::Gadget];
const STEPS: usize = 30;
const AT_ONCE: usize = 4;
/// A long run reports after each batch, so that one that is stopped early still says what it covered.
const BATCH: usize = 250;
/// The seeds on which the servers once disagreed. A change to the generator makes them mean something else, so each
/// fault of the model has a script too.
const FINDS: [u64; 4] = [4779, 7369, 8441, 9924];

pub fn seeds(count: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = setting("EVENKEEL_SEED");
    let count = setting("EVENKEEL_SEEDS").unwrap_or(if first.is_some() { 1 } else { count });
    first.unwrap_or(0)..first.unwrap_or(0) + count
}

#[tokio::test]
async fn sequences_get_the_same_answers_and_events() {
    assert_agree(&Vec::from_iter(seeds(35))).await;
}

#[tokio::test]
async fn the_seeds_that_once_disagreed_agree() {
    assert_agree(&FINDS).await;
}

/// Runs every seed, whatever becomes of the others.
async fn assert_agree(seeds: &[u64]) {
    let cluster = Cluster::shared().await.unwrap();
    let definitions = [bodies::widgets(), bodies::gadgets()];
    for definition in &definitions {
        cluster.install_crd(serde_json::from_value(definition.clone()).unwrap()).await.unwrap();
    }
    let attempt = |seed| {
        AssertUnwindSafe(sequence(cluster, seed, &definitions)).catch_unwind().map(move |end| end.err().map(|_| seed))
    };
    let mut failures = Vec::new();
    for batch in seeds.chunks(BATCH) {
        let ends = stream::iter(batch.iter().copied()).map(attempt).buffer_unordered(AT_ONCE);
        let found: Vec<u64> = ends.filter_map(std::future::ready).collect().await;
        eprintln!("of the seeds {} to {}, these disagree: {found:?}", batch[0], batch[batch.len() - 1]);
        failures.extend(found);
    }
    assert!(failures.is_empty(), "repeat one of these with EVENKEEL_SEED: {failures:?}");
}

async fn sequence(cluster: &Cluster, seed: u64, definitions: &[Value]) {
    let kind = KINDS[(seed % KINDS.len() as u64) as usize];
    let mut twins = Twins::new(cluster, seed, format!("EVENKEEL_SEED={seed}")).await;
    definitions.iter().filter(|_| kind.is_custom()).for_each(|definition| twins.define(definition));
    let mut steps = Steps::new(Dice(fastrand::Rng::with_seed(seed)), kind, &twins.namespace);
    let collection = steps.collection();
    let selected = Request::get(&collection).with("labelSelector", steps.dice.pick(&SELECTORS[..4]));
    let mut watches = [twins.watch(Request::get(&collection)).await, twins.watch(selected.metadata_only("")).await];

    for _ in 0..STEPS {
        let request = steps.next();
        let (_, answer) = twins.send(request.clone()).await;
        if twins.is_spoilt {
            return Box::pin(sequence(cluster, seed, definitions)).await;
        }
        if kind.is_custom() && request.content_type == APPLY {
            await_watch_cache(&mut twins, &steps.collection(), &answer).await;
        }
        steps.learn(&request, &answer);
    }
    twins.expect(200, Request::get(&collection)).await;

    // One of these is the last event of each watch, so the real one can have none left over.
    for (name, labels) in [("y", json!({ "a": "x", "b": "x" })), ("z", json!({}))] {
        let mut last = steps.object(name);
        last["metadata"] = json!({ "name": name, "labels": labels });
        if kind.is_custom() {
            last["spec"] = json!({});
        }
        twins.expect(201, Request::post(steps.collection(), last)).await;
    }
    for watch in &mut watches {
        let events = twins.drain(watch).await;
        assert!(events.last().is_some_and(|event| event["object"]["metadata"]["name"].as_str() >= Some("y")));
    }
}

/// A repeat of an apply with empty metadata is a change to the real server only if its watch cache has the last one. The
/// model is of a cache that has caught up.
async fn await_watch_cache(twins: &mut Twins<'_>, collection: &str, written: &Value) {
    if let Some(version) = written["metadata"]["resourceVersion"].as_str() {
        let list =
            Request::get(collection).with("resourceVersion", version).with("fieldSelector", "metadata.name=none");
        twins.await_real(&list, |code, _| code == 200).await;
    }
}
