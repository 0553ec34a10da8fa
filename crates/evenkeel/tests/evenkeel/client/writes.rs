//! Creates, applies, edits, patches and replacements, and their options.

use super::helpers::*;
use evenkeel::k8s_openapi::api::{authorization::v1::SelfSubjectAccessReview, core::v1::Namespace};

#[tokio::test]
async fn a_create_returns_the_stored_object_or_the_servers_reason() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let made = client.create(rig.config_map("a", "1")).await.unwrap();
    assert_eq!(rig.other.get(rig.key("a")).await.unwrap(), Some(made.clone()));
    let error = fails(client.create(rig.config_map("a", "2")).await, ErrorKind::AlreadyExists, "already exists");
    assert!(error.code() == Some(409) && error.to_string().contains(&rig.key("a").to_string()));
    fails(client.create(rig.config_map("Upper", "1")).await, ErrorKind::Invalid, "metadata.name");
    fails(client.create(rig.widget("a")).status().await, ErrorKind::Misuse, "status");

    let mut copy = ConfigMap::clone(&made);
    copy.metadata.name = Some("copy".into());
    assert_ne!(client.create(copy.clone()).await.unwrap().uid(), made.uid());
    copy.metadata.namespace = Some("no-such-namespace".into());
    fails(client.create(copy).await, ErrorKind::NotFound, "no-such-namespace");
}

#[tokio::test]
async fn a_generated_name_is_chosen_by_the_client_fits_63_characters_and_is_drawn_again_if_taken() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let mut map = rig.config_map("", "1");
    map.metadata.generate_name = Some("x".repeat(100));
    let taken = Reply::status(409).body(json!({"reason": "AlreadyExists"}).to_string());
    let _taken = rig.proxy.respond(Match::create(MAPS).times(1), taken);
    let name = client.create(map).await.unwrap().name_any();
    assert!(name.len() == 63 && name.starts_with(&"x".repeat(58)), "{name}");
    assert_eq!((rig.proxy.count(Match::create(MAPS)), rig.proxy.count(Match::create(MAPS).name(&name))), (2, 1));

    let mut namespace = Namespace::default();
    namespace.metadata.generate_name = Some("generated-".into());
    assert!(client.create(namespace).await.unwrap().name_any().starts_with("generated-"));
}

#[tokio::test]
async fn a_review_is_created_without_a_name() {
    let rig = Rig::shared().await;
    let review = json!({"spec": {"resourceAttributes": {"verb": "get", "resource": "pods"}}});
    let review: SelfSubjectAccessReview = serde_json::from_value(review).unwrap();
    assert!(rig.uncached().await.create(review).await.unwrap().status.as_ref().unwrap().allowed);
}

#[tokio::test]
async fn an_apply_creates_updates_and_removes_what_it_no_longer_says() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    client.apply(rig.labelled_map("a", ("ours", "1"))).await.unwrap();
    rig.other.patch::<ConfigMap>(rig.key("a"), set_label("theirs", "1")).await.unwrap();
    let applied = client.apply(rig.config_map("a", "2")).await.unwrap();
    assert_eq!((value(&applied), json!(applied.labels())), ("2", json!({"theirs": "1"})));
}

#[tokio::test]
async fn an_apply_takes_another_managers_field_only_by_force() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    rig.other_puts("a", "1").await;
    let apply = |value| client.apply(rig.config_map("a", value));
    let error = fails(apply("2").await, ErrorKind::FieldConflict, ".force(true)");
    assert!(error.to_string().contains("\"other\""), "{error}");
    assert_eq!(value(&apply("3").field_manager("other").await.unwrap()), "3");
    assert_eq!(value(&apply("4").force(true).await.unwrap()), "4");
    let stored = client.get::<ConfigMap>(rig.key("a")).managed_fields().await.unwrap().unwrap();
    assert_eq!(stored.managed_fields().iter().flat_map(|entry| entry.manager.clone()).collect::<Vec<_>>(), ["test"]);
    fails(apply("5").field_manager("").await, ErrorKind::Misuse, "field manager");
}

#[tokio::test]
async fn a_key_dropped_from_applied_string_data_leaves_the_secret() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let secret = |keys: &[&str]| Secret {
        metadata: rig.meta("s"),
        string_data: Some(keys.iter().map(|key| (key.to_string(), "text".into())).collect()),
        ..Secret::default()
    };
    client.apply(secret(&["a", "b"])).await.unwrap();
    assert_eq!(json!(client.apply(secret(&["b"])).await.unwrap().data), json!({"b": "dGV4dA=="}));
}

