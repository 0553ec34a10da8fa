//! A write rests on what the run's code saw.

use super::*;
use evenkeel::k8s_openapi::api::core::v1::ServiceAccount;

const DEPLOYMENTS: &str = "deployments";
const CONFLICT: Result<(), ErrorKind> = Err(ErrorKind::Conflict);

fn in_pod(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

/// Patches that rest on the positions in a list, or replace one.
fn list_patches() -> [(&'static str, Patch); 4] {
    let tolerations = in_pod(json!({"tolerations": [{"key": "ours", "operator": "Exists"}]}));
    [
        ("json", Patch::json(json!([{"op": "remove", "path": "/spec/template/spec/containers/0/args/0"}]))),
        ("merge", Patch::merge(&tolerations)),
        ("strategic-tolerations", Patch::strategic(&tolerations)),
        ("strategic-args", Patch::strategic(in_pod(json!({"containers": [{"name": "app", "args": ["y"]}]})))),
    ]
}

fn their_lists() -> Patch {
    Patch::strategic(in_pod(json!({
        "tolerations": [{"key": "theirs", "operator": "Exists"}],
        "containers": [{"name": "app", "args": ["theirs", "x", "y"]}],
    })))
}

/// Sends each of the patches after another writer has sent `theirs`, with the cache behind and with it caught up.
async fn patches_after(theirs: Patch, is_read: bool, wanted: Result<(), ErrorKind>) {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.reads::<Deployment>().writes::<Deployment>()).await;
    let run = puppet.next("a").await;
    for lags in [true, false] {
        for (sort, patch) in list_patches() {
            let name = format!("{sort}-lags-{lags}");
            rig.other.create(rig.deployment(&name, json!({"args": ["x", "y"]}))).await.unwrap();
            rig.until_caught_up::<Deployment>(run.client(), &name).await;
            if is_read {
                run.get::<Deployment>(&name).await.unwrap().unwrap();
            }
            let _held = lags.then(|| rig.proxy.hold(Match::watch(DEPLOYMENTS)));
            let before = rig.other.patch::<Deployment>(rig.key(&name), theirs.clone()).await.unwrap();
            if !lags {
                rig.until_caught_up::<Deployment>(run.client(), &name).await;
            }
            let result = outcome(run.patch::<Deployment>(&name, patch).await);
            let changed = rig.stored::<Deployment>(&name).await.unwrap().spec != before.spec;
            cases.expect(name, (result, changed), (wanted, wanted.is_ok()));
        }
    }
    cases.finish();
}

#[tokio::test]
async fn a_patch_that_rests_on_a_list_conflicts_if_the_list_has_changed_since_the_run_read_it() {
    patches_after(their_lists(), true, CONFLICT).await;
}

#[tokio::test]
async fn a_patch_that_rests_on_a_list_succeeds_if_only_something_else_has_changed() {
    patches_after(set_label("theirs", "1"), true, Ok(())).await;
}

#[tokio::test]
async fn a_patch_that_rests_on_a_list_succeeds_if_the_run_never_read_the_object() {
    patches_after(their_lists(), false, Ok(())).await;
}

#[tokio::test]
async fn a_patch_by_position_rests_on_the_primary_as_the_run_was_given_it() {
    let rig = Rig::shared().await;
    rig.other_makes_held("a").await;
    let mut puppet = Puppet::start(&rig, &[], Controller::writes::<Widget>).await;
    let run = puppet.next("a").await;
    let finalizers = ["other.evenkeel.dev/hold", FINALIZER];
    rig.other_patches::<Widget>("a", json!({"metadata": {"finalizers": finalizers}})).await;
    run.set_status(message("between")).await.unwrap();
    let remove_first = Patch::json(json!([{"op": "remove", "path": "/metadata/finalizers/0"}]));
    assert_eq!(outcome(run.patch::<Widget>("a", remove_first).await), CONFLICT);
    assert_eq!(rig.stored::<Widget>("a").await.unwrap().finalizers(), finalizers);
}

#[tokio::test]
async fn a_replace_without_a_version_conflicts_if_the_object_has_changed_since_the_run_read_it() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    for name in ["lagging", "caught-up", "patched-since"] {
        rig.other_puts(name, "1").await;
        rig.until_value(run.client(), name, Some("1")).await;
        run.value(name).await;
        let _held = (name == "lagging").then(|| rig.proxy.hold(Match::watch(MAPS)));
        rig.other_puts(name, "theirs").await;
        match name {
            "caught-up" => rig.until_value(run.client(), name, Some("theirs")).await,
            "patched-since" => drop(run.patch::<ConfigMap>(name, set_label("ours", "1")).await.unwrap()),
            _ => {}
        }
        let result = outcome(run.replace(rig.config_map(name, "ours")).await);
        cases.expect(name, (result, rig.stored_value(name).await.as_deref()), (CONFLICT, Some("theirs")));
    }
    cases.finish();
}

