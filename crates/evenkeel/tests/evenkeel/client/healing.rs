//! Watches that heal from faults of the connection, of the server's answers, and of permissions.

use super::helpers::*;
use evenkeel::k8s_openapi::api::rbac::v1::PolicyRule;
use evenkeel_test::Proxy;
use futures_util::StreamExt;

fn may(verbs: &[&str]) -> [PolicyRule; 1] {
    [serde_json::from_value(json!({"apiGroups": [""], "resources": [MAPS], "verbs": verbs})).unwrap()]
}

async fn until_failing(client: &Client) -> Error {
    eventually("the cache to report a fault", async || client.caches()[0].error().cloned()).await
}

#[tokio::test]
async fn a_410_as_a_status_or_inside_the_stream_causes_one_relist_and_no_error() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    for (lists, expired) in [(2, Reply::status(410)), (3, error_event(410))] {
        rig.pass_barrier(&client).await;
        answer_next_watch(&rig, expired).await;
        rig.pass_barrier(&client).await;
        assert_eq!(rig.proxy.count(full_lists()), lists);
        assert!(client.caches()[0].error().is_none());
    }
}

#[tokio::test]
async fn a_broken_watch_is_reported_and_resumed_without_a_relist_or_a_replay() {
    let rig = Rig::shared().await;
    rig.other_puts("old", "1").await;
    let client = rig.caching_maps().await;
    let mut changes = client.changes();
    let cut = rig.proxy.cut(Match::watch(MAPS));
    rig.other_puts("missed", "1").await;
    assert_eq!(until_failing(&client).await.kind(), ErrorKind::Unavailable);
    assert_eq!(rig.value_in(&client, "old").await.as_deref(), Some("1"));
    cut.lift();
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, ["missed: - -> 1"]);
    assert_eq!(rig.proxy.count(full_lists()), 1);
    assert!(client.caches()[0].error().is_none());
}

#[tokio::test]
async fn a_quiet_kind_stays_healthy_through_a_routine_timeout_and_is_not_listed_again() {
    let rig = Rig::shared().await;
    let builder = rig.builder().request_timeout(Duration::from_secs(10));
    let client = builder.cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    eventually("the second watch", async || {
        assert!(client.caches()[0].error().is_none(), "{:?}", client.caches());
        (rig.proxy.count(Match::watch(MAPS)) >= 2).then_some(())
    })
    .await;
    assert_eq!(rig.proxy.count(Match::list(MAPS)), 1);
    assert_eq!(rig.proxy.count(Match::watch(MAPS).query_contains("allowWatchBookmarks=true").times(2)), 2);
}

#[tokio::test]
async fn a_429_on_a_list_or_a_watch_is_retried_no_sooner_than_it_asks() {
    let rig = Rig::shared().await;
    let body = serde_json::to_string_pretty(&json!({"kind": "Status", "code": 429, "message": "slow down"})).unwrap();
    let throttled = Reply::status(429).header("Retry-After", "2").body(body);
    let selectors = [Match::list(MAPS), Match::watch("secrets")];
    let _faults = selectors.clone().map(|selector| rig.proxy.respond(selector.times(1), throttled.clone()));
    let builder = rig.builder().cache(rig.watch_of::<ConfigMap>()).cache(rig.watch_of::<Secret>());
    rig.pass_barrier(&builder.connect().await.unwrap()).await;
    for selector in selectors {
        let requests = rig.proxy.requests(selector);
        assert!(requests[1].arrived() - requests[0].arrived() >= Duration::from_secs(2), "{requests:?}");
    }
}

#[tokio::test]
async fn a_cache_that_cannot_sync_ends_the_connect_with_the_servers_words() {
    let rig = Rig::shared().await;
    let connect = || rig.builder().cache(rig.watch_of::<ConfigMap>()).cache_sync_timeout(SHORT_TIMEOUT).connect();
    let body = serde_json::to_string_pretty(&json!({"kind": "Status", "message": "the webhook is down"})).unwrap();
    let _throttled = rig.proxy.respond(Match::list(MAPS), Reply::status(429).header("Retry-After", "30").body(body));
    fails(connect().await, ErrorKind::NotSynced, "the webhook is down");
}

#[tokio::test]
async fn a_watch_that_opens_only_to_fail_is_reported() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let failing = rig.proxy.respond(Match::watch(MAPS), error_event(500));
    rig.proxy.end_watches(Match::watch(MAPS));
    failing.wait_hits(2).await;
    assert_eq!(until_failing(&client).await.code(), Some(500));
    failing.lift();
    rig.pass_barrier(&client).await;
    assert!(client.caches()[0].error().is_none());
}

#[tokio::test]
async fn a_silent_watch_is_reported_and_replaced() {
    let rig = Rig::shared().await;
    let builder = rig.builder().request_timeout(SHORT_TIMEOUT);
    let client = builder.cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
    // The first byte of the event arrives, so the silence is in the stream and not before its headers.
    let muted = rig.proxy.mute_after(Match::watch(MAPS), 1);
    rig.other_puts("a", "1").await;
    let status = eventually("the silence to be noticed", async || {
        client.caches().pop().filter(|status| status.error().is_some_and(|error| error.to_string().contains("silent")))
    })
    .await;
    assert!(status.last_contact().unwrap() >= SHORT_TIMEOUT, "{status:?}");
    muted.lift();
    rig.until_value(&client, "a", Some("1")).await;
}

