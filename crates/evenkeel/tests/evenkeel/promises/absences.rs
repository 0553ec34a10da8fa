//! An error is never an absence.

use super::{mock::Mock, *};
use evenkeel::k8s_openapi::api::core::v1::Pod;
use evenkeel_test::Cluster;
use futures_util::{StreamExt, stream};

const FRESHNESSES: [Freshness; 3] = [Freshness::Cached, Freshness::Any, Freshness::Latest];

fn gateway_page() -> Reply {
    Reply::status(404).header("content-type", "text/plain").body("404 page not found\n")
}

async fn until_failing(client: &Client) {
    until("the cache to report its failure", async || client.caches()[0].error().is_some()).await;
}

#[tokio::test]
async fn a_gateways_404_on_one_watch_prunes_no_child() {
    async fn copy(_: Arc<Widget>, cx: Context<Widget>) -> Result<Action, Failure> {
        for map in cx.list::<ConfigMap>().await? {
            cx.own::<Secret>(typed(json!({"metadata": {"name": map.name_any()}}))).await?;
        }
        cx.prune::<Secret>().await?;
        Ok(Action::done())
    }
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let controller = Controller::new("copies", copy).reads::<ConfigMap>().owns::<Secret>();
    let _operator = rig.start(Operator::new("test").controller(controller)).await;
    let is_copied = async |name| {
        rig.other_puts(name, "1").await;
        eventually("the copy", async || rig.stored::<Secret>(name).await).await;
    };
    is_copied("before").await;
    answer_next_watch(&rig, gateway_page()).await;
    is_copied("after").await;
    assert_eq!(rig.proxy.count(Match::delete("secrets")), 0);
}

async fn keeps_its_state_behind_a_gateway<K: Object>(rig: &Rig, resource: &str) {
    let mut cases = Cases::default();
    for (case, selector) in
        [("watches", Match::watch(resource)), ("the kind", Match::resource(resource)), ("everything", Match::any())]
    {
        let client = rig.caching(rig.watch_of::<K>()).await;
        let _gateway = rig.proxy.respond(selector, gateway_page());
        rig.proxy.end_watches(Match::watch(resource));
        until_failing(&client).await;
        cases.expect(case, names(client.list::<K>().await), vec!["a".into()]);
        let live = client.get::<K>(rig.key("a")).freshness(Freshness::Latest).await;
        cases.expect(format!("{case}, a live absence"), matches!(live, Ok(None)), false);
    }
    cases.finish();
}

#[tokio::test]
async fn a_built_in_kind_keeps_its_last_state_behind_a_gateways_404() {
    let rig = Rig::shared().await;
    rig.other_puts("a", "1").await;
    keeps_its_state_behind_a_gateway::<ConfigMap>(&rig, MAPS).await;
}

#[tokio::test]
async fn a_custom_kind_keeps_its_last_state_behind_a_gateways_404() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    keeps_its_state_behind_a_gateway::<Widget>(&rig, WIDGETS).await;
}

/// Stops serving `v1`, the first of `versions`, while it is watched.
async fn keeps_its_state_when_unserved(versions: &[&str]) {
    let rig = Rig::shared().await;
    let (kind, mut definition) = rig.loose_kind();
    let first = definition.spec.versions.remove(0);
    for name in versions {
        let mut version = first.clone();
        (version.name, version.storage) = ((*name).into(), versions.last() == Some(name));
        definition.spec.versions.push(version);
    }
    rig.cluster.install_crd(definition.clone()).await.unwrap();
    rig.other.create(rig.dynamic("a", json!({}))).kind(&kind).await.unwrap();
    let watch = || rig.watch_of::<DynamicObject>().kind(&kind);
    let (required, optional) = tokio::join!(rig.caching(watch()), rig.caching(watch().optional()));

    definition.spec.versions[0].served = false;
    rig.cluster.install_crd(definition).await.unwrap();
    until("the version to go", async || {
        rig.other.list::<DynamicObject>().kind(&kind).await.is_err_and(|error| error.code() == Some(404))
    })
    .await;
    rig.proxy.end_watches(Match::watch("blobs"));
    let mut cases = Cases::default();
    for (case, client) in [("required", required), ("optional", optional)] {
        until_failing(&client).await;
        let list = || client.list::<DynamicObject>().kind(&kind);
        let get = client.get::<DynamicObject>(rig.key("a")).kind(&kind).freshness(Freshness::Latest).await;
        cases.expect(format!("{case}, a live absence"), matches!(get, Ok(None)), false);
        let live = list().freshness(Freshness::Latest).await;
        cases.expect(format!("{case}, an empty live list"), live.is_ok_and(|list| list.is_empty()), false);
        cases.expect(case, names(list().await), vec!["a".into()]);
    }
    cases.finish();
}

