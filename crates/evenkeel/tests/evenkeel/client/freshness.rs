//! How new an answer is, and what is asked of a server that may lag.

use super::helpers::*;

fn last_query(rig: &Rig, selector: Match) -> String {
    rig.proxy.requests(selector).last().unwrap().query().into()
}

#[tokio::test]
async fn each_freshness_asks_the_server_for_what_it_means() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let version = Version::of(&*rig.other_puts("a", "1").await).unwrap();
    let at_least = format!("resourceVersion={version}");
    let cases = [
        (Freshness::Latest, "", "limit=500".to_owned()),
        (Freshness::AtLeast(version), &at_least, format!("{at_least}&resourceVersionMatch=NotOlderThan&limit=500")),
        (Freshness::Any, "resourceVersion=0", "resourceVersion=0&limit=500".to_owned()),
    ];
    for (freshness, get, list) in cases {
        assert!(client.get::<ConfigMap>(rig.key("a")).freshness(freshness.clone()).await.unwrap().is_some());
        assert_eq!(names(client.list::<ConfigMap>().namespace(&rig.namespace).freshness(freshness).await), ["a"]);
        assert_eq!((&*last_query(&rig, Match::get(MAPS)), last_query(&rig, Match::list(MAPS))), (get, list));
    }
}

#[tokio::test]
async fn a_latest_get_passes_a_lagging_watch_and_the_cache_never_goes_back_after_it() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_puts("a", "2").await;
    rig.other_puts("mark", "1").await;
    rig.other_puts("a", "3").await;
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("1"));
    assert_eq!(names(client.list::<ConfigMap>().freshness(Freshness::Latest).await), ["a", "mark"]);
    let latest = client.get::<ConfigMap>(rig.key("a")).freshness(Freshness::Latest).await.unwrap().unwrap();
    assert_eq!(value(&latest), "3");
    held.release(2);
    rig.until_value(&client, "mark", Some("1")).await;
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("3"));
}

#[tokio::test]
async fn at_least_is_answered_by_the_cache_if_it_has_got_that_far_and_else_by_the_server() {
    let rig = Rig::shared().await;
    let first = Freshness::AtLeast(Version::of(&*rig.other_puts("a", "1").await).unwrap());
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let second = Freshness::AtLeast(Version::of(&*rig.other_puts("a", "2").await).unwrap());
    for (freshness, expected, requests) in [(first, "1", 0), (second.clone(), "2", 2), (second, "2", 1)] {
        let before = rig.proxy.count(Match::any());
        // The get is first, since the list's answer would spare it its request.
        let got = client.get::<ConfigMap>(rig.key("a")).freshness(freshness.clone()).await.unwrap().unwrap();
        let listed = client.list::<ConfigMap>().freshness(freshness).await.unwrap();
        assert_eq!([value(&got), value(listed.iter().next().unwrap())], [expected; 2]);
        assert_eq!(rig.proxy.count(Match::any()) - before, requests);
    }
}

#[tokio::test]
async fn any_gives_our_write_even_if_a_lagging_server_answers_with_an_older_state_or_none() {
    let rig = Rig::shared().await;
    let old = rig.other_puts("a", "2").await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    client.patch::<ConfigMap>(rig.key("a"), set_value("3")).await.unwrap();
    let missing = json!({"kind": "Status", "code": 404, "reason": "NotFound", "details": {"name": "a"}});
    let empty = json!({"metadata": {"resourceVersion": "1"}, "items": []});
    let _lagging_list = rig.proxy.respond(Match::list(MAPS), Reply::status(200).body(empty.to_string()));
    for reply in [Reply::status(200).body(json!(*old).to_string()), Reply::status(404).body(missing.to_string())] {
        let lagging = rig.proxy.respond(Match::get(MAPS), reply);
        let read = client.get::<ConfigMap>(rig.key("a")).freshness(Freshness::Any).await.unwrap().unwrap();
        assert_eq!((value(&read), lagging.hits()), ("3", 1));
    }
}

#[tokio::test]
async fn the_first_list_is_consistent_unless_asked_otherwise_and_a_relist_always_is() {
    let rig = Rig::shared().await;
    drop(rig.caching_maps().await);
    assert_eq!(last_query(&rig, full_lists()), "limit=500");

    let client = rig.caching(rig.watch_of::<ConfigMap>().first_list(Freshness::Any)).await;
    assert_eq!(last_query(&rig, full_lists()), "resourceVersion=0&limit=500");
    rig.pass_barrier(&client).await;
    answer_next_watch(&rig, error_event(410)).await;
    rig.pass_barrier(&client).await;
    assert_eq!((rig.proxy.count(full_lists()), &*last_query(&rig, full_lists())), (3, "limit=500"));
}

#[tokio::test]
async fn a_relist_from_a_lagging_server_takes_nothing_back() {
    let rig = Rig::shared().await;
    let old = rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    rig.other_puts("a", "2").await;
    rig.other_puts("b", "2").await;
    rig.pass_barrier(&client).await;
    let mut changes = client.changes();
    let past = json!({"metadata": {"resourceVersion": old.resource_version()}, "items": [*old]});
    let lagging = rig.proxy.respond(full_lists().times(1), Reply::status(200).body(past.to_string()));
    answer_next_watch(&rig, Reply::status(410)).await;
    lagging.wait_hits(1).await;
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, [""; 0]);
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("2"));
}
