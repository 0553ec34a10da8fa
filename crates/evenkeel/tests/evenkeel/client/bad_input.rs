//! Hostile names, bad selectors and declarations, and errors that must not quote a Secret.

use super::helpers::*;
use evenkeel::{
    k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta},
    kube::Resource,
};
use serde::Deserialize;
use std::collections::BTreeMap;

#[tokio::test]
async fn a_name_or_namespace_that_is_no_path_segment_is_refused_by_every_verb_and_never_sent() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let long = "x".repeat(2000);
    let bad = [".", "..", "a/b", "../secrets/a", "%2e%2e", "a%2Fb", &long];
    let keys = bad.iter().flat_map(|text| [rig.key(text), Key::new(*text, "a")]);
    for key in keys.chain([rig.key("")]) {
        let mut map = rig.config_map(key.name(), "1");
        map.metadata.namespace = key.namespace().map(Into::into);
        fails(client.get::<ConfigMap>(&key).await, ErrorKind::Invalid, "ConfigMap");
        fails(client.delete::<ConfigMap>(&key).await, ErrorKind::Invalid, "ConfigMap");
        fails(client.patch::<ConfigMap>(&key, set_value("1")).await, ErrorKind::Invalid, "ConfigMap");
        fails(client.apply(map.clone()).await, ErrorKind::Invalid, "ConfigMap");
        fails(client.replace(map.clone()).await, ErrorKind::Invalid, "ConfigMap");
        if !key.name().is_empty() {
            fails(client.create(map).await, ErrorKind::Invalid, "ConfigMap");
        }
    }
    for text in bad.into_iter().chain([""]) {
        fails(client.list::<ConfigMap>().namespace(text).await, ErrorKind::Invalid, "namespace");
        let kind = Kind::namespaced("v1", "ConfigMap", text);
        fails(client.get::<DynamicObject>(rig.key("a")).kind(&kind).await, ErrorKind::Invalid, "plural");
    }
    assert_eq!(rig.proxy.count(Match::any()), 0);
}

#[tokio::test]
async fn any_other_name_is_escaped_and_means_only_itself() {
    let rig = Rig::shared().await;
    // A Role may have any name that is a path segment.
    let roles = Kind::namespaced("rbac.authorization.k8s.io/v1", "Role", "roles");
    let client = rig.caching(rig.watch_of::<DynamicObject>().kind(&roles)).await;
    let _held = rig.proxy.hold(Match::watch("roles"));
    client.create(rig.dynamic("a", json!({}))).kind(&roles).await.unwrap();
    for name in [
        "a?dryRun=All",
        "a#b",
        "a b+c",
        " a",
        "a ",
        "a,metadata.name=a",
        "=a",
        r"a\",
        "a\nb",
        "a\"{",
        "..a",
        "a\0b",
        "status",
        "*",
        "å☃",
    ] {
        let get = |freshness| client.get::<DynamicObject>(rig.key(name)).kind(&roles).freshness(freshness);
        assert_eq!(get(Freshness::Latest).await.unwrap(), None, "{name:?}");
        client.apply(rig.dynamic(name, json!({}))).kind(&roles).await.unwrap();
        assert_eq!(get(Freshness::Latest).await.unwrap().unwrap().name_any(), name);
        rig.other.delete::<DynamicObject>(rig.key(name)).kind(&roles).await.unwrap();
        assert_eq!(get(Freshness::Latest).await.unwrap(), None, "{name:?}");
    }
    assert_eq!(names(client.list::<DynamicObject>().kind(&roles).freshness(Freshness::Latest).await), ["a"]);

    let elsewhere = client.get::<ConfigMap>(Key::new(format!("{}?", rig.namespace), "a#b")).await;
    assert_eq!(elsewhere.unwrap(), None);
    let path = format!("/api/v1/namespaces/{}%3F/configmaps/a%23b", rig.namespace);
    assert_eq!(rig.proxy.requests(Match::get(MAPS))[0].path(), path);
}

#[tokio::test]
async fn a_failed_create_without_a_name_leaves_nothing_in_the_cache() {
    let rig = Rig::shared().await;
    let client = rig.caching(Watch::<ConfigMap>::new()).await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_puts("moves-the-version-on", "1").await;
    let mut map = rig.config_map("", "1");
    fails(client.create(map.clone()).await, ErrorKind::Invalid, "name or generateName is required");
    map.metadata.namespace = Some("no-such-namespace".into());
    fails(client.create(map).await, ErrorKind::NotFound, "no-such-namespace");
    assert!(client.list::<ConfigMap>().await.unwrap().iter().all(|map| map.uid().is_some()));
}