#[tokio::test]
async fn a_kind_keeps_its_last_state_when_only_another_version_is_still_served() {
    keeps_its_state_when_unserved(&["v1", "v2"]).await;
}

#[tokio::test]
async fn a_kind_keeps_its_last_state_when_its_only_version_is_no_longer_served() {
    keeps_its_state_when_unserved(&["v1"]).await;
}

async fn expect_only_errors(cases: &mut Cases, case: &str, rig: &Rig, client: &Client) {
    until_failing(client).await;
    for freshness in FRESHNESSES {
        let get = client.get::<Widget>(rig.key("a")).freshness(freshness.clone()).await;
        let list = client.list::<Widget>().freshness(freshness.clone()).await;
        cases.expect(format!("{case}, {freshness:?}: get and list fail"), (get.is_err(), list.is_err()), (true, true));
    }
}

#[tokio::test]
async fn an_optional_kind_that_starts_behind_a_gateways_404_reads_as_an_error_until_it_loads() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    rig.other_makes(&["a"]).await;
    for (case, selector) in [("the kind", Match::resource(WIDGETS)), ("everything", Match::any())] {
        let gateway = rig.proxy.respond(selector, gateway_page());
        let client = rig.caching(rig.watch_of::<Widget>().optional()).await;
        expect_only_errors(&mut cases, case, &rig, &client).await;
        gateway.lift();
        until("it to load", async || matches!(client.get::<Widget>(rig.key("a")).await, Ok(Some(_)))).await;
    }
    cases.finish();
}

#[tokio::test]
async fn a_gateways_empty_json_in_place_of_discovery_does_not_prove_an_optional_kind_gone() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let _list = rig.proxy.respond(Match::resource(MAPS), gateway_page());
    let _discovery = rig.proxy.respond(Match::any(), Reply::status(200).body("{}"));
    let client = rig.caching(rig.watch_of::<ConfigMap>().optional()).await;
    assert_eq!(outcome(client.get::<ConfigMap>(rig.key("d")).await), Err(ErrorKind::NotSynced));
}

#[tokio::test]
async fn a_kind_that_never_loaded_reads_as_an_error_through_the_operators_own_client() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    rig.other_makes(&["a"]).await;
    let _gateway = rig.proxy.respond(Match::resource(WIDGETS), gateway_page());
    for (case, watch) in [("required", Watch::<Widget>::new()), ("optional", Watch::new().optional())] {
        let operator = Operator::new("test").cache(watch).start(rig.options()).await.unwrap();
        expect_only_errors(&mut cases, case, &rig, operator.client()).await;
    }
    cases.finish();
}

#[tokio::test]
async fn a_delete_that_is_always_answered_409_is_an_error_while_the_object_remains() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    rig.other_puts("d", "1").await;
    rig.other.create(Secret { metadata: rig.meta("d"), ..Secret::default() }).await.unwrap();
    let mut puppet = Puppet::start(&rig, &["a"], Controller::writes::<Secret>).await;
    let (run, _refusal) = (puppet.next("a").await, rig.proxy.respond(Match::writes(), Reply::status(409)));
    run.get::<ConfigMap>("d").await.unwrap().unwrap();
    run.get::<Secret>("d").await.unwrap().unwrap();
    let conflict = Err(ErrorKind::Conflict);
    cases.expect("cached", outcome(run.delete::<ConfigMap>("d").await), conflict);
    cases.expect("uncached", outcome(run.delete::<Secret>("d").await), conflict);
    cases.expect("outside a run", outcome(run.client().delete::<ConfigMap>(rig.key("d")).await), conflict);
    cases.expect("what the run then reads", run.value("d").await.as_deref(), Some("1"));
    cases.finish();
}

#[tokio::test]
async fn a_prune_whose_delete_is_always_answered_409_is_an_error() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.own(rig.config_map("d", "1")).await.unwrap();
    run.end(Ok(Action::again()));
    let _refusal = rig.proxy.respond(Match::delete(MAPS), Reply::status(409));
    assert_eq!(outcome(puppet.next("a").await.prune::<ConfigMap>().await), Err(ErrorKind::Conflict));
}

#[tokio::test]
async fn a_cache_heals_though_its_check_for_a_restore_is_refused() {
    let rig = Rig::shared().await;
    for code in [403, 406] {
        let client = rig.caching_maps().await;
        let _refusal = rig.proxy.respond(Match::list(MAPS).query_contains("limit=1"), Reply::status(code));
        rig.proxy.end_watches(Match::watch(MAPS));
        rig.pass_barrier(&client).await;
    }
}

