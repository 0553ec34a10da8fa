//! The same rules, on inputs beyond those of the other files.

use super::*;
use evenkeel::k8s_openapi::api::{
    core::v1::{Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
};
use futures_util::FutureExt;
use std::{collections::BTreeSet, fmt, panic::AssertUnwindSafe};

const CONFLICT: Result<(), ErrorKind> = Err(ErrorKind::Conflict);

/// Whether anything that has happened so far leads to a run. It does not wait for one that never comes.
async fn runs_again(puppet: &mut Puppet, rig: &Rig) -> bool {
    let rested = AssertUnwindSafe(puppet.assert_rests(rig)).catch_unwind().await;
    rested.is_err_and(|panic| panic.downcast_ref::<String>().is_some_and(|text| text == "a ran"))
}

// An error is never an absence.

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

// A write rests on what the run's code saw.

#[tokio::test]
async fn a_strategic_patch_conflicts_if_the_pull_secrets_that_it_replaces_have_changed() {
    let rig = Rig::shared().await;
    let secrets = |names: &[&str]| json!({"imagePullSecrets": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()});
    rig.other.patch::<ServiceAccount>(rig.key("s"), Patch::apply(secrets(&["x"]))).await.unwrap();
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.reads::<ServiceAccount>().writes::<ServiceAccount>()).await;
    let run = puppet.next("a").await;
    run.get::<ServiceAccount>("s").await.unwrap().unwrap();
    rig.other_patches::<ServiceAccount>("s", secrets(&["x", "theirs"])).await;
    let result = outcome(run.patch::<ServiceAccount>("s", Patch::strategic(secrets(&["x", "ours"]))).await);
    let stored = json!(rig.stored::<ServiceAccount>("s").await.unwrap().image_pull_secrets);
    assert_eq!((result, &stored), (CONFLICT, &secrets(&["x", "theirs"])["imagePullSecrets"]));
}

fn with_tolerations(rig: &Rig, name: &str, tolerations: Vec<Value>) -> Gadget {
    rig.gadget(name, GadgetSpec { tolerations: Some(tolerations), ..GadgetSpec::default() })
}

fn keyed(keys: &[&str]) -> Vec<Value> {
    keys.iter().map(|key| json!({"key": key})).collect()
}

async fn stored_tolerations(rig: &Rig, name: &str) -> Vec<Value> {
    rig.stored::<Gadget>(name).await.unwrap().spec.tolerations.clone().unwrap()
}

/// A run that has read the Gadget `g`, whose one toleration is `x`.
async fn having_read_a_gadget(rig: &Rig) -> (Puppet, Turn) {
    rig.other.create(with_tolerations(rig, "g", keyed(&["x"]))).await.unwrap();
    let mut puppet = Puppet::start(rig, &["a"], |it| it.reads::<Gadget>().writes::<Gadget>()).await;
    let run = puppet.next("a").await;
    run.get::<Gadget>("g").await.unwrap().unwrap();
    (puppet, run)
}

#[tokio::test]
async fn an_apply_conflicts_if_an_atomic_list_that_it_replaces_has_changed_since_the_run_read_it() {
    let rig = Rig::with_gadgets().await;
    let (_puppet, run) = having_read_a_gadget(&rig).await;
    rig.other_patches::<Gadget>("g", json!({"spec": {"tolerations": keyed(&["x", "theirs"])}})).await;
    let result = outcome(run.apply(with_tolerations(&rig, "g", keyed(&["x", "ours"]))).force(true).await);
    assert_eq!((result, stored_tolerations(&rig, "g").await), (CONFLICT, keyed(&["x", "theirs"])));
}

