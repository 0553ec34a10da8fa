//! A list of many pages comes from the server's cache in one piece, where that is safe.

use super::helpers::*;
use evenkeel::kube;
use evenkeel_test::{Cluster, Fault};

/// A first page, and more than another.
const COUNT: usize = 1001;
const FIRST: &str = "limit=500";
const CACHED_VERSION: &str = "resourceVersion=1&resourceVersionMatch=NotOlderThan&limit=1";
const WHOLE: &str = "resourceVersion=0&limit=500";

/// Syncs a new cache, and gives the queries of its lists. A later page is `next`.
async fn sync(rig: &Rig, count: usize) -> Vec<String> {
    let before = rig.proxy.count(Match::list(MAPS));
    assert_eq!(rig.caching_maps().await.list::<ConfigMap>().await.unwrap().len(), count);
    let lists = rig.proxy.requests(Match::list(MAPS));
    lists[before..]
        .iter()
        .map(|list| if list.query().contains("continue=") { "next" } else { list.query() }.into())
        .collect()
}

/// Answers the one request that is not about the kind.
fn pose_as(rig: &Rig, minor: &str) -> Fault {
    let release = Reply::status(200).body(json!({"major": "1", "minor": minor}).to_string());
    rig.proxy.respond(Match::any().after(1).times(1), release)
}

/// How many ConfigMaps the server has read from etcd for lists.
async fn read_from_etcd(server: &kube::Client) -> f64 {
    let metrics = server.request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
    let lines =
        metrics.lines().filter(|line| line.contains(r#"resource="configmaps""#) && !line.contains("watchcache"));
    evenkeel_test::scrape::sum(lines, "apiserver_storage_list_fetched_objects_total").unwrap_or(0.0)
}

#[tokio::test]
async fn a_quiet_kind_is_not_read_from_etcd_after_a_compaction() {
    let rig = Rig::private(Cluster::builder()).await;
    let server = rig.cluster.client().unwrap();
    rig.other_fills(COUNT).await;
    rig.cluster.namespace("later").await.unwrap();
    rig.cluster.compact().await.unwrap();
    // The server takes up to 15 s to drop its snapshots.
    let cost_of_pages = eventually("pages to come from etcd", async || {
        let before = read_from_etcd(&server).await;
        rig.other.list::<PartialObjectMeta<ConfigMap>>().namespace(&rig.namespace).await.unwrap();
        Some(read_from_etcd(&server).await - before).filter(|cost| *cost > 0.0)
    })
    .await;

    let before = read_from_etcd(&server).await;
    let queries = sync(&rig, COUNT).await;
    if server.apiserver_version().await.unwrap().minor.parse::<u32>().unwrap() < 33 {
        assert_eq!(queries, [FIRST, "next"]);
    } else if cost_of_pages >= COUNT as f64 {
        // Even a first page comes from etcd 3.4, since the server's cache cannot learn that it is up to date.
        assert_eq!(queries, [FIRST, CACHED_VERSION, "next"]);
    } else {
        assert_eq!(read_from_etcd(&server).await, before);
        assert_eq!(queries, [FIRST, CACHED_VERSION, WHOLE]);
    }
}

#[tokio::test]
async fn a_list_keeps_to_pages_if_the_server_is_old_or_lags_or_the_whole_is_cut_off() {
    let rig = Rig::shared().await;
    rig.other_fills(COUNT).await;
    let asking = |query| Match::list(MAPS).query_contains(query);
    let list_at = |version: &str| {
        let items = [json!({"metadata": {"namespace": rig.namespace, "name": "ghost", "resourceVersion": "2"}})];
        Reply::status(200).body(json!({"metadata": {"resourceVersion": version}, "items": items}).to_string())
    };

    let _old = pose_as(&rig, "32");
    assert_eq!(sync(&rig, COUNT).await, [FIRST, "next"]);

    let (_new, lagging) = (pose_as(&rig, "33"), rig.proxy.respond(asking(CACHED_VERSION), list_at("2")));
    assert_eq!(sync(&rig, COUNT).await, [FIRST, CACHED_VERSION, "next"]);
    lagging.lift();

    let _up_to_date = rig.proxy.respond(asking(CACHED_VERSION), list_at(&u64::MAX.to_string()));
    let (_new, lagging) = (pose_as(&rig, "33"), rig.proxy.respond(asking(WHOLE), list_at("2")));
    assert_eq!(sync(&rig, COUNT).await, [FIRST, CACHED_VERSION, WHOLE, FIRST, "next"]);
    lagging.lift();

    let cut_off = Reply::status(200).body(r#"{"metadata":{"resourceVersion":"99999999"},"items":["#);
    let (_new, _cut_off) = (pose_as(&rig, "33"), rig.proxy.respond(asking(WHOLE), cut_off));
    assert_eq!(sync(&rig, COUNT).await, [FIRST, CACHED_VERSION, WHOLE, FIRST, "next"]);
}

#[tokio::test]
async fn a_kind_that_the_server_does_not_cache_still_comes_in_pages() {
    let (rig, _turn) = Rig::compactable().await;
    rig.other_fills(COUNT).await;
    let _new = pose_as(&rig, "33");
    assert_eq!(sync(&rig, COUNT).await, [FIRST, CACHED_VERSION, WHOLE, "next"]);
}