#[tokio::test]
async fn a_list_that_falls_silent_half_way_is_thrown_away_and_made_again() {
    let rig = Rig::shared().await;
    rig.other_fills(10).await;
    let muted = [false, true].map(|live| rig.proxy.mute_after(full_lists().after(live.into()).times(1), 1000));
    let builder = || rig.builder().request_timeout(SHORT_TIMEOUT).cache_sync_timeout(PATIENCE);
    let cached = async {
        let client = builder().cache(rig.watch_of::<ConfigMap>()).connect().await.unwrap();
        client.list::<ConfigMap>().await
    };
    let live = async { builder().connect().await.unwrap().list::<ConfigMap>().namespace(&rig.namespace).await };
    let (cached, live) = tokio::time::timeout(PATIENCE, async { tokio::join!(cached, live) }).await.unwrap();
    assert_eq!((names(cached).len(), names(live).len(), muted.map(|fault| fault.hits())), (10, 10, [1, 1]));
}

#[tokio::test]
async fn an_answer_that_is_not_a_whole_list_deletes_nothing() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    rig.pass_barrier(&client).await;
    let mut changes = client.changes();
    let junk = ["<html>welcome</html>", r#"{"metadata":{"resourceVersion":"99999999"},"items":["#]
        .map(|body| rig.proxy.respond(full_lists().times(1), Reply::status(200).body(body)));
    answer_next_watch(&rig, error_event(410)).await;
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, [""; 0]);
    assert_eq!(junk.map(|fault| fault.hits()), [1, 1]);
}

/// Asks the server itself, past the proxy.
async fn server_streams_lists(rig: &Rig) -> bool {
    let query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let path = format!("/api/v1/namespaces/{}/configmaps?{query}&timeoutSeconds=30", rig.namespace);
    let request = http::Request::get(path).body(Vec::new()).unwrap();
    let Ok(events) = rig.other.kube().request_events::<ConfigMap>(request).await else { return false };
    matches!(Box::pin(events).next().await, Some(Ok(evenkeel::kube::core::WatchEvent::Added(_))))
}

#[tokio::test]
async fn once_pages_have_expired_the_list_is_streamed_where_the_server_can_and_paged_again_elsewhere() {
    let rig = Rig::shared().await;
    rig.other_fills(3).await;
    let _expired = rig.proxy.respond(full_lists().times(1), Reply::status(410));
    let client = rig.caching_maps().await;
    assert_eq!(names(client.list::<ConfigMap>().await), ["0", "1", "2"]);
    rig.pass_barrier(&client).await;
    let streams = server_streams_lists(&rig).await;
    let counts = || [full_lists(), streamed_lists(), Match::watch(MAPS)].map(|selector| rig.proxy.count(selector));
    assert_eq!(counts(), if streams { [1, 1, 1] } else { [2, 1, 2] });

    let mut changes = client.changes();
    let held = rig.proxy.hold(Match::watch(MAPS).times(1));
    rig.other_deletes("1").await;
    answer_next_watch(&rig, error_event(410)).await;
    assert_eq!(next_change(&mut changes).await, "1: 1 -> - (relist)");
    held.lift();
    assert_eq!(counts()[..2], if streams { [1, 2] } else { [3, 1] });

    rig.proxy.end_watches(Match::watch(MAPS));
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, [""; 0]);
    assert_eq!(counts()[..2], if streams { [1, 2] } else { [3, 1] }, "a reconnect replays nothing");
}

#[tokio::test]
async fn a_streaming_list_that_is_refused_in_any_way_gives_way_to_pages() {
    let rig = Rig::shared().await;
    let stored = rig.other_puts("a", "1").await;
    let mut ghost = ConfigMap::clone(&stored);
    ghost.metadata.name = Some("never-confirmed".into());
    let unfinished = Reply::status(200).body(format!("{}\n", json!({"type": "ADDED", "object": ghost})));
    for refusal in [Reply::status(422), error_event(500), unfinished] {
        let _expired = rig.proxy.respond(full_lists().times(1), Reply::status(410));
        let refused = rig.proxy.respond(streamed_lists(), refusal);
        assert_eq!(names(rig.caching_maps().await.list::<ConfigMap>().await), ["a"]);
        assert_eq!(refused.hits(), 1);
    }
}