#[tokio::test]
async fn an_edit_sends_the_difference_or_nothing_and_fails_on_a_changed_object() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let seen = client.create(rig.widget("a")).await.unwrap();
    assert_eq!(client.edit(&seen, |_| ()).await.unwrap().metadata, seen.metadata);
    assert_eq!(rig.proxy.count(Match::patch("widgets")), 0);

    assert_eq!(client.edit(&seen, |widget| widget.spec.size = 2).await.unwrap().spec.size, 2);
    let sent: Value = serde_json::from_slice(rig.proxy.requests(Match::patch("widgets"))[0].body()).unwrap();
    let conditions = json!({"uid": seen.uid(), "resourceVersion": seen.resource_version()});
    assert_eq!(sent, json!({"metadata": conditions, "spec": {"size": 2}}));
    fails(client.edit(&seen, |widget| widget.spec.size = 3).await, ErrorKind::Conflict, "Widget");
    let unread = Arc::new(rig.widget("a"));
    fails(client.edit(&unread, |widget| widget.spec.size = 3).await, ErrorKind::Misuse, "as it was read");
}

#[tokio::test]
async fn each_sort_of_patch_has_its_own_meaning() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    rig.other_puts("a", "0").await;
    let finalizers = |name: &str| json!({"metadata": {"finalizers": [format!("x.dev/{name}")]}});
    let cases = [
        (Patch::merge(finalizers("a")), "a"),
        (Patch::merge(finalizers("b")), "b"),
        (Patch::strategic(finalizers("c")), "bc"),
        (Patch::json(json!([{"op": "add", "path": "/metadata/finalizers/-", "value": "x.dev/d"}])), "bcd"),
        (Patch::apply(finalizers("e")), "bcde"),
        (Patch::apply(finalizers("f")), "bcdf"),
        (Patch::merge(json!({"metadata": {"finalizers": null}})), ""),
    ];
    for (patch, expected) in cases {
        let mut found = client.patch::<ConfigMap>(rig.key("a"), patch).await.unwrap().finalizers().to_vec();
        found.sort();
        assert_eq!(found.concat().replace("x.dev/", ""), expected);
    }
}

#[tokio::test]
async fn a_patch_that_cannot_work_says_why() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    client.create(rig.widget("a")).await.unwrap();
    let patch = |patch| client.patch::<Widget>(rig.key("a"), patch);
    fails(patch(Patch::merge(json!([]))).await, ErrorKind::Invalid, "Patch::json");
    fails(patch(Patch::json(json!({}))).await, ErrorKind::Invalid, "Patch::merge");
    fails(patch(Patch::strategic(json!({}))).await, ErrorKind::Invalid, "415");
    fails(
        patch(Patch::json(json!([{"op": "test", "path": "/spec/size", "value": 9}]))).await,
        ErrorKind::Invalid,
        "422",
    );
    fails(patch(Patch::merge(json!({"spec": {"size": "big"}}))).await, ErrorKind::Invalid, "spec.size");
    fails(patch(Patch::apply(json!({"spec": {"unknown": 1}}))).await, ErrorKind::Invalid, "not declared");
    fails(patch(Patch::merge(json!({"metadata": {"uid": "another"}}))).await, ErrorKind::Conflict, "uid");
    fails(client.patch::<Widget>(rig.key("missing"), set_label("a", "b")).await, ErrorKind::NotFound, "missing");
    assert_eq!(rig.proxy.count(Match::patch("widgets")), 6, "none is repeated");
}

#[tokio::test]
async fn a_replace_is_conditional_on_the_version_in_it() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let mut map = ConfigMap::clone(&client.create(rig.labelled_map("a", ("app", "web"))).await.unwrap());
    map.metadata.labels = None;
    assert!(client.replace(map.clone()).await.unwrap().labels().is_empty());
    fails(client.replace(map).await, ErrorKind::Conflict, "replace ConfigMap");
    assert_eq!(value(&client.replace(rig.config_map("a", "2")).await.unwrap()), "2");
    fails(client.replace(rig.config_map("missing", "2")).await, ErrorKind::NotFound, "missing");
}

