//! Faults on single requests.

use evenkeel_test::{Cluster, Match, Reply, eventually};
use futures_util::FutureExt;
use serde_json::Value;

use crate::support::{JSON, Rig, Watch, on_both};

on_both!(
    a_muted_request_never_reaches_the_server,
    a_list_can_fall_silent_in_the_middle,
    a_delayed_request_is_sent_even_after_its_client_has_gone,
    a_delayed_response_comes_after_the_effect,
    a_dropped_response_leaves_the_effect,
    replies_take_the_servers_place_in_sequence
);

fn creates() -> Match {
    Match::create("configmaps")
}

async fn a_muted_request_never_reaches_the_server(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let mute = rig.proxy.mute(creates());
    let muted = rig.spawn_create("muted");
    mute.wait_hits(1).await;
    mute.lift();
    assert_eq!(rig.spawn_create("later").await.unwrap().unwrap().0, 201);
    rig.settle().await;
    assert!(!rig.exists("muted").await && !muted.is_finished());
    assert_eq!(rig.proxy.open(creates()), 1);
}

async fn a_list_can_fall_silent_in_the_middle(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    rig.create("large").await;
    let mute = rig.proxy.mute_after(Match::list("configmaps"), 10_000);
    let response = rig.proxied.send("GET", &rig.maps, JSON, Value::Null).await.unwrap();
    let mut list = Watch { body: response.into_body(), received: Vec::new() };
    while list.received.len() < 10_000 {
        assert!(list.read().await.unwrap());
    }
    assert_eq!((list.received.len(), mute.hits()), (10_000, 1));
    mute.lift();
    rig.settle().await;
    assert!(list.read().now_or_never().is_none());
}

async fn a_delayed_request_is_sent_even_after_its_client_has_gone(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let delay = rig.proxy.delay_request(creates());
    let client = rig.spawn_create("late");
    delay.wait_hits(1).await;
    client.abort();
    eventually("the hang-up to show", async || (rig.proxy.open(creates()) == 0).then_some(())).await;
    rig.settle().await;
    assert!(!rig.exists("late").await);
    delay.lift();
    eventually("the create to land", async || rig.exists("late").await.then_some(())).await;
}

async fn a_delayed_response_comes_after_the_effect(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let delay = rig.proxy.delay_response(creates());
    let client = rig.spawn_create("early");
    delay.wait_hits(1).await;
    assert!(rig.exists("early").await);
    rig.settle().await;
    assert!(!client.is_finished());
    delay.lift();
    let (status, object) = client.await.unwrap().unwrap();
    assert_eq!((status, object["metadata"]["name"].as_str()), (201, Some("early")));
}

async fn a_dropped_response_leaves_the_effect(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let dropped = rig.proxy.drop_response(creates().times(1));
    assert!(rig.spawn_create("once").await.unwrap().is_err());
    assert_eq!(rig.spawn_create("once").await.unwrap().unwrap().0, 409);
    assert_eq!(dropped.hits(), 1);
    let statuses: Vec<_> = rig.proxy.requests(creates()).iter().map(|request| request.status()).collect();
    assert_eq!(statuses, [Some(201), Some(409)]);
}

async fn replies_take_the_servers_place_in_sequence(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let gone = Reply::status(410).header("Content-Type", "text/plain").header("Retry-After", "1").body(b"\xffno");
    let _first = rig.proxy.respond(creates().times(1), Reply::status(429));
    let _second = rig.proxy.respond(creates().after(1).times(1), gone);

    let (status, body) = rig.spawn_create("a").await.unwrap().unwrap();
    assert_eq!((status, body["reason"].as_str(), body["code"].as_u64()), (429, Some("TooManyRequests"), Some(429)));
    assert_eq!(rig.spawn_create("a").await.unwrap().unwrap().0, 201);
    let (head, body) = rig.proxied.send("POST", &rig.maps, JSON, Value::Null).await.unwrap().into_parts();
    assert_eq!(head.status, 410);
    assert_eq!([&head.headers["content-type"], &head.headers["retry-after"]], ["text/plain", "1"]);
    assert_eq!(body.collect_bytes().await.unwrap(), b"\xffno"[..]);
    assert_eq!(rig.spawn_create("b").await.unwrap().unwrap().0, 201);
    assert_eq!(rig.proxy.expired(), 0);
}

#[tokio::test]
#[should_panic(expected = "in vain for 1 hits: there are 0 for cut")]
async fn a_wait_for_hits_gives_up_and_says_on_what() {
    let rig = Rig::new().await;
    tokio::time::pause();
    rig.proxy.cut(creates()).wait_hits(1).await;
}
