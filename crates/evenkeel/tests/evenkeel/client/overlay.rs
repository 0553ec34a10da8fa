//! Read your writes, never backwards, no ghosts: each under a watch that is held.

use super::helpers::*;
use evenkeel::Index;

#[tokio::test]
async fn a_create_an_update_a_status_and_a_delete_are_each_read_at_once_without_a_request() {
    let rig = Rig::shared().await;
    let client = rig.caching(rig.watch_of::<Widget>()).await;
    let _held = rig.proxy.hold(Match::watch("widgets"));
    let lists = rig.proxy.count(Match::list("widgets"));
    let reads = async |expected: Option<Arc<Widget>>| {
        assert_eq!(json!(client.get::<Widget>(rig.key("a")).await.unwrap().as_deref()), json!(expected.as_deref()));
        let listed = client.list::<Widget>().await.unwrap();
        assert_eq!(json!(Vec::from_iter(listed.iter().map(Arc::as_ref))), json!(expected.as_deref().as_slice()));
    };
    let patch = |body| client.patch::<Widget>(rig.key("a"), Patch::merge(body));
    reads(Some(client.create(rig.widget("a")).await.unwrap())).await;
    reads(Some(patch(json!({"spec": {"size": 2}})).await.unwrap())).await;
    reads(Some(patch(json!({"status": {"seen": 2}})).status().await.unwrap())).await;
    client.delete::<Widget>(rig.key("a")).await.unwrap();
    reads(None).await;
    reads(Some(client.apply(rig.widget("a")).await.unwrap())).await;
    assert_eq!((rig.proxy.count(Match::get("widgets")), rig.proxy.count(Match::list("widgets"))), (0, lists));
}

#[tokio::test]
async fn the_event_of_an_earlier_write_does_not_undo_a_later_one() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let held = rig.proxy.hold(Match::watch(MAPS));
    client.apply(rig.config_map("a", "2")).await.unwrap();
    rig.other_puts("mark", "1").await;
    client.apply(rig.config_map("a", "3")).await.unwrap();
    held.release(2);
    rig.until_value(&client, "mark", Some("1")).await;
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("3"));
}

#[tokio::test]
async fn of_two_writes_that_return_out_of_order_the_later_is_read() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let slow = rig.proxy.delay_response(Match::patch(MAPS).times(1));
    let earlier = tokio::spawn(client.apply(rig.config_map("a", "3")).into_future());
    slow.wait_hits(1).await;
    client.apply(rig.config_map("a", "4")).await.unwrap();
    slow.lift();
    assert_eq!(value(&earlier.await.unwrap().unwrap()), "3");
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("4"));
}

#[tokio::test]
async fn an_object_deleted_before_its_create_returns_leaves_no_ghost() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let slow = rig.proxy.delay_response(Match::create(MAPS));
    let create = tokio::spawn(client.create(rig.config_map("a", "1")).into_future());
    slow.wait_hits(1).await;
    rig.other_deletes("a").await;
    rig.pass_barrier(&client).await;
    slow.lift();
    create.await.unwrap().unwrap();
    assert_eq!(rig.value_in(&client, "a").await, None);
    client.create(rig.config_map("a", "2")).await.unwrap();
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("2"));
}

#[tokio::test]
async fn a_delete_whose_response_comes_late_does_not_hide_a_successor() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let slow = rig.proxy.delay_response(Match::delete(MAPS));
    let delete = tokio::spawn(client.delete::<ConfigMap>(rig.key("a")).into_future());
    slow.wait_hits(1).await;
    rig.other_puts("a", "2").await;
    rig.pass_barrier(&client).await;
    slow.lift();
    delete.await.unwrap().unwrap();
    assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("2"));
}

#[tokio::test]
async fn a_write_that_is_dropped_in_flight_still_reaches_the_cache() {
    let rig = Rig::shared().await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let slow = rig.proxy.delay_response(Match::create(MAPS));
    tokio::select! {
        _ = client.create(rig.config_map("a", "1")).into_future() => panic!("the response is withheld"),
        () = slow.wait_hits(1) => slow.lift(),
    }
    rig.until_value(&client, "a", Some("1")).await;
}

#[tokio::test]
async fn lists_and_lookups_follow_our_moves_in_and_out_of_a_selector_and_an_index() {
    static BY_VALUE: Index<ConfigMap> = Index::new("value", |map| vec![value(map).into()]);
    let rig = Rig::shared().await;
    let client = rig.caching(rig.watch_of::<ConfigMap>().labels("app=web").index(&BY_VALUE)).await;
    let held = rig.proxy.hold(Match::watch(MAPS));
    let counts = async || {
        let list = || client.list::<ConfigMap>();
        [list().await, list().index(&BY_VALUE, "1").await, list().index(&BY_VALUE, "2").await].map(|it| names(it).len())
    };
    client.create(rig.labelled_map("a", ("app", "db"))).await.unwrap();
    assert_eq!(counts().await, [0, 0, 0]);
    for (patch, expected) in
        [(set_label("app", "web"), [1, 1, 0]), (set_value("2"), [1, 0, 1]), (set_label("app", "db"), [0, 0, 0])]
    {
        client.patch::<ConfigMap>(rig.key("a"), patch).await.unwrap();
        assert_eq!(counts().await, expected);
    }
    let mut changes = client.changes();
    held.lift();
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, [""; 0]);
}