#[tokio::test]
async fn a_read_of_metadata_does_not_count_as_having_seen_a_list_change() {
    let rig = Rig::with_gadgets().await;
    let (_puppet, run) = having_read_a_gadget(&rig).await;
    rig.other_patches::<Gadget>("g", json!({"spec": {"tolerations": keyed(&["theirs", "x"])}})).await;
    rig.until_caught_up::<Gadget>(run.client(), "g").await;
    run.list::<PartialObjectMeta<Gadget>>().await.unwrap();
    let remove_first = Patch::json(json!([{"op": "remove", "path": "/spec/tolerations/0"}]));
    let result = outcome(run.patch::<Gadget>("g", remove_first).await);
    assert_eq!((result, stored_tolerations(&rig, "g").await), (CONFLICT, keyed(&["theirs", "x"])));
}

#[tokio::test]
async fn a_list_that_only_the_run_itself_has_changed_is_no_conflict() {
    let rig = Rig::with_gadgets().await;
    let (_puppet, run) = having_read_a_gadget(&rig).await;
    rig.other.patch::<Gadget>(rig.key("g"), set_label("theirs", "1")).await.unwrap();
    let set = |keys| run.patch::<Gadget>("g", Patch::merge(json!({"spec": {"tolerations": keyed(keys)}})));
    set(&["x", "y"]).await.unwrap();
    assert_eq!(outcome(set(&["x", "y", "z"]).await), Ok(()));
}

#[tokio::test]
async fn a_number_as_the_key_of_a_map_is_no_position_in_a_list() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.value("d").await;
    rig.other_puts("d", "theirs").await;
    let add_port = Patch::json(json!([{"op": "add", "path": "/data/8080", "value": "default/web:80"}]));
    assert_eq!(outcome(run.patch::<ConfigMap>("d", add_port).await), Ok(()));
}

#[tokio::test]
async fn a_write_after_a_list_that_found_nothing_conflicts_if_the_object_has_since_appeared() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    assert!(run.list::<ConfigMap>().await.unwrap().is_empty());
    rig.other_puts("d", "theirs").await;
    let result = outcome(run.apply(rig.config_map("d", "ours")).force(true).await);
    assert_eq!((result, rig.stored_value("d").await.as_deref()), (CONFLICT, Some("theirs")));
}

#[tokio::test]
async fn an_edit_is_sent_again_if_only_something_else_has_changed() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], Controller::writes::<Widget>).await;
    let run = puppet.next("a").await;
    rig.other.patch::<Widget>(rig.key("a"), set_label("theirs", "1")).await.unwrap();
    assert_eq!(outcome(run.edit(&run.widget, |it| it.spec.size = 2).await), Ok(()));
}

#[tokio::test]
async fn a_write_to_an_uncached_kind_that_is_sent_again_brings_one_more_run() {
    let rig = Rig::shared().await;
    let count = |count: &str| json!({"stringData": {"count": count}});
    rig.other.patch::<Secret>(rig.key("s"), Patch::apply(count("1"))).await.unwrap();
    let mut puppet = Puppet::start(&rig, &["a"], Controller::writes::<Secret>).await;
    let run = puppet.next("a").await;
    run.get::<Secret>("s").await.unwrap().unwrap();
    rig.other_patches::<Secret>("s", count("100")).await;
    run.patch::<Secret>("s", Patch::merge(count("2"))).await.unwrap();
    run.done();
    assert!(runs_again(&mut puppet, &rig).await);
}

// Writes to one key have one order.

fn put(text: &str) -> impl FnOnce(&mut ConfigMap) {
    move |map| map.data = Some([("value".into(), text.into())].into())
}

#[tokio::test]
async fn an_edit_back_to_what_was_read_does_not_succeed_beside_a_write_that_the_run_gave_up_on() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "safe").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let seen = run.get::<ConfigMap>("d").await.unwrap().unwrap();
    let slow = rig.proxy.delay_request(Match::patch(MAPS).times(1));
    tokio::select! {
        _ = run.edit(&seen, put("risky")).into_future() => unreachable!("it is delayed"),
        () = slow.wait_hits(1) => {}
    }
    let result = outcome(meanwhile(run.edit(&seen, put("safe")), async { slow.lift() }).await);
    until("the first write", async || rig.proxy.requests(Match::patch(MAPS))[0].status().is_some()).await;
    let stored = rig.stored_value("d").await.unwrap();
    assert!(result.is_err() || stored == "safe", "the edit succeeded, and {stored:?} is stored");
}