#[tokio::test]
async fn a_write_after_a_seen_absence_conflicts_if_the_object_has_since_appeared() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    for lags in [true, false] {
        for verb in ["apply", "own", "patch", "delete"] {
            let name = format!("{verb}-lags-{lags}");
            assert_eq!(run.value(&name).await, None);
            let _held = lags.then(|| rig.proxy.hold(Match::watch(MAPS)));
            let theirs = rig.other.create(controlled_map(&rig, &run, &name, "theirs")).await.unwrap();
            if !lags {
                rig.until_value(run.client(), &name, Some("theirs")).await;
            }
            let result = match verb {
                "apply" => outcome(run.apply(rig.config_map(&name, "ours")).force(true).await),
                "own" => outcome(run.own(rig.config_map(&name, "ours")).await),
                "patch" => outcome(run.patch::<ConfigMap>(&name, set_value("ours")).await),
                _ => outcome(run.delete::<ConfigMap>(&name).await),
            };
            let untouched = rig.stored(&name).await == Some(theirs);
            cases.expect(name, (result, untouched), (CONFLICT, true));
        }
    }
    cases.finish();
}

#[tokio::test]
async fn a_delayed_apply_after_a_seen_absence_spares_what_was_made_meanwhile() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::elected(&rig).await;
    let (run, slow) = (puppet.next("a").await, rig.proxy.delay_request(Match::write(MAPS)));
    assert_eq!(run.value("d").await, None);
    let write = meanwhile(run.apply(rig.config_map("d", "ours")).force(true), async {
        slow.wait_hits(1).await;
        rig.other_puts("d", "theirs").await;
        slow.lift();
    });
    assert_eq!((outcome(write.await), rig.stored_value("d").await.as_deref()), (CONFLICT, Some("theirs")));
}

#[tokio::test]
async fn a_seen_absence_still_holds_for_a_resend_to_an_object_that_has_since_entered_the_selector() {
    let rig = Rig::shared().await;
    let selective = |it: Controller<Widget>| it.cache(Watch::<ConfigMap>::new().labels("shown")).writes::<ConfigMap>();
    let mut puppet = Puppet::start(&rig, &["a"], selective).await;
    rig.other_puts("d", "theirs").await;
    // The first request finds the object outside the selector.
    let (run, slow) = (puppet.next("a").await, rig.proxy.delay_request(Match::write(MAPS).after(1).times(1)));
    assert_eq!(run.value("d").await, None);
    let write = meanwhile(run.apply(rig.config_map("d", "ours")).force(true), async {
        slow.wait_hits(1).await;
        rig.other_patches::<ConfigMap>("d", json!({"metadata": {"labels": {"shown": "yes"}}})).await;
        slow.lift();
    });
    assert_eq!((outcome(write.await), rig.stored_value("d").await.as_deref()), (CONFLICT, Some("theirs")));
}

#[tokio::test]
async fn under_an_election_a_resend_after_a_conflict_carries_a_version_too() {
    let rig = Rig::shared().await;
    rig.other_puts("d", "1").await;
    let mut puppet = Puppet::elected(&rig).await;
    let (run, _held) = (puppet.next("a").await, rig.proxy.hold(Match::watch(MAPS)));
    run.value("d").await;
    for write in [run.patch("d", set_value("2")), run.apply(rig.config_map("d", "3")).force(true)] {
        rig.other.patch::<ConfigMap>(rig.key("d"), set_label("theirs", &fastrand::u32(..).to_string())).await.unwrap();
        write.await.unwrap();
    }
    let sent = rig.proxy.requests(Match::patch(MAPS));
    let has_version = |body| serde_json::from_slice::<Value>(body).unwrap()["metadata"]["resourceVersion"].is_string();
    let sent: Vec<_> = sent.iter().map(|request| (request.status().unwrap(), has_version(request.body()))).collect();
    assert_eq!(sent, [(409, true), (200, true), (409, true), (200, true)]);
}

fn set_size(size: i64) -> Patch {
    Patch::merge(json!({"spec": {"size": size}}))
}

