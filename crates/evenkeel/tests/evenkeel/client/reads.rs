//! Gets and lists: namespaces, selectors and indexes.

use super::helpers::*;
use evenkeel::{Index, k8s_openapi::api::core::v1::Namespace};

static BY_VALUE: Index<ConfigMap> = Index::new("value", |map| value(map).split(' ').map(Into::into).collect());

#[tokio::test]
async fn an_uncached_kind_is_read_from_the_server_and_starts_no_watch() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    assert_eq!(rig.proxy.count(Match::any()), 0);
    rig.other_puts("b", "1").await;
    rig.other_puts("a", "2").await;
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("2"));
    assert_eq!(rig.value_in(&client, "missing").await, None);
    assert_eq!(names(client.list::<ConfigMap>().namespace(&rig.namespace).await), ["a", "b"]);
    assert!(client.list::<ConfigMap>().namespace("no-such-namespace").await.unwrap().is_empty());
    assert!(client.get::<ConfigMap>(Key::new("no-such-namespace", "a")).await.unwrap().is_none());
    assert_eq!((rig.proxy.count(Match::any()), rig.proxy.count(Match::watch(MAPS))), (5, 0));
}

#[tokio::test]
async fn a_cached_kind_is_read_without_requests_and_equals_what_the_server_has() {
    let rig = Rig::shared().await;
    let mut map = rig.labelled_map("a", ("app", "web"));
    map.binary_data = Some([("bytes".into(), evenkeel::k8s_openapi::ByteString(vec![0, 255]))].into());
    let stored = rig.other.create(map).await.unwrap();
    let client = rig.caching_maps().await;
    assert_eq!(client.get::<ConfigMap>(rig.key("a")).await.unwrap().unwrap(), stored);
    assert_eq!(client.list::<ConfigMap>().await.unwrap().into_iter().collect::<Vec<_>>(), [stored]);
    assert_eq!(rig.value_in(&client, "missing").await, None);
    assert_eq!((rig.proxy.count(Match::list(MAPS)), rig.proxy.count(Match::get(MAPS))), (1, 0));
    let [status] = &client.caches()[..] else { panic!("there is one cache") };
    assert_eq!(status.objects(), 1);
    assert!(status.name().contains(MAPS) && status.error().is_none() && status.last_contact().is_some());
}

#[tokio::test]
async fn managed_fields_are_left_out_unless_asked_for() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    for client in [rig.uncached().await, rig.caching_maps().await] {
        let get = || client.get::<ConfigMap>(rig.key("a"));
        assert_eq!(get().await.unwrap().unwrap().metadata.managed_fields, None);
        let got = get().managed_fields().await.unwrap().unwrap();
        assert_eq!(got.managed_fields()[0].manager.as_deref(), Some("other"));
        let listed = client.list::<ConfigMap>().namespace(&rig.namespace).managed_fields().await.unwrap();
        assert_eq!(listed.iter().next(), Some(&got));
    }
}

#[tokio::test]
async fn a_cluster_scoped_kind_takes_a_bare_name_and_a_namespaced_one_does_not() {
    let rig = Rig::shared().await;
    let client = rig.caching(Watch::<Namespace>::new()).await;
    assert!(client.get::<Namespace>(&rig.namespace).await.unwrap().is_some());
    assert!(names(client.list::<Namespace>().await).contains(&rig.namespace));
    fails(client.get::<Namespace>(rig.key("a")).await, ErrorKind::Misuse, "cluster-scoped");
    fails(client.list::<Namespace>().namespace("a").await, ErrorKind::Misuse, "cluster-scoped");
    fails(client.get::<ConfigMap>("a").await, ErrorKind::Misuse, "needs a namespace");
}

#[tokio::test]
async fn a_cache_of_several_namespaces_covers_those_and_refuses_to_guess_about_others() {
    let rig = Rig::shared().await;
    let [second, outside] = [rig.cluster.namespace("z").await.unwrap(), rig.cluster.namespace("z").await.unwrap()];
    for (namespace, name) in [(&rig.namespace, "b"), (&second, "a"), (&outside, "c")] {
        let mut map = rig.config_map(name, "1");
        map.metadata.namespace = Some(namespace.clone());
        rig.other.create(map).await.unwrap();
    }
    let client = rig.caching(rig.watch_of::<ConfigMap>().namespaces([&second])).await;
    assert_eq!(names(client.list::<ConfigMap>().await), ["b", "a"]);
    assert_eq!(names(client.list::<ConfigMap>().freshness(Freshness::Latest).await), ["b", "a"]);
    assert_eq!(names(client.list::<ConfigMap>().namespace(&second).await), ["a"]);
    assert_eq!(names(client.list::<ConfigMap>().namespace(&second).all_namespaces().await), ["b", "a"]);
    let get = || client.get::<ConfigMap>(Key::new(&outside, "c"));
    fails(get().await, ErrorKind::NotCached, &outside);
    fails(client.list::<ConfigMap>().namespace(&outside).await, ErrorKind::NotCached, &outside);
    assert!(get().freshness(Freshness::Latest).await.unwrap().is_some());
    assert_eq!(rig.proxy.count(Match::resource(MAPS).namespace("")), 0);
}