#[tokio::test]
async fn a_cleanup_skips_an_edit_only_once_the_server_has_confirmed_the_cache() {
    async fn restore(_: Arc<Widget>, cx: Context<Widget>) -> Result<Cleanup, Failure> {
        if let Some(map) = cx.get::<ConfigMap>("d").await? {
            cx.edit(&map, put("ours")).await?;
        }
        Ok(Cleanup::finished())
    }
    let rig = Rig::shared().await;
    rig.other_puts("d", "ours").await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.finalizer(FINALIZER, restore)).await;
    puppet.next("a").await.done();
    let _held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_puts("d", "theirs").await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    rig.until_widget_is_gone("a").await;
    assert_eq!(rig.stored_value("d").await.unwrap(), "ours");
}

#[tokio::test]
async fn status_fields_go_when_a_successful_run_sets_none() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.set_status_fields(json!({"message": "degraded"})).await.unwrap();
    run.end(Ok(Action::again()));
    puppet.next("a").await.done();
    puppet.assert_rests(&rig).await;
    assert_eq!(rig.stored::<Widget>("a").await.unwrap().status.clone().unwrap_or_default().message, None);
}

// No wake-up is lost.

#[tokio::test]
async fn a_child_that_a_run_made_deleted_and_owned_again_wakes_it_when_it_goes() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    let mut child = rig.config_map("d", "1");
    child.finalizers_mut().push(FINALIZER.into());
    run.own(child.clone()).await.unwrap();
    assert_eq!(run.delete::<ConfigMap>("d").await.unwrap(), Deleted::Terminating);
    assert!(run.own(child).await.unwrap().metadata.deletion_timestamp.is_some());
    run.done();
    puppet.assert_rests(&rig).await;
    rig.other_patches::<ConfigMap>("d", json!({"metadata": {"finalizers": null}})).await;
    assert!(runs_again(&mut puppet, &rig).await);
}

const POOL: (&str, &str) = ("pool", "a");

async fn count_pool(run: &Turn) -> i64 {
    run.list::<ConfigMap>().labels([POOL]).await.unwrap().len() as i64
}

#[tokio::test]
async fn a_create_in_a_runs_own_list_after_one_set_of_status_fields_brings_one_more_run() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.set_status_fields(json!({"seen": count_pool(&run).await})).await.unwrap();
    run.create(rig.labelled_map("member", POOL)).await.unwrap();
    run.done();
    assert!(runs_again(&mut puppet, &rig).await);
}

#[tokio::test]
async fn a_create_in_a_runs_own_list_between_two_sets_of_status_fields_brings_one_more_run() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.set_status_fields(json!({"seen": count_pool(&run).await})).await.unwrap();
    run.create(rig.labelled_map("member", POOL)).await.unwrap();
    run.set_status_fields(json!({"message": "scheduled"})).await.unwrap();
    run.done();
    assert!(runs_again(&mut puppet, &rig).await);
}

#[tokio::test]
async fn a_create_in_a_runs_own_list_after_an_edit_that_left_its_status_as_it_was_brings_one_more_run() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    rig.other.patch::<Widget>(rig.key("a"), Patch::merge(json!({"status": {"seen": 0}}))).status().await.unwrap();
    let mut puppet = Puppet::start(&rig, &[], |it| it).await;
    let run = puppet.next("a").await;
    let seen = Some(count_pool(&run).await);
    run.edit(&run.widget, |it| it.status.get_or_insert_default().seen = seen).status().await.unwrap();
    run.create(rig.labelled_map("member", POOL)).await.unwrap();
    run.done();
    assert!(runs_again(&mut puppet, &rig).await);
}

