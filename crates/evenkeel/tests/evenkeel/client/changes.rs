//! `changes`. What a relist reports is in `history`.

use super::helpers::*;
use futures_util::StreamExt;

#[tokio::test]
async fn each_change_comes_once_whether_it_is_ours_or_not() {
    let rig = Rig::shared().await;
    rig.other_puts("earlier", "1").await;
    let client = rig.caching_maps().await;
    let mut changes = client.changes();
    rig.other_puts("a", "1").await;
    assert_eq!(next_change(&mut changes).await, "a: - -> 1");
    let held = rig.proxy.hold(Match::watch(MAPS));
    client.patch::<ConfigMap>(rig.key("a"), set_value("2")).await.unwrap();
    assert_eq!(next_change(&mut changes).await, "a: 1 -> 2");
    client.delete::<ConfigMap>(rig.key("a")).await.unwrap();
    assert_eq!(next_change(&mut changes).await, "a: 2 -> -");
    held.lift();
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, [""; 0]);
}

#[tokio::test]
async fn a_reader_that_does_not_read_holds_nothing_up_and_later_gets_the_changes_merged() {
    let rig = Rig::shared().await;
    rig.other_puts("busy", "0").await;
    rig.other_puts("reborn", "0").await;
    let client = rig.caching_maps().await;
    let mut idle = client.changes();
    for n in 1..=40 {
        rig.other_puts("busy", &n.to_string()).await;
    }
    rig.other_puts("brief", "1").await;
    rig.other_deletes("brief").await;
    rig.other_deletes("reborn").await;
    rig.other_puts("reborn", "1").await;
    assert_eq!(changes_so_far(&rig, &client, &mut idle).await, ["busy: 0 -> 40", "reborn: 0 -> -", "reborn: - -> 1"]);
}

#[tokio::test]
async fn a_stream_keeps_its_watch_running_and_can_be_dynamic() {
    let rig = Rig::shared().await;
    let mut changes = rig.caching_maps().await.changes::<DynamicObject>().kind(&Kind::of::<ConfigMap>());
    rig.other_puts("a", "1").await;
    let change = tokio::time::timeout(PATIENCE, changes.next()).await.unwrap().unwrap().unwrap();
    assert_eq!(change.after().unwrap().unwrap().data["data"]["value"], "1");
}

#[tokio::test]
async fn a_stream_that_cannot_start_gives_one_error_and_ends() {
    let rig = Rig::shared().await;
    let client = rig.caching(rig.watch_of::<ConfigMap>().metadata_only()).await;
    let mut uncached = client.changes::<Secret>();
    fails(uncached.next().await.unwrap(), ErrorKind::Undeclared, "Watch::<Secret>");
    assert!(uncached.next().await.is_none());
    fails(client.changes::<ConfigMap>().next().await.unwrap(), ErrorKind::Misuse, "PartialObjectMeta<ConfigMap>");
}