#[tokio::test]
async fn a_field_that_the_protobuf_tables_lack_switches_the_cache_to_json() {
    let rig = Rig::shared().await;
    let stored = rig.other_puts("a", "1").await;
    let version = stored.resource_version().unwrap();
    let metadata = [field(1, "a"), field(3, &rig.namespace), field(6, &version)].concat();
    let item = [field(1, metadata), field(99, "from a newer server")].concat();
    let list = envelope("ConfigMapList", &[field(1, field(2, &version)), field(2, &item)].concat());
    let event = [field(1, "MODIFIED"), field(2, field(1, envelope("ConfigMap", &item)))].concat();
    let frame = [&(event.len() as u32).to_be_bytes()[..], &event].concat();
    for (selector, body) in [(Match::list(MAPS), list), (Match::watch(MAPS), frame)] {
        let reply = Reply::status(200).header("Content-Type", PROTOBUF).body(body);
        let _newer = rig.proxy.respond(selector.clone().times(1), reply);
        let earlier = rig.proxy.count(selector.clone());
        let client = rig.caching_maps().await;
        rig.pass_barrier(&client).await;
        assert_eq!(client.get(rig.key("a")).await.unwrap(), Some(stored.clone()));
        let requests = rig.proxy.requests(selector.after(earlier));
        assert_eq!(
            requests.iter().map(|request| request.accept().contains(PROTOBUF)).collect::<Vec<_>>(),
            [true, false]
        );
    }
}

#[tokio::test]
async fn a_missing_permission_is_named_and_a_late_one_needs_no_restart() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let identity = rig.cluster.identity("late", []).await.unwrap();
    let builder = || Client::builder("test").config(identity.config());
    let client = builder().cache(rig.watch_of::<ConfigMap>().optional()).connect().await.unwrap();
    fails(client.get::<ConfigMap>(rig.key("a")).await, ErrorKind::NotSynced, "cannot list resource");
    fails(client.list::<ConfigMap>().await, ErrorKind::NotSynced, &rig.namespace);
    fails(client.create(rig.config_map("b", "1")).await, ErrorKind::Forbidden, "grant it with a Role");

    let grant = async {
        identity.grant(Some(&rig.namespace), may(&["list"])).await.unwrap();
        let strict = builder().cache(rig.watch_of::<ConfigMap>()).cache_sync_timeout(SHORT_TIMEOUT).connect();
        fails(strict.await, ErrorKind::NotSynced, "cannot watch resource");
        identity.grant(Some(&rig.namespace), may(&["watch"])).await.unwrap();
    };
    tokio::join!(rig.until_value(&client, "a", Some("1")), grant);
    rig.pass_barrier(&client).await;
    assert!(client.caches()[0].error().is_none());
}

#[tokio::test]
async fn with_roles_alone_a_relist_or_a_denial_in_one_namespace_spares_the_other() {
    let rig = Rig::shared().await;
    let second = rig.cluster.namespace("z").await.unwrap();
    let identity = rig.cluster.identity("roles", []).await.unwrap();
    for namespace in [&rig.namespace, &second] {
        identity.grant(Some(namespace), may(&["list", "watch"])).await.unwrap();
    }
    let mut map = rig.config_map("theirs", "1");
    map.metadata.namespace = Some(second.clone());
    rig.other.create(map).await.unwrap();
    rig.other_puts("ours", "1").await;
    let proxy = Proxy::start(identity.config()).await.unwrap();
    let watch = rig.watch_of::<ConfigMap>().namespaces([&second]);
    let client = Client::builder("test").config(proxy.config()).cache(watch).connect().await.unwrap();
    rig.pass_barrier(&client).await;

    let first = || Match::watch(MAPS).namespace(&rig.namespace);
    let expired = proxy.respond(first().times(1), error_event(410));
    proxy.end_watches(first());
    expired.wait_hits(1).await;
    rig.pass_barrier(&client).await;
    assert_eq!([&rig.namespace, &second].map(|namespace| proxy.count(full_lists().namespace(namespace))), [2, 1]);
    assert_eq!(names(client.list::<ConfigMap>().await), ["ours", "theirs"]);

    identity.revoke(Some(&second)).await.unwrap();
    proxy.end_watches(Match::watch(MAPS).namespace(&second));
    fails(Err::<(), _>(until_failing(&client).await), ErrorKind::Forbidden, &second);
    rig.other_deletes("ours").await;
    rig.pass_barrier(&client).await;
    assert_eq!(names(client.list::<ConfigMap>().await), ["theirs"]);
}

#[tokio::test]
async fn after_a_401_the_kubeconfig_is_read_again_for_calls_and_for_watches() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let identity = rig.cluster.identity("rotating", may(&["get", "list", "watch"])).await.unwrap();
    let good = std::fs::read_to_string(identity.kubeconfig()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, good.replace(identity.token(), "outdated-token")).unwrap();
    let builder = || Client::builder("test").kubeconfig(file.path());
    let calling = builder().connect().await.unwrap();
    let watching = builder().cache(rig.watch_of::<ConfigMap>().optional()).connect().await.unwrap();
    let error = fails(calling.get::<ConfigMap>(rig.key("a")).await, ErrorKind::Unauthorized, "renew the credentials");
    assert!(!format!("{error:?}").contains("outdated-token"));
    assert_eq!(until_failing(&watching).await.kind(), ErrorKind::Unauthorized);

    std::fs::write(&file, good).unwrap();
    assert_eq!(rig.value_in(&calling, "a").await.as_deref(), Some("1"));
    rig.until_value(&watching, "a", Some("1")).await;
}