#[tokio::test]
async fn a_change_that_joins_a_queued_run_for_the_status_gets_a_run_for_its_own_status() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.workers(1)).await;
    let report_and_create = async |run: Turn, name| {
        run.set_status_fields(json!({"seen": count_pool(&run).await})).await.unwrap();
        run.create(rig.labelled_map(name, POOL)).await.unwrap();
        run.done();
    };
    let first = puppet.next("a").await;
    rig.other_makes(&["b"]).await;
    until("b to wait", async || metric(puppet.operator(), "workqueue_depth") > 0.0).await;
    report_and_create(first, "first").await;
    let busy = puppet.next("b").await;
    rig.other_touches("a").await;
    rig.until_caught_up::<Widget>(busy.client(), "a").await;
    busy.done();
    report_and_create(puppet.next("a").await, "second").await;
    assert!(runs_again(&mut puppet, &rig).await);
}

// Data arrives whole.

#[tokio::test]
async fn apply_stores_any_number_and_any_key_with_a_meaning_in_yaml_that_create_does() {
    let (rig, mut cases) = (Rig::with_gadgets().await, Cases::default());
    let values = [
        json!({"big": 1e21, "small": 1e-7, "whole": 2.0, "max": i64::MAX, "min": i64::MIN}),
        json!({"<<": {"a": 1}, "~": "~", "no": "no", "": "", "? ": "!!binary x", "*a": "&a"}),
        json!({"text": "\0\u{8}\u{c}\u{1b}\t\r\n \u{a0}\\u0085 \\\u{85}", "list": [null, [null], {"a": null}]}),
    ];
    for (n, values) in values.into_iter().enumerate() {
        let spec = GadgetSpec { values: Some(values), ..GadgetSpec::default() };
        let created = rig.other.create(rig.gadget(&format!("create-{n}"), spec.clone())).await.unwrap();
        let applied = rig.other.apply(rig.gadget(&format!("apply-{n}"), spec)).await;
        cases.expect(n, applied.as_ref().map(|it| &it.spec).map_err(Error::to_string), Ok(&created.spec));
    }
    cases.finish();
}

/// A Gadget through a type that sorts the tolerations, and lacks their `effect`.
#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = Gadget)]
struct Sorted {
    metadata: evenkeel::kube::core::ObjectMeta,
    spec: SortedSpec,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct SortedSpec {
    tolerations: BTreeSet<Toleration>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Toleration {
    key: String,
}

#[tokio::test]
async fn an_edit_through_a_type_that_sorts_a_list_removes_the_item_that_it_means() {
    let (rig, mut cases) = (Rig::with_gadgets().await, Cases::default());
    let with_effects = vec![json!({"key": "b", "effect": "B"}), json!({"key": "a", "effect": "A"})];
    for (name, stored) in [("all-modelled", keyed(&["b", "a"])), ("with-effects", with_effects)] {
        rig.other.create(with_tolerations(&rig, name, stored.clone())).await.unwrap();
        let seen = rig.stored::<Sorted>(name).await.unwrap();
        let result = rig.other.edit(&seen, |it| it.spec.tolerations.retain(|it| it.key != "a")).await;
        let wanted = if result.is_ok() { &stored[..1] } else { &stored[..] };
        cases.expect(name, &stored_tolerations(&rig, name).await[..], wanted);
    }
    cases.finish();
}

#[tokio::test]
async fn an_item_whose_key_is_edited_while_another_is_appended_keeps_its_unknown_fields_or_is_refused() {
    let rig = Rig::with_gadgets().await;
    rig.other.create(with_tolerations(&rig, "g", vec![json!({"key": "a", "effect": "A"})])).await.unwrap();
    let seen = rig.stored::<Sorted>("g").await.unwrap();
    let edited = ["a2", "z"].map(|key| Toleration { key: key.into() }).into();
    let result = outcome(rig.other.edit(&seen, |it| it.spec.tolerations = edited).await);
    let stored = stored_tolerations(&rig, "g").await;
    assert_eq!(stored[0]["effect"], "A", "{result:?} left {stored:?}");
}

#[tokio::test]
async fn a_null_is_kept_in_a_free_form_field_that_the_crd_has_gained_since_the_first_apply() {
    let rig = Rig::shared().await;
    let (kind, mut definition) = rig.loose_kind();
    let mut install = async |properties: Value| {
        let spec = json!({"type": "object", "properties": properties});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        definition.spec.versions[0].schema = typed(schema);
        rig.cluster.install_crd(definition.clone()).await.unwrap();
        until("the schema to be published", async || {
            let request = http::Request::get(format!("/openapi/v3/apis/{}", kind.api_version()));
            let document = rig.other.kube().request_text(request.body(Vec::new()).unwrap()).await.unwrap_or_default();
            properties.as_object().unwrap().keys().all(|name| document.contains(name))
        })
        .await;
    };
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let apply = async |field: &str| {
        let blob = rig.dynamic(&field.to_lowercase(), json!({"spec": {field: {"cpu": null, "memory": 1}}}));
        let applied =
            eventually("the field to be served", async || rig.other.apply(blob.clone()).kind(&kind).await.ok());
        assert_eq!(applied.await.data["spec"], blob.data["spec"]);
    };
    install(json!({"firstValues": free})).await;
    apply("firstValues").await;
    install(json!({"firstValues": free, "laterValues": free})).await;
    apply("laterValues").await;
}

// Whatever went through `own` is a child.

#[tokio::test]
async fn a_child_is_pruned_after_somebody_has_cleared_its_managed_fields() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    run.own(rig.config_map("d", "1")).await.unwrap();
    run.done();
    rig.other_patches::<ConfigMap>("d", json!({"metadata": {"managedFields": [{}]}})).await;
    assert_eq!(puppet.next("a").await.prune::<ConfigMap>().await.unwrap(), [rig.key("d")]);
}

// User code harms only its own call.

#[tokio::test]
async fn an_object_runs_again_after_an_error_whose_drop_panics() {
    #[derive(Debug)]
    struct Brittle;
    impl fmt::Display for Brittle {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("brittle")
        }
    }
    impl std::error::Error for Brittle {}
    impl Drop for Brittle {
        fn drop(&mut self) {
            panic!("it cannot be dropped")
        }
    }

