//! Faults on watches.

use evenkeel_test::{Cluster, Match, Proxy, Reply, eventually};
use futures_util::FutureExt;

use crate::support::{JSON, PROTOBUF, Rig, Watch, Wire, on_both};

on_both!(
    overlapping_holds_keep_the_order_of_a_new_watch,
    a_cut_breaks_open_watches_and_refuses_new_ones,
    a_muted_watch_stays_dead_after_the_lift,
    watches_can_be_ended_cleanly
);

fn watches() -> Match {
    Match::watch("configmaps")
}

async fn assert_silent(rig: &Rig<'_>, watch: &mut Watch) {
    rig.settle().await;
    assert!(watch.read().now_or_never().is_none(), "the watch gave data, or ended");
}

#[tokio::test]
async fn a_hold_releases_and_discards_whole_events_in_both_encodings() {
    for accept in [JSON, PROTOBUF] {
        let rig = Rig::new().await;
        let mut watch = rig.watch(accept).await;
        let hold = rig.proxy.hold(watches());
        for name in ["item-a", "item-b", "item-c"] {
            rig.create(name).await;
        }
        hold.wait_held(3).await;
        assert_silent(&rig, &mut watch).await;

        hold.release(1);
        assert_eq!(hold.held(), 2);
        assert_eq!(watch.until("item-a").await, ["item-a"]);
        hold.discard();
        assert_eq!(hold.held(), 0);

        hold.release(1);
        rig.create("item-d").await;
        rig.create("item-e").await;
        assert_eq!(watch.until("item-d").await, ["item-a", "item-d"]);
        hold.wait_held(1).await;
        hold.lift();
        rig.create("item-f").await;
        assert_eq!(watch.until("item-f").await, ["item-a", "item-d", "item-e", "item-f"]);
    }
}

async fn overlapping_holds_keep_the_order_of_a_new_watch(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let (first, second) = (rig.proxy.hold(Match::any()), rig.proxy.hold(watches()));
    let mut watch = rig.watch(JSON).await;
    rig.create("item-a").await;
    first.wait_held(1).await;
    first.lift();
    rig.create("item-b").await;
    second.wait_held(2).await;
    assert_silent(&rig, &mut watch).await;
    drop(second);
    assert_eq!(watch.until("item-b").await, ["item-a", "item-b"]);
}

async fn a_cut_breaks_open_watches_and_refuses_new_ones(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let mut watch = rig.watch(JSON).await;
    assert_eq!(rig.proxy.open(watches()), 1);
    let cut = rig.proxy.cut(watches());
    assert_eq!(rig.proxy.open(watches()), 0);
    assert!(watch.end().await.is_err());
    assert!(rig.proxied.get(&format!("{}?watch=1", rig.maps)).await.is_err());
    assert_eq!(rig.proxied.status(&rig.maps).await, 200);
    assert_eq!(cut.hits(), 2);

    cut.lift();
    rig.create("item-a").await;
    rig.watch(JSON).await.until("item-a").await;
}

async fn a_muted_watch_stays_dead_after_the_lift(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let mut dead = rig.watch(JSON).await;
    rig.proxy.mute(watches()).lift();
    rig.proxy.end_watches(watches());
    let mut alive = rig.watch(JSON).await;
    rig.create("item-a").await;
    alive.until("item-a").await;
    assert_silent(&rig, &mut dead).await;
    assert_eq!(rig.proxy.open(watches()), 2);

    drop(dead);
    eventually("the hang-up to show", async || (rig.proxy.open(watches()) == 1).then_some(())).await;
}

async fn watches_can_be_ended_cleanly(cluster: &Cluster) {
    let rig = Rig::on(cluster).await;
    let mut watch = rig.watch(JSON).await;
    let hold = rig.proxy.hold(watches());
    rig.create("item-a").await;
    hold.wait_held(1).await;
    rig.proxy.end_watches(watches());
    watch.end().await.unwrap();
    assert_eq!((watch.received.len(), hold.held()), (0, 0));
}

/// A proxy before a server that answers every request with `body`.
async fn before_a_server_that_sends(content_type: &str, body: &[u8]) -> (Proxy, impl Sized + use<>) {
    let nowhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", nowhere.local_addr().unwrap());
    let mut config = kube::Config::new(url.parse().unwrap());
    config.root_cert = Some(Vec::new());
    let server = Proxy::start(config).await.unwrap();
    let reply = server.respond(Match::any(), Reply::status(200).header("Content-Type", content_type).body(body));
    (Proxy::start(server.config()).await.unwrap(), (server, reply, nowhere))
}

#[tokio::test]
async fn bookmarks_keep_their_place_and_do_not_count() {
    let body = b"{\"type\":\"BOOKMARK\"}\n{\"type\":\"ADDED\",\"name\":\"item-a\"}\n{\"type\":\"ADDED\"}\n";
    let (proxy, _server) = before_a_server_that_sends(JSON, body).await;
    let hold = proxy.hold(watches());
    let mut watch = Wire::new(proxy.config()).watch("/api/v1/configmaps", "0", JSON).await;
    hold.wait_held(2).await;
    hold.release(1);
    assert_eq!(hold.held(), 1);
    watch.until("item-a").await;
    hold.lift();
    watch.end().await.unwrap();
    assert_eq!(watch.received, body);
}

#[tokio::test]
async fn malformed_streams_pass_unchanged() {
    let streams: [(&str, &[u8]); 4] = [
        (JSON, b"\n\xff{\n{\"type\":\"ERROR\",\"object\":[]}\n{\"type\":\"ERROR\",\"object\":{\"code\":500}}\n{\"cut"),
        (PROTOBUF, b"\0\0\0\0\0\0\0\x09\x0a\x05ERROR\x12\x7f\xff\xff\xff\xffshort"),
        (PROTOBUF, b"\0\0\0\x0c\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"),
        ("text/html", b"<p>"),
    ];
    for (content_type, body) in streams {
        let (proxy, _server) = before_a_server_that_sends(content_type, body).await;
        let mut watch = Wire::new(proxy.config()).watch("/api/v1/configmaps", "0", content_type).await;
        watch.end().await.unwrap();
        assert_eq!((&watch.received[..], proxy.expired()), (body, 0));
    }
}