#[tokio::test]
async fn our_writes_move_an_object_in_and_out_of_a_field_selector_even_on_a_field_that_it_lacks() {
    let rig = Rig::shared().await;
    let pods = Kind::namespaced("v1", "Pod", "pods");
    let watch = rig.watch_of::<DynamicObject>().kind(&pods).fields("spec.nodeName=").fields("status.phase!=Failed");
    let client = rig.caching(watch).await;
    let _held = rig.proxy.hold(Match::watch("pods"));
    for (name, node) in [("free", None), ("placed", Some("n"))] {
        let spec = json!({"spec": {"containers": [{"name": "c", "image": "i"}], "nodeName": node}});
        client.create(rig.dynamic(name, spec)).kind(&pods).await.unwrap();
    }
    assert_eq!(names(client.list::<DynamicObject>().kind(&pods).await), ["free"]);
    let failed = Patch::merge(json!({"status": {"phase": "Failed"}}));
    client.patch::<DynamicObject>(rig.key("free"), failed).kind(&pods).status().await.unwrap();
    assert!(client.list::<DynamicObject>().kind(&pods).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_object_that_we_deleted_stays_absent_while_its_moves_out_of_the_selector_and_back_arrive() {
    let rig = Rig::shared().await;
    rig.other.create(rig.labelled_map("a", ("app", "web"))).await.unwrap();
    let client = rig.caching(rig.watch_of::<ConfigMap>().labels("app=web")).await;
    let held = rig.proxy.hold(Match::watch(MAPS));
    for app in ["db", "web"] {
        rig.other.patch::<ConfigMap>(rig.key("a"), set_label("app", app)).await.unwrap();
    }
    rig.other.create(rig.labelled_map("mark", ("app", "web"))).await.unwrap();
    client.delete::<ConfigMap>(rig.key("a")).await.unwrap();
    held.release(3);
    rig.until_value(&client, "mark", Some("1")).await;
    assert_eq!(rig.value_in(&client, "a").await, None);
}

#[tokio::test]
async fn an_absence_read_live_holds_against_the_events_that_came_before_it() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_puts("a", "3").await;
    rig.other_puts("mark", "1").await;
    rig.other_deletes("a").await;
    assert_eq!(client.get::<ConfigMap>(rig.key("a")).freshness(Freshness::Latest).await.unwrap(), None);
    assert_eq!(rig.value_in(&client, "a").await, None);
    held.release(2);
    rig.until_value(&client, "mark", Some("1")).await;
    assert_eq!(rig.value_in(&client, "a").await, None);
    held.lift();
    rig.other_puts("a", "4").await;
    rig.until_value(&client, "a", Some("4")).await;
}

#[tokio::test]
async fn a_write_is_read_in_one_namespace_while_the_watch_of_another_is_far_ahead() {
    let rig = Rig::shared().await;
    let second = rig.cluster.namespace("test").await.unwrap();
    let client = rig.caching(rig.watch_of::<ConfigMap>().namespaces([&second])).await;
    let _held = rig.proxy.hold(Match::watch(MAPS).namespace(&second));
    let slow = rig.proxy.delay_response(Match::create(MAPS));
    let mut map = rig.config_map("a", "1");
    map.metadata.namespace = Some(second.clone());
    let create = tokio::spawn(client.create(map).into_future());
    slow.wait_hits(1).await;
    rig.pass_barrier(&client).await;
    slow.lift();
    let made = create.await.unwrap().unwrap();
    assert_eq!(client.get(Key::new(&second, "a")).await.unwrap(), Some(made));
}

#[tokio::test]
async fn a_write_at_one_api_version_is_read_converted_from_the_cache_of_another() {
    let rig = Rig::shared().await;
    let [v1, v2] = ["autoscaling/v1", "autoscaling/v2"]
        .map(|version| Kind::namespaced(version, "HorizontalPodAutoscaler", "horizontalpodautoscalers"));
    let client = rig.caching(rig.watch_of::<DynamicObject>().kind(&v2)).await;
    let _held = rig.proxy.hold(Match::watch(v2.plural()));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"});
    for percent in [40, 50] {
        let spec = json!({"maxReplicas": 2, "scaleTargetRef": target, "targetCPUUtilizationPercentage": percent});
        client.apply(rig.dynamic("a", json!({"spec": spec}))).kind(&v1).await.unwrap();
        let listed = client.list::<DynamicObject>().kind(&v2).await.unwrap().into_iter().next().unwrap();
        assert_eq!(listed.data["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], percent);
    }
    client.delete::<DynamicObject>(rig.key("a")).kind(&v1).await.unwrap();
    assert_eq!(client.get::<DynamicObject>(rig.key("a")).kind(&v2).await.unwrap(), None);
}