    let rig = Rig::shared().await;
    let mut puppet = Puppet::of_a(&rig).await;
    puppet.next("a").await.end(Err(Brittle.into()));
    puppet.next("a").await.done();
}

#[tokio::test]
async fn a_waiter_whose_test_panics_harms_no_other_waiter() {
    let rig = Rig::shared().await;
    let (client, calls) = (rig.caching_maps().await, Arc::new(AtomicUsize::new(0)));
    let count = calls.clone();
    let touchy = client.wait_for::<ConfigMap>(rig.key("d"), move |map| {
        count.fetch_add(1, Relaxed);
        assert!(map.is_none());
        false
    });
    let touchy = tokio::spawn(touchy.timeout(PATIENCE).into_future());
    until("the first test", async || calls.load(Relaxed) > 0).await;
    rig.other_puts("d", "1").await;
    assert!(!matches!(touchy.await, Ok(Ok(_))));
    rig.other_puts("d", "2").await;
    rig.until_value(&client, "d", Some("2")).await;
}

// A plain wish is carried out.

/// Owns `first`, lets another writer send the JSON patch `drift`, and owns `second`.
async fn is_owned_after<K: Object<DynamicType = ()> + Serialize>(first: Value, drift: Value, second: Value) {
    let rig = Rig::shared().await;
    let child = |spec| typed::<K>(json!({"metadata": rig.meta("web"), "spec": spec}));
    let mut puppet = Puppet::start(&rig, &["a"], Controller::owns::<K>).await;
    let run = puppet.next("a").await;
    run.own(child(first)).await.unwrap();
    run.end(Ok(Action::again()));
    rig.other.patch::<K>(rig.key("web"), Patch::json(drift)).await.unwrap();
    let run = puppet.next("a").await;
    rig.until_caught_up::<K>(run.client(), "web").await;
    assert_eq!(run.own(child(second)).await.map(drop).map_err(|error| error.to_string()), Ok(()));
}

