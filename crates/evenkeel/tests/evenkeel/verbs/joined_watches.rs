//! Several watches of one kind, read as one, and a read past them.

use super::*;

#[tokio::test]
async fn a_whole_namespace_and_a_label_everywhere_are_one_cache_that_holds_each_object_once() {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    let copy = ("copy", &*rig.namespace);
    for rig in [&rig, &elsewhere] {
        rig.other_puts("plain", "1").await;
        rig.other.create(rig.labelled_map("copy", copy)).await.unwrap();
    }
    let client = rig.caching(rig.watch_of::<ConfigMap>().or(Watch::new().labels([copy]))).await;
    let mut wanted = vec![rig.key("copy"), rig.key("plain"), elsewhere.key("copy")];
    wanted.sort();
    for freshness in [Freshness::Cached, Freshness::Latest] {
        assert_eq!(client.list::<ConfigMap>().freshness(freshness).keys().await.unwrap(), wanted);
    }
    assert_eq!(names(client.list::<ConfigMap>().namespace(&elsewhere.namespace).await), ["copy"]);
    assert_eq!(elsewhere.value_in(&client, "plain").await, None);

    let _held = rig.proxy.hold(Match::watch(MAPS));
    for rig in [&rig, &elsewhere] {
        client.patch::<ConfigMap>(rig.key("copy"), set_label("copy", "other")).await.unwrap();
    }
    client.patch::<ConfigMap>(elsewhere.key("plain"), set_label("copy", copy.1)).await.unwrap();
    wanted = vec![rig.key("copy"), rig.key("plain"), elsewhere.key("plain")];
    wanted.sort();
    assert_eq!(client.list::<ConfigMap>().keys().await.unwrap(), wanted);
}

#[tokio::test]
async fn an_object_that_passes_between_two_selectors_is_never_missing_and_one_of_neither_is_never_shown() {
    let rig = Rig::shared().await;
    rig.other.create(rig.labelled_map("moves", ("red", "1"))).await.unwrap();
    rig.other_puts("listed", "1").await;
    let either = Watch::<ConfigMap>::new().labels("red").or(Watch::new().labels("app=web"));
    let client = rig.caching(either.namespaces([&rig.namespace])).await;
    let mut changes = client.changes();
    rig.other_puts("watched", "1").await;
    let relabel = |red: Value, app: Value| json!({"metadata": {"labels": {"red": red, "app": app}}});
    rig.other_patches::<ConfigMap>("moves", relabel(Value::Null, "web".into())).await;
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, ["moves: 1 -> 1"]);
    for freshness in [Freshness::Cached, Freshness::Latest] {
        assert_eq!(names(client.list::<ConfigMap>().freshness(freshness.clone()).await), ["moves"]);
        assert_eq!(client.get::<ConfigMap>(rig.key("listed")).freshness(freshness).await.unwrap(), None);
    }
    rig.other_patches::<ConfigMap>("moves", relabel(Value::Null, Value::Null)).await;
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, ["moves: 1 -> -"]);
}

#[tokio::test]
async fn a_run_is_woken_through_either_watch() {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    let watch = rig.watch_of::<ConfigMap>().or(elsewhere.watch_of().labels("copy"));
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.cache(watch)).await;
    for (rig, found) in [(&rig, 0), (&elsewhere, 1)] {
        let run = puppet.next("a").await;
        assert_eq!(run.list::<ConfigMap>().all_namespaces().count().await.unwrap(), found);
        run.done();
        rig.other.create(rig.labelled_map("b", ("copy", "1"))).await.unwrap();
    }
    puppet.next("a").await;
}

#[tokio::test]
async fn one_read_can_ignore_the_selectors_and_a_write_then_rests_on_what_it_found() {
    let rig = Rig::shared().await;
    rig.other_puts("theirs", "1").await;
    let run =
        Puppet::start(&rig, &["a"], |it| it.cache(Watch::<ConfigMap>::new().labels("ours"))).await.next("a").await;
    assert_eq!(run.value("theirs").await, None);
    assert_eq!(names(run.list::<ConfigMap>().ignore_selectors().await), ["theirs"]);
    assert_eq!(value(&run.get::<ConfigMap>("theirs").ignore_selectors().await.unwrap().unwrap()), "1");
    rig.other_puts("theirs", "2").await;
    fails(run.patch::<ConfigMap>("theirs", set_value("3")).locked().await, ErrorKind::Conflict, "theirs");
    assert_eq!(run.value("theirs").await, None);
    let cached = run.get::<ConfigMap>("theirs").ignore_selectors().freshness(Freshness::Cached);
    fails(cached.await, ErrorKind::Misuse, "only the server");
}