#[tokio::test]
async fn a_nodes_cache_of_its_own_pods_heals_with_no_more_rights_than_its_watch_needs() {
    let rig = Rig::private(Cluster::builder().api_server_arg("--authorization-mode=Node")).await;
    let mut config = rig.proxy.config();
    config.auth_info.impersonate = Some("system:node:a".into());
    config.auth_info.impersonate_groups = Some(vec!["system:nodes".into()]);
    let node = Client::builder("node").config(config).cache(Watch::<Pod>::new().fields("spec.nodeName=a"));
    let node = node.connect().await.unwrap();
    rig.proxy.cut(Match::watch("pods")).lift();
    let spec = json!({"nodeName": "a", "containers": [{"name": "app", "image": "app"}]});
    rig.other.create::<Pod>(typed(json!({"metadata": rig.meta("p"), "spec": spec}))).await.unwrap();
    let arrived = node.wait_for::<Pod>(rig.key("p"), |pod| pod.is_some()).timeout(PATIENCE).await;
    assert!(arrived.is_ok(), "{:?}", node.caches()[0].error());
}

#[tokio::test]
async fn an_overlay_of_over_ten_thousand_entries_causes_a_relist_that_loses_none() {
    let mock = Mock::start("").await;
    mock.state.send_modify(|state| state.lagging = true);
    let client = Client::builder("test").config(mock.config.clone()).cache(Watch::<Widget>::new());
    let client = client.connect().await.unwrap();
    let create = async |n: usize| drop(client.create(Mock::widget(&n.to_string(), 0)).await.unwrap());
    stream::iter(0..10_000).for_each_concurrent(8, create).await;
    assert_eq!(mock.state.borrow().lists, 1);
    // Only a list can bring this one.
    mock.put("theirs", 0);
    create(10_000).await;
    let theirs = client.wait_for::<Widget>(Key::new(Mock::NAMESPACE, "theirs"), |widget| widget.is_some());
    theirs.timeout(PATIENCE).await.unwrap();
    assert_eq!((client.caches()[0].objects(), mock.state.borrow().lists), (10_002, 2));
}

#[tokio::test]
async fn a_gateways_answer_is_no_absence_whatever_its_code() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    rig.other_puts("d", "1").await;
    let client = rig.uncached().await;
    for (code, body) in [
        (200, "{}"),
        (200, r#"{"message":"no healthy upstream"}"#),
        (200, r#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","code":503}"#),
        (404, r#"{"message":"no Route matched with those values"}"#),
        (404, r#"{"kind":"Status","apiVersion":"v1","code":404,"details":{"name":"prod","kind":"clusters"}}"#),
    ] {
        let reply = Reply::status(code).header("content-type", "application/json").body(body);
        let _gateway = rig.proxy.respond(Match::resource(MAPS), reply);
        let (get, list, delete) = tokio::join!(
            client.get::<ConfigMap>(rig.key("d")).into_future(),
            client.list::<ConfigMap>().namespace(&rig.namespace).into_future(),
            client.delete::<ConfigMap>(rig.key("d")).into_future(),
        );
        let failed = (get.is_err(), list.is_err(), delete.is_err());
        cases.expect(format!("{code} {body}: get, list and delete fail"), failed, (true, true, true));
    }
    cases.finish();
}

#[tokio::test]
async fn a_cache_keeps_its_state_when_a_relist_is_answered_with_something_else_than_a_list() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    rig.other_puts("d", "1").await;
    for body in ["{}", r#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","code":503}"#] {
        let client = rig.caching_maps().await;
        let reply = Reply::status(200).header("content-type", "application/json").body(body);
        let _gateway = rig.proxy.respond(full_lists(), reply);
        let relisted = || rig.proxy.count(full_lists());
        let before = relisted();
        answer_next_watch(&rig, Reply::status(410)).await;
        until("two more lists, or an empty cache", async || {
            relisted() >= before + 2 || client.caches()[0].objects() == 0
        })
        .await;
        cases.expect(body, client.caches()[0].objects(), 1);
    }
    cases.finish();
}

#[tokio::test]
async fn an_object_that_a_live_list_showed_to_be_gone_does_not_come_back() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let (client, _held) = (rig.caching_maps().await, rig.proxy.hold(Match::watch(MAPS)));
    rig.other_deletes("d").await;
    let list = || client.list::<ConfigMap>().namespace(&rig.namespace);
    assert!(names(list().freshness(Freshness::Latest).await).is_empty());
    assert_eq!(names(list().await), [""; 0]);
}