async fn is_repaired<K: Object<DynamicType = ()> + Serialize>(spec: Value, drift: Value) {
    is_owned_after::<K>(spec.clone(), drift, spec).await;
}

fn set(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

/// A Deployment's spec, whose one container has these fields as well.
fn running(mut container: Value) -> Value {
    (container["name"], container["image"]) = ("app".into(), "app".into());
    let labels = json!({"app": "web"});
    json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}})
}

fn recreating() -> Value {
    let mut spec = running(json!({}));
    spec["strategy"] = json!({"type": "Recreate"});
    spec
}

#[tokio::test]
async fn a_deployment_can_go_from_the_default_strategy_to_recreate() {
    is_owned_after::<Deployment>(running(json!({})), json!([]), recreating()).await;
}

#[tokio::test]
async fn a_strategy_that_somebody_switches_is_repaired() {
    is_repaired::<Deployment>(recreating(), json!([set("/spec/strategy", json!({"type": "RollingUpdate"}))])).await;
}

#[tokio::test]
async fn a_port_whose_protocol_somebody_switches_is_repaired() {
    let spec = json!({"ports": [{"name": "dns", "port": 53}]});
    is_repaired::<Service>(spec, json!([set("/spec/ports/0/protocol", json!("UDP"))])).await;
}

#[tokio::test]
async fn a_service_that_somebody_makes_a_load_balancer_is_repaired() {
    let drift =
        [set("/spec/type", json!("LoadBalancer")), set("/spec/loadBalancerSourceRanges", json!(["10.0.0.0/8"]))];
    is_repaired::<Service>(json!({"type": "ClusterIP", "ports": [{"port": 80}]}), json!(drift)).await;
}

#[tokio::test]
async fn a_budget_that_somebody_switches_to_the_other_bound_is_repaired() {
    let drift = json!([{"op": "move", "from": "/spec/minAvailable", "path": "/spec/maxUnavailable"}]);
    is_repaired::<PodDisruptionBudget>(json!({"minAvailable": 1}), drift).await;
}

#[tokio::test]
async fn a_request_that_somebody_lowers_under_a_new_limit_is_repaired() {
    let theirs = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "200m"}});
    let drift = json!([set("/spec/template/spec/containers/0/resources", theirs)]);
    is_repaired::<Deployment>(running(json!({"resources": {"requests": {"cpu": "1"}}})), drift).await;
}

#[tokio::test]
async fn a_reference_that_somebody_switches_to_a_value_or_another_source_is_repaired() {
    let reference = json!({"name": "d", "key": "value"});
    let spec = running(json!({"env": [{"name": "MODE", "valueFrom": {"configMapKeyRef": reference}}]}));
    for theirs in
        [json!({"name": "MODE", "value": "theirs"}), json!({"name": "MODE", "valueFrom": {"secretKeyRef": reference}})]
    {
        let drift = json!([set("/spec/template/spec/containers/0/env", json!([theirs]))]);
        is_repaired::<Deployment>(spec.clone(), drift).await;
    }
}

#[tokio::test]
async fn a_volume_that_somebody_switches_to_another_source_is_repaired() {
    let mut spec = running(json!({}));
    spec["template"]["spec"]["volumes"] = json!([{"name": "data", "configMap": {"name": "d"}}]);
    let drift = json!([set("/spec/template/spec/volumes", json!([{"name": "data", "emptyDir": {}}]))]);
    is_repaired::<Deployment>(spec, drift).await;
}

#[tokio::test]
async fn a_dry_run_accepts_a_map_that_loses_its_last_entry_as_the_write_does() {
    let rig = Rig::with_gadgets().await;
    let gadget = |counts| rig.gadget("g", typed(json!({"parts": {"counts": counts}})));
    rig.other.apply(gadget(json!({"a": 1}))).await.unwrap();
    let tried = outcome(rig.other.apply(gadget(json!({}))).dry_run().await);
    assert_eq!((tried, outcome(rig.other.apply(gadget(json!({}))).await)), (Ok(()), Ok(())));
}