#[tokio::test]
async fn an_answer_that_is_not_the_object_asked_for_is_an_error_and_does_not_enter_the_cache() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    let client = rig.caching_maps().await;
    let wrong = rig.proxy.respond(Match::get(MAPS), Reply::status(200));
    fails(
        client.get::<ConfigMap>(rig.key("a")).freshness(Freshness::Latest).await,
        ErrorKind::Unavailable,
        "malformed",
    );
    let requests = wrong.hits();
    assert_eq!((rig.value_in(&client, "a").await.as_deref(), wrong.hits()), (Some("1"), requests));
}

#[tokio::test]
async fn a_bad_selector_names_its_fault_before_anything_is_sent() {
    let rig = Rig::shared().await;
    let client = rig.uncached().await;
    let connect = |watch: Watch<ConfigMap>| rig.builder().cache(watch).connect();
    for (selector, fault) in
        [("a in b", "parentheses"), ("a=b c", "\"b c\""), ("a b", "needs one of"), ("a,", "key"), ("a>x", "number")]
    {
        fails(client.list::<ConfigMap>().labels(selector).await, ErrorKind::Invalid, fault);
        fails(connect(Watch::new().labels(selector)).await, ErrorKind::Invalid, fault);
    }
    fails(client.list::<ConfigMap>().labels([("app", "web,admin=true")]).await, ErrorKind::Invalid, "web,admin=true");
    fails(connect(Watch::new().fields("spec.nodeName")).await, ErrorKind::Invalid, "needs =");
    fails(connect(Watch::new().namespaces(["A/b"])).await, ErrorKind::Invalid, "A/b");
    fails(connect(Watch::new().namespaces([""; 0])).await, ErrorKind::Misuse, "names none");
    fails(connect(Watch::new().first_list(Freshness::Cached)).await, ErrorKind::Misuse, "first list");
    fails(rig.builder().cache(rig.watch_of::<Namespace>()).connect().await, ErrorKind::Misuse, "cluster-scoped");
    assert_eq!(rig.proxy.count(Match::any()), 0);
}

#[tokio::test]
async fn a_field_that_the_server_cannot_select_by_is_named_even_for_secrets() {
    let rig = Rig::shared().await;
    let client = rig.caching(rig.watch_of::<Secret>().fields("spec.colour=red").optional()).await;
    fails(client.list::<Secret>().await, ErrorKind::NotSynced, "not supported: spec.colour");
}

#[tokio::test]
async fn an_unusable_kubeconfig_is_named_and_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "users: hunter2\n").unwrap();
    let connect = |path| Client::builder("test").kubeconfig(path).connect();
    let error = fails(connect(file.path().to_owned()).await, ErrorKind::Config, "malformed");
    assert!(!error.to_string().contains("hunter2"), "{error}");
    fails(connect(file.path().with_extension("missing")).await, ErrorKind::Config, ".missing");
}

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Secret)]
struct Numbers {
    metadata: ObjectMeta,
    #[serde(rename = "data")]
    _data: BTreeMap<String, u8>,
}

#[tokio::test]
async fn no_error_quotes_a_secret() {
    const PLAIN: &str = "hunter2hunter2";
    const ENCODED: &str = "aHVudGVyMmh1bnRlcjI=";
    let rig = Rig::shared().await;
    let kind = Kind::of::<Secret>();
    let secret = |name, body| rig.dynamic(name, body);
    rig.other.create(secret("a", json!({"data": {"key": ENCODED}}))).kind(&kind).await.unwrap();
    let client = rig.caching(rig.watch_of::<Secret>()).await;
    let patch = |patch| client.patch::<DynamicObject>(rig.key("a"), patch);
    let docker = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": PLAIN}});
    let writes = [
        client.create(secret("b", docker)),
        client.create(secret("b", json!({"data": PLAIN}))),
        client.apply(secret("b", json!({"data": {"key": [PLAIN]}}))),
        client.apply(secret("b", json!({"immutable": PLAIN}))),
        client.apply(secret("a", json!({"stringData": {"key": format!("{PLAIN}!")}}))),
        client.replace(secret("a", json!({"data": {"bad key": ENCODED}}))),
        patch(Patch::merge(json!({"data": {"other": 1}}))),
        patch(Patch::strategic(json!({"data": {"$patch": PLAIN}}))),
        patch(Patch::json(json!([{"op": "add", "path": "/immutable", "value": PLAIN}]))),
    ];
    let mut errors = Vec::new();
    for write in writes {
        errors.push(write.kind(&kind).await.unwrap_err());
    }
    errors.push(fails(client.get::<Numbers>(rig.key("a")).await, ErrorKind::Undecodable, "data"));
    errors.push(fails(rig.other.get::<Numbers>(rig.key("a")).await, ErrorKind::Undecodable, "data"));
    for error in errors {
        let text = format!("{error} {error:?}");
        assert!(text.contains("Secret") && !text.contains(PLAIN) && !text.contains(&ENCODED[..12]), "{text}");
        assert_ne!(error.kind(), ErrorKind::OutcomeUnknown, "{text}");
    }
}