#[tokio::test]
async fn each_verb_writes_the_status_and_nothing_else() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let change = |seen| {
        move |widget: &mut Widget| {
            widget.spec.size = 9;
            widget.status = Some(WidgetStatus { seen: Some(seen), ..WidgetStatus::default() });
        }
    };
    let state = |widget: &Widget| (widget.spec.size, widget.status.as_ref().unwrap().seen.unwrap());
    let mut widget = rig.widget("a");
    change(1)(&mut widget);
    fails(client.apply(widget.clone()).status().await, ErrorKind::NotFound, "status");
    client.create(rig.widget("a")).await.unwrap();
    let applied = client.apply(widget).status().await.unwrap();
    let edited = client.edit(&applied, change(2)).status().await.unwrap();
    let mut widget = Widget::clone(&edited);
    change(3)(&mut widget);
    let replaced = client.replace(widget).status().await.unwrap();
    let patch = Patch::merge(json!({"spec": {"size": 9}, "status": {"seen": 4}}));
    let patched = client.patch::<Widget>(rig.key("a"), patch).status().await.unwrap();
    assert_eq!([applied, edited, replaced, patched].map(|widget| state(&widget)), [(0, 1), (0, 2), (0, 3), (0, 4)]);
}

#[tokio::test]
async fn a_locked_write_fails_if_the_cache_is_behind_and_the_next_try_starts_from_the_truth() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "first").await;
    let client = rig.caching_maps().await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    let patch = |patch| client.patch::<ConfigMap>(rig.key("a"), patch);
    let writes: [&dyn Fn() -> evenkeel::Write<ConfigMap>; 5] = [
        &|| patch(set_value("ours")),
        &|| patch(Patch::strategic(json!({"data": {"value": "ours"}}))),
        &|| patch(Patch::json(json!([{"op": "add", "path": "/data/value", "value": "ours"}]))),
        &|| client.apply(rig.config_map("a", "ours")).force(true),
        &|| client.replace(rig.config_map("a", "ours")),
    ];
    for write in writes {
        rig.other_puts("a", "theirs").await;
        fails(write().locked().await, ErrorKind::Conflict, "ConfigMap");
        assert_eq!(rig.value_in(&client, "a").await.as_deref(), Some("theirs"));
        assert_eq!(value(&write().locked().await.unwrap()), "ours");
    }
    fails(
        rig.other.patch::<ConfigMap>(rig.key("a"), set_value("x")).locked().await,
        ErrorKind::Misuse,
        "cache the kind",
    );
}

#[tokio::test]
async fn a_dry_run_of_any_verb_changes_neither_the_server_nor_the_cache() {
    let rig = Rig::shared().await;
    let seen = rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let mut changes = client.changes();
    let writes = [
        client.create(rig.config_map("new", "dry")),
        client.apply(rig.config_map("new", "dry")),
        client.apply(rig.config_map("a", "dry")).force(true),
        client.replace(rig.config_map("a", "dry")),
        client.patch(rig.key("a"), set_value("dry")),
        client.edit(&seen, |map| map.data = rig.config_map("a", "dry").data),
    ];
    for write in writes {
        assert_eq!(value(&write.dry_run().await.unwrap()), "dry");
    }
    assert_eq!(client.delete::<ConfigMap>(rig.key("a")).dry_run().await.unwrap(), Deleted::Gone);
    assert_eq!(changes_so_far(&rig, &client, &mut changes).await, [""; 0]);
    assert_eq!(client.get(rig.key("a")).await.unwrap(), Some(seen));
    assert_eq!(rig.proxy.count(Match::get(MAPS)), 0);
}

#[tokio::test]
async fn discovery_gives_the_plural_and_the_scope() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    assert_eq!(client.discover("v1", "Namespace").await.unwrap(), Kind::cluster("v1", "Namespace", "namespaces"));
    assert_eq!(client.discover("test.evenkeel.dev/v1", "Widget").await.unwrap(), Kind::of::<Widget>());
    fails(client.discover("apps/v1", "Scale").await, ErrorKind::UnknownKind, "Scale");
    fails(client.discover("absent.evenkeel.dev/v1", "Widget").await, ErrorKind::UnknownKind, "absent.evenkeel.dev");
    for api_version in ["", "/v1", "apps/", "a/b/c", "../v1"] {
        fails(client.discover(api_version, "Pod").await, ErrorKind::Invalid, "not valid");
    }
}
