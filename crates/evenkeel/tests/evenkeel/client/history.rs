//! A server that forgets its history: compaction, a restart, a restore.

use super::helpers::*;

#[tokio::test]
async fn a_relist_after_a_gap_reports_deletions_and_re_creations_and_leaves_no_ghost() {
    let (rig, _turn) = Rig::compactable().await;
    for name in ["changed", "deleted", "reborn", "same"] {
        rig.other_puts(name, "1").await;
    }
    let client = rig.caching_maps().await;
    let gap = rig.proxy.cut(Match::watch(MAPS));
    client.create(rig.config_map("ours", "1")).await.unwrap();
    let mut changes = client.changes();
    let miss = async {
        for name in ["deleted", "reborn", "ours"] {
            rig.other_deletes(name).await;
        }
        for name in ["changed", "reborn", "new"] {
            rig.other_puts(name, "2").await;
        }
        rig.cluster.compact().await.unwrap();
        gap.lift();
    };
    tokio::join!(rig.until_value(&client, "deleted", None), miss);
    assert!(rig.proxy.expired() > 0);
    let mut seen = changes_so_far(&rig, &client, &mut changes).await;
    seen.sort_by_key(|change| change.split(':').next().map(String::from));
    let expected =
        ["changed: 1 -> 2", "deleted: 1 -> -", "new: - -> 2", "ours: 1 -> -", "reborn: 1 -> -", "reborn: - -> 2"];
    assert_eq!(seen, expected.map(|change| format!("{change} (relist)")));
}

#[tokio::test]
async fn a_list_whose_continue_token_expires_starts_again_and_keeps_nothing_of_the_first_try() {
    let (rig, _turn) = Rig::compactable().await;
    rig.other_fills(510).await;
    let second_pages = rig.proxy.delay_request(Match::list(MAPS).query_contains("continue="));
    let cached = async { rig.caching_maps().await.list::<ConfigMap>().await };
    let live = async { rig.uncached().await.list::<ConfigMap>().namespace(&rig.namespace).await };
    let expire = async {
        second_pages.wait_hits(2).await;
        rig.other_deletes("0").await;
        rig.cluster.compact().await.unwrap();
        second_pages.lift();
    };
    let (cached, live, ()) = tokio::join!(cached, live, expire);
    let (cached, live) = (names(cached), names(live));
    assert_eq!((rig.proxy.expired(), cached.len(), &*cached[0]), (2, 509, "1"));
    assert_eq!(cached, live);
}

#[tokio::test]
async fn a_cache_answers_while_the_server_is_down_and_a_wait_outlasts_its_restart() {
    let (rig, _turn) = Rig::restartable().await;
    rig.other_puts("a", "1").await;
    let direct = Client::builder("test").config(rig.cluster.config());
    let client = direct.cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    let wait = tokio::spawn(client.wait_for::<ConfigMap>(rig.key("a"), |map| map.is_none()).into_future());
    rig.cluster.stop_api_server().await.unwrap();
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("1"));
    // A client with no connection yet knows that its write never left.
    let fresh = Client::builder("test").config(rig.cluster.config()).request_timeout(SHORT_TIMEOUT);
    let unsent = fresh.connect().await.unwrap().patch::<ConfigMap>(rig.key("a"), set_value("2")).await;
    rig.cluster.start_api_server().await.unwrap();
    fails(unsent, ErrorKind::Unavailable, "cannot be reached");
    rig.other_deletes("a").await;
    assert_eq!(tokio::time::timeout(PATIENCE, wait).await.unwrap().unwrap().unwrap(), None);
    rig.pass_barrier(&client).await;
    assert!(client.caches()[0].error().is_none());
}

#[tokio::test]
async fn a_restore_is_followed_whether_a_reconnect_a_write_or_a_latest_get_reveals_it() {
    let (rig, _turn) = Rig::restartable().await;
    rig.other_puts("changed", "1").await;
    rig.other_puts("deleted", "1").await;
    let backup = rig.cluster.backup().await.unwrap();
    rig.other_puts("changed", "2").await;
    rig.other_deletes("deleted").await;
    // More versions than a restart gives out again.
    rig.other_fills(100).await;
    let direct = Client::builder("test").config(rig.cluster.config());
    let reconnecting = direct.cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    // The watches of these stay open and silent, as when etcd alone is restored.
    let connect = || rig.builder().request_timeout(10 * PATIENCE).cache(rig.watch_of::<ConfigMap>()).connect();
    let (writing, creating, getting, missing) = tokio::try_join!(connect(), connect(), connect(), connect()).unwrap();
    rig.proxy.mute(Match::watch(MAPS)).lift();
    writing.create(rig.config_map("ours", "1")).await.unwrap();

    rig.cluster.restore(&backup).await.unwrap();
    rig.until_value(&reconnecting, "changed", Some("1")).await;
    assert_eq!(names(reconnecting.list::<ConfigMap>().await), ["changed", "deleted"]);

    let latest = |client: &Client, name| client.get::<ConfigMap>(rig.key(name)).freshness(Freshness::Latest);
    assert_eq!(value(&latest(&getting, "changed").await.unwrap().unwrap()), "1");
    assert_eq!(latest(&missing, "0").await.unwrap(), None);
    assert_eq!(rig.value_in(&writing, "changed").await.as_deref(), Some("2"));
    writing.patch::<ConfigMap>(rig.key("changed"), set_value("3")).await.unwrap();
    assert_eq!(rig.value_in(&writing, "changed").await.as_deref(), Some("3"));
    creating.create(rig.config_map("new", "1")).await.unwrap();
    assert_eq!(rig.value_in(&creating, "new").await.as_deref(), Some("1"));
    for client in [&reconnecting, &writing, &creating, &getting, &missing] {
        rig.pass_barrier(client).await;
        assert_eq!(names(client.list::<ConfigMap>().await), ["changed", "deleted", "new"]);
        assert_eq!(rig.value_in(client, "changed").await.as_deref(), Some("3"));
    }
}

#[tokio::test]
async fn an_object_that_this_client_deleted_is_shown_again_once_a_restore_has_brought_it_back() {
    let (rig, _turn) = Rig::restartable().await;
    rig.other_puts("a", "1").await;
    let connect = || rig.builder().request_timeout(10 * PATIENCE).cache(rig.watch_of::<ConfigMap>()).connect();
    let (relisting, getting) = tokio::try_join!(connect(), connect()).unwrap();
    // So that the restarted server cannot resume a watch.
    rig.cluster.namespace("later").await.unwrap();
    let backup = rig.cluster.backup().await.unwrap();
    // No watch tells of a deletion, and no version gives the restore away.
    rig.proxy.mute(Match::watch(MAPS)).lift();
    for client in [&getting, &relisting] {
        let gap = std::ptr::eq(client, &relisting).then(|| rig.proxy.cut(Match::watch(MAPS)));
        client.delete::<ConfigMap>(rig.key("a")).await.unwrap();
        assert_eq!(rig.value_in(client, "a").await, None);
        rig.cluster.restore(&backup).await.unwrap();
        if gap.is_none() {
            assert!(client.get::<ConfigMap>(rig.key("a")).freshness(Freshness::Latest).await.unwrap().is_some());
        }
        drop(gap);
        rig.until_value(client, "a", Some("1")).await;
    }
}