#[tokio::test]
async fn label_selectors_mean_the_same_in_the_cache_as_on_the_server() {
    let rig = Rig::shared().await;
    for (name, label) in [("a", ("app", "web")), ("b", ("app", "db")), ("c", ("rank", "7")), ("d", ("app", ""))] {
        rig.other.create(rig.labelled_map(name, label)).await.unwrap();
    }
    let client = rig.caching_maps().await;
    let cases = [
        ("", "abcd"),
        ("app=web", "a"),
        ("app!=web", "bcd"),
        ("app=", "d"),
        ("app in (web, db)", "ab"),
        ("app in (web,)", "ad"),
        ("app notin (web,db)", "cd"),
        ("app", "abd"),
        ("!app", "c"),
        ("app,app!=db", "ad"),
        ("rank>6", "c"),
        ("rank<7", ""),
    ];
    for (selector, expected) in cases {
        for freshness in [Freshness::Cached, Freshness::Latest] {
            let listed = client.list::<ConfigMap>().labels(selector).freshness(freshness.clone()).await;
            assert_eq!(names(listed).concat(), expected, "{selector:?} at {freshness:?}");
        }
    }
    assert_eq!(names(client.list::<ConfigMap>().labels("app").labels([("app", "db")]).await), ["b"]);
}

#[tokio::test]
async fn the_selectors_of_a_cache_hold_at_every_freshness() {
    let rig = Rig::shared().await;
    for (name, app) in [("in", "web"), ("wrong-label", "db"), ("wrong-name", "web")] {
        rig.other.create(rig.labelled_map(name, ("app", app))).await.unwrap();
    }
    let watch = rig.watch_of::<ConfigMap>().labels("app=web").fields("metadata.name!=wrong-name");
    let client = rig.caching(watch).await;
    for freshness in [Freshness::Cached, Freshness::Latest] {
        assert_eq!(names(client.list::<ConfigMap>().freshness(freshness.clone()).await), ["in"]);
        for name in ["in", "wrong-label", "wrong-name"] {
            let found = client.get::<ConfigMap>(rig.key(name)).freshness(freshness.clone()).await.unwrap();
            assert_eq!(found.is_some(), name == "in", "{name} at {freshness:?}");
        }
    }
}

#[tokio::test]
async fn an_index_finds_objects_by_each_of_their_values_and_follows_other_writers() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "x y").await;
    rig.other_puts("b", "y").await;
    let client = rig.caching(rig.watch_of::<ConfigMap>().index(&BY_VALUE)).await;
    let find = |value| client.list::<ConfigMap>().index(&BY_VALUE, value);
    assert_eq!(names(find("y").await), ["a", "b"]);
    assert_eq!(names(find("y").index(&BY_VALUE, "x").await), ["a"]);
    assert_eq!(names(find("x").freshness(Freshness::Latest).await), ["a"]);
    rig.other_puts("b", "x").await;
    rig.other_deletes("a").await;
    rig.pass_barrier(&client).await;
    assert_eq!(names(find("x").await), ["b"]);
    assert!(names(find("y").await).is_empty());
}

#[tokio::test]
async fn an_object_on_which_an_index_panics_is_found_under_every_value() {
    static PICKY: Index<ConfigMap> = Index::new("picky", |map| vec![value(map).parse::<u8>().unwrap().to_string()]);
    let rig = Rig::shared().await;
    for (name, value) in [("a", "1"), ("b", "2"), ("odd", "x")] {
        rig.other_puts(name, value).await;
    }
    let client = rig.caching(rig.watch_of::<ConfigMap>().index(&PICKY)).await;
    assert_eq!(names(client.list::<ConfigMap>().index(&PICKY, "2").await), ["b", "odd"]);
}

#[tokio::test]
async fn a_read_that_needs_a_declaration_names_it() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    fails(client.list::<ConfigMap>().index(&BY_VALUE, "x").await, ErrorKind::Undeclared, ".index(..)");
    fails(client.list::<ConfigMap>().owned().await, ErrorKind::Misuse, "Context");
    let cached = client.get::<Secret>(rig.key("a")).freshness(Freshness::Cached).await;
    fails(cached, ErrorKind::Undeclared, "Watch::<Secret>::new()");
}

#[tokio::test]
async fn equal_watches_share_one_cache_and_unequal_ones_of_a_kind_are_refused() {
    let rig = Rig::shared().await;
    let typed = || rig.watch_of::<ConfigMap>().labels("a=1,b=2");
    let dynamic = rig.watch_of::<DynamicObject>().kind(&Kind::of::<ConfigMap>()).labels([("b", "2"), ("a", "1")]);
    let client = rig.builder().cache(typed()).cache(dynamic).connect().await.unwrap();
    assert_eq!((client.caches().len(), rig.proxy.count(Match::list(MAPS))), (1, 1));
    let both = rig.builder().cache(typed()).cache(typed().metadata_only()).connect().await;
    fails(both, ErrorKind::Misuse, "cached in two ways");
}

#[tokio::test]
async fn the_watches_stop_when_the_last_clone_is_dropped() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await.clone();
    rig.pass_barrier(&client).await;
    assert_eq!(rig.proxy.open(Match::watch(MAPS)), 1);
    drop(client);
    let close = eventually("the watch to close", async || (rig.proxy.open(Match::watch(MAPS)) == 0).then_some(()));
    close.await;
    assert_eq!(rig.proxy.count(Match::watch(MAPS)), 1);
}
