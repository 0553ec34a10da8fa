//! Caches that keep metadata alone, and fetch a body when it is read.

use super::helpers::*;
use base64::Engine;
use evenkeel::Index;
use futures_util::{StreamExt, future::join_all, stream};

type Meta = PartialObjectMeta<ConfigMap>;

async fn metadata_cache(rig: &Rig) -> Client {
    rig.caching(rig.watch_of::<ConfigMap>().metadata_only()).await
}

async fn until_metadata(client: &Client, map: &ConfigMap) {
    let version = map.resource_version();
    let arrived = move |meta: Option<&Meta>| meta.is_some_and(|meta| meta.resource_version() == version);
    client.wait_for(Key::of(map), arrived).timeout(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn readers_who_ask_together_share_one_fetch_even_if_the_first_gives_up() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = metadata_cache(&rig).await;
    let slow = rig.proxy.delay_response(Match::get(MAPS));
    let first = tokio::spawn(client.get::<ConfigMap>(rig.key("a")).into_future());
    slow.wait_hits(1).await;
    let give_up = async {
        first.abort();
        slow.wait_hits(2).await;
        slow.lift();
    };
    let (values, ()) = tokio::join!(join_all((0..50).map(|_| rig.value_in(&client, "a"))), give_up);
    assert_eq!(values, vec![Some("1".to_owned()); 50]);
    assert_eq!(rig.proxy.count(Match::get(MAPS)), 2);
}

#[tokio::test]
async fn a_body_is_remembered_until_its_version_changes_and_metadata_or_an_absence_needs_none() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = metadata_cache(&rig).await;
    assert_eq!(names(client.list::<Meta>().await), ["a"]);
    assert!(client.get::<Meta>(rig.key("a")).await.unwrap().is_some());
    assert_eq!(rig.value_in(&client, "missing").await, None);
    assert_eq!(rig.proxy.count(Match::any().metadata_only(false)), 0);
    for (value, fetches) in [("1", 1), ("1", 1), ("2", 2), ("2", 2)] {
        until_metadata(&client, &*rig.other_puts("a", value).await).await;
        assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some(value));
        assert_eq!(rig.proxy.count(Match::get(MAPS)), fetches);
    }
}

#[tokio::test]
async fn the_body_of_our_own_write_is_remembered_before_and_after_its_event() {
    let rig = Rig::shared().await;
    let client = metadata_cache(&rig).await;
    let held = rig.proxy.hold(Match::watch(MAPS));
    client.create(rig.config_map("a", "1")).await.unwrap();
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("1"));
    held.lift();
    until_metadata(&client, &*rig.other_puts("mark", "1").await).await;
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("1"));
    assert_eq!(rig.proxy.count(Match::get(MAPS)), 0);
}

#[tokio::test]
async fn what_a_fetch_learns_ahead_of_the_watch_is_what_the_metadata_then_shows() {
    let rig = Rig::shared().await;
    for name in ["changed", "deleted", "moved"] {
        rig.other.create(rig.labelled_map(name, ("app", "web"))).await.unwrap();
    }
    let client = rig.caching(rig.watch_of::<Meta>().labels("app=web")).await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let changed = rig.other_puts("changed", "2").await;
    rig.other_deletes("deleted").await;
    rig.other.patch::<Meta>(rig.key("moved"), set_label("app", "db")).await.unwrap();
    assert_eq!(
        client.list::<ConfigMap>().await.unwrap().into_iter().collect::<Vec<_>>(),
        std::slice::from_ref(&changed)
    );
    let listed = client.list::<Meta>().await.unwrap();
    assert_eq!(listed.iter().map(|meta| &meta.metadata).collect::<Vec<_>>(), [&changed.metadata]);
}

#[tokio::test]
async fn a_list_fetches_only_the_bodies_that_match_and_an_index_may_not_need_any() {
    static BY_APP: Index<Meta> = Index::new("app", |meta| meta.labels().get("app").into_iter().cloned().collect());
    static BY_VALUE: Index<ConfigMap> = Index::new("value", |map| vec![value(map).into()]);
    let rig = Rig::shared().await;
    for (name, app) in [("a", "web"), ("b", "db"), ("c", "cache")] {
        rig.other.create(rig.labelled_map(name, ("app", app))).await.unwrap();
    }
    let client = rig.caching(rig.watch_of::<Meta>().index(&BY_APP)).await;
    assert_eq!(names(client.list::<ConfigMap>().labels("app=web").await), ["a"]);
    assert_eq!(names(client.list::<ConfigMap>().index(&BY_APP, "db").await), ["b"]);
    assert_eq!(rig.proxy.count(Match::get(MAPS)), 2);
    let needs_bodies = rig.builder().cache(rig.watch_of::<Meta>().index(&BY_VALUE)).connect().await;
    fails(needs_bodies, ErrorKind::Misuse, "Index<PartialObjectMeta<ConfigMap>>");
}

#[tokio::test]
async fn the_last_applied_copy_is_dropped_from_metadata_however_it_arrives_and_stays_in_the_body() {
    const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let rig = Rig::shared().await;
    let annotated = |name| {
        let mut map = rig.config_map(name, "1");
        map.annotations_mut().extend([(LAST_APPLIED.into(), "{}".into()), ("kept".into(), "1".into())]);
        map
    };
    rig.other.create(annotated("listed")).await.unwrap();
    let client = metadata_cache(&rig).await;
    until_metadata(&client, &rig.other.create(annotated("watched")).await.unwrap()).await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    client.create(annotated("written")).await.unwrap();
    rig.other.create(annotated("fetched")).await.unwrap();
    client.get::<Meta>(rig.key("fetched")).freshness(Freshness::Latest).await.unwrap();
    for name in ["listed", "watched", "written", "fetched"] {
        let meta = client.get::<Meta>(rig.key(name)).await.unwrap().unwrap();
        assert_eq!(json!(meta.annotations()), json!({"kept": "1"}), "{name}");
        let whole = client.get::<ConfigMap>(rig.key(name)).await.unwrap().unwrap();
        assert!(whole.annotations().contains_key(LAST_APPLIED), "{name}");
    }
}

#[tokio::test]
async fn two_thousand_secrets_of_100_kb_take_under_3_mb_and_the_bodies_that_are_read_stay_within_a_bound() {
    // Without a watch cache the server does not hold them all in memory.
    let (rig, _turn) = Rig::compactable().await;
    let content: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(100_000).collect();
    let (kind, encoded) = (Kind::of::<Secret>(), base64::engine::general_purpose::STANDARD.encode(&content));
    let data = field(2, [field(1, "key"), field(2, &content)].concat());
    let create = async |n: usize| {
        let secret = [&field(1, field(1, n.to_string()))[..], &data].concat();
        rig.post_raw(&kind, PROTOBUF, envelope("Secret", &secret)).await.unwrap();
    };
    stream::iter(0..2000).for_each_concurrent(4, create).await;

    let client = rig.caching(rig.watch_of::<Secret>().metadata_only()).await;
    let status = client.caches().remove(0);
    assert!(status.objects() == 2000 && status.bytes() < 3_000_000, "{status:?}");
    for n in 0..100 {
        let secret = client.get::<DynamicObject>(rig.key(&n.to_string())).kind(&kind).await.unwrap().unwrap();
        assert!(secret.data["data"]["key"] == *encoded);
    }
    let remembered = client.caches()[0].bytes() - status.bytes();
    assert!((1 << 20..=8 << 20).contains(&remembered), "{remembered}");
}