#[tokio::test]
async fn a_lock_does_not_move_over_a_foreign_change_with_a_status_write() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    let mut puppet = Puppet::start(&rig, &["a", "b"], Controller::writes::<Widget>).await;
    let (a, b) = puppet.both().await;
    for (run, lags) in [(&a, true), (&b, false)] {
        let (name, _held) = (run.widget.name_any(), lags.then(|| rig.proxy.hold(Match::watch(WIDGETS))));
        rig.other.patch::<Widget>(rig.key(&name), set_size(100)).await.unwrap();
        if !lags {
            rig.until_caught_up::<Widget>(run.client(), &name).await;
        }
        run.set_status(message("between")).await.unwrap();
        let result = outcome(run.patch::<Widget>(&name, set_size(2)).locked().await);
        let size = rig.stored::<Widget>(&name).await.unwrap().spec.size;
        cases.expect(format!("lags: {lags}"), (result, size), (CONFLICT, 100));
    }
    cases.finish();
}

#[tokio::test]
async fn a_lock_does_not_move_over_a_foreign_change_with_a_skipped_apply_or_a_prune() {
    let (rig, mut cases) = (Rig::shared().await, Cases::default());
    let mut puppet = Puppet::of_a(&rig).await;
    let run = puppet.next("a").await;
    for name in ["apply", "own", "prune"] {
        let write = async || match name {
            "apply" => run.apply(rig.config_map(name, "1")).await.unwrap(),
            _ => run.own(rig.config_map(name, "1")).await.unwrap(),
        };
        write().await;
        run.value(name).await;
        rig.other.patch::<ConfigMap>(rig.key(name), set_label("theirs", "1")).await.unwrap();
        rig.until_caught_up::<ConfigMap>(run.client(), name).await;
        match name {
            "prune" => assert!(run.prune::<ConfigMap>().await.unwrap().is_empty()),
            _ => drop(write().await),
        }
        assert_eq!(rig.proxy.count(Match::patch(MAPS).name(name)), 1);
        cases.expect(name, outcome(run.patch::<ConfigMap>(name, set_value("2")).locked().await), CONFLICT);
    }
    cases.finish();
}

#[tokio::test]
async fn a_lock_moves_over_the_runs_own_writes_and_with_a_new_read() {
    let rig = Rig::shared().await;
    let mut puppet = Puppet::start(&rig, &["a"], Controller::writes::<Widget>).await;
    let run = puppet.next("a").await;
    run.set_status(message("between")).await.unwrap();
    run.patch::<Widget>("a", set_size(1)).await.unwrap();
    for size in [2, 3] {
        run.patch::<Widget>("a", set_size(size)).locked().await.unwrap();
    }
    rig.other_touches("a").await;
    rig.until_caught_up::<Widget>(run.client(), "a").await;
    run.get::<Widget>("a").await.unwrap();
    run.patch::<Widget>("a", set_size(4)).locked().await.unwrap();
}

#[tokio::test]
async fn a_json_patch_that_sets_a_version_is_locked_to_it() {
    let rig = Rig::shared().await;
    let old = rig.other_puts("d", "1").await;
    rig.other_puts("d", "2").await;
    let mut puppet = Puppet::of_a(&rig).await;
    let patch = Patch::json(json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": old.metadata.resource_version},
        {"op": "replace", "path": "/data/value", "value": "3"},
    ]));
    assert_eq!(outcome(puppet.next("a").await.patch::<ConfigMap>("d", patch).await), CONFLICT);
    assert_eq!(value(&rig.stored::<ConfigMap>("d").await.unwrap()), "2");
}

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

/// A run that has read the Gadget `g`, whose one toleration is `x`.
async fn having_read_a_gadget(rig: &Rig) -> (Puppet, Turn) {
    rig.other.create(with_tolerations(rig, "g", keyed(&["x"]))).await.unwrap();
    let mut puppet = Puppet::start(rig, &["a"], |it| it.reads::<Gadget>().writes::<Gadget>()).await;
    let run = puppet.next("a").await;
    run.get::<Gadget>("g").await.unwrap().unwrap();
    (puppet, run)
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
async fn a_read_of_metadata_does_not_hide_a_change_to_a_list_that_the_run_has_made() {
    let rig = Rig::with_gadgets().await;
    let mut puppet = Puppet::start(&rig, &["a"], |it| it.reads::<Gadget>().writes::<Gadget>()).await;
    let run = puppet.next("a").await;
    run.create(with_tolerations(&rig, "g", keyed(&["x"]))).await.unwrap();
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
