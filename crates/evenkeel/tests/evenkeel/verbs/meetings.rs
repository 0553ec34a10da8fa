//! Where two features meet, the promises of both still hold.

use super::*;
use evenkeel::{
    Eviction, Propagation, generation_changed,
    k8s_openapi::api::{core::v1::Pod, node::v1::RuntimeClass, policy::v1::PodDisruptionBudget},
};
use tokio::sync::watch;

/// The first has the Widget `a`.
async fn two_rigs() -> (Rig, Rig) {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    rig.other_makes(&["a"]).await;
    (rig, elsewhere)
}

fn maps_by_label(rig: &Rig, elsewhere: &Rig) -> Access<ConfigMap> {
    Access::own().by_label().namespaces([&rig.namespace, &elsewhere.namespace])
}

fn secret(rig: &Rig, name: &str, sort: &str) -> Secret {
    typed(json!({"metadata": rig.meta(name), "type": sort}))
}

async fn with_own_rights(rig: &Rig, declare: impl Fn(Controller<Widget>) -> Controller<Widget>) -> Puppet {
    let controller = || {
        let (controller, puppet) = Puppet::new("puppet");
        (declare(controller), puppet)
    };
    rig.start_with_own_rights(controller).await
}

async fn primary_goes(rig: &Rig) {
    tokio::select! {
        () = rig.until_gone::<Widget>(rig.key("a")) => {}
        failure = rig.note("ReconcileFailed") => panic!("the primary is held: {failure}"),
    }
}

async fn delete_primary(rig: &Rig) {
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    primary_goes(rig).await;
}

#[tokio::test]
async fn an_optional_kind_that_is_not_installed_holds_up_no_deletion() {
    let (rig, elsewhere) = two_rigs().await;
    let (missing, _) = rig.loose_kind();
    let mut puppet = with_own_rights(&rig, |it| {
        it.uses(maps_by_label(&rig, &elsewhere))
            .cache(Watch::<DynamicObject>::new().kind(&missing).optional())
            .uses(Access::<DynamicObject>::own().kind(&missing).by_label())
    })
    .await;
    let run = puppet.next("a").await;
    run.own(elsewhere.config_map("copy", "1")).await.unwrap();
    run.done();
    delete_primary(&rig).await;
}

#[tokio::test]
async fn children_are_not_sought_in_a_namespace_where_only_one_name_may_be_read() {
    let ((rig, elsewhere), trust) = (two_rigs().await, Rig::shared().await);
    let (controller, mut puppet) = Puppet::new("puppet");
    let controller = controller
        .uses(Access::<Secret>::own().by_label())
        .uses(Access::<Secret>::read().names(["ca"]).namespaces([&trust.namespace]));
    let options = rig.options().namespaces([&elsewhere.namespace]);
    let _operator = Operator::new("test").controller(controller).start(options).await.unwrap();
    let run = puppet.next("a").await;
    run.own(secret(&elsewhere, "copy", "Opaque")).await.unwrap();
    run.done();
    delete_primary(&rig).await;
    // The rules allow no other list there.
    for list in rig.proxy.requests(Match::list("secrets").namespace(&trust.namespace)) {
        assert!(list.query().contains("metadata.name"), "{}", list.query());
    }
}

#[tokio::test]
async fn a_label_that_somebody_else_has_set_makes_no_child_of_an_object_that_was_only_annotated() {
    let (rig, elsewhere) = two_rigs().await;
    elsewhere.other_puts("theirs", "1").await;
    let mut puppet = Puppet::start(&rig, &[], |it| it.uses(maps_by_label(&rig, &elsewhere))).await;
    let run = puppet.next("a").await;
    let child = run.own(elsewhere.config_map("copy", "1")).await.unwrap();
    let seen = Patch::apply(json!({"metadata": {"annotations": {"seen": "1"}}}));
    run.patch::<ConfigMap>(elsewhere.key("theirs"), seen).await.unwrap();
    elsewhere.other_patches::<ConfigMap>("theirs", json!({"metadata": {"labels": child.labels()}})).await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    run.primary_changed().await.unwrap();
    run.done();
    primary_goes(&rig).await;
    assert_eq!(names(rig.other.list::<ConfigMap>().namespace(&elsewhere.namespace).await), ["theirs"]);
}

#[tokio::test]
async fn a_paused_primary_keeps_its_children_by_label_until_it_is_resumed() {
    let (rig, elsewhere) = two_rigs().await;
    let declare = |it: Controller<Widget>| {
        it.uses(maps_by_label(&rig, &elsewhere))
            .wake_when(generation_changed::<Widget>)
            .paused_when(|widget| widget.annotations().contains_key("paused"))
    };
    let mut puppet = Puppet::start(&rig, &[], declare).await;
    let run = puppet.next("a").await;
    run.own(elsewhere.config_map("copy", "1")).await.unwrap();
    run.done();
    rig.other_patches::<Widget>("a", json!({"metadata": {"annotations": {"paused": ""}}})).await;
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    rig.note("Paused").await;
    puppet.assert_rests(&rig).await;
    assert!(elsewhere.stored::<ConfigMap>("copy").await.is_some());
    rig.other_patches::<Widget>("a", json!({"metadata": {"annotations": {"paused": null}}})).await;
    primary_goes(&rig).await;
    assert_eq!(elsewhere.stored::<ConfigMap>("copy").await, None);
}

#[tokio::test]
async fn children_by_label_outlast_every_cleanup_of_a_shared_finalizer_and_then_go_whatever_the_filter() {
    let (rig, elsewhere) = two_rigs().await;
    let ((first, mut one), (second, mut two)) = (Puppet::new("one"), Puppet::new("two"));
    let ((quick, mut has_cleaned), (finish, may_finish)) = (watch::channel(false), watch::channel(false));
    let first = first.uses(maps_by_label(&rig, &elsewhere)).wake_when(generation_changed::<Widget>);
    let first = first.finalizer(FINALIZER, move |_, _| {
        quick.send_replace(true);
        async { Ok(Cleanup::finished()) }
    });
    let second = second.finalizer(FINALIZER, move |_, _| {
        let mut may_finish = may_finish.clone();
        async move {
            may_finish.wait_for(|may| *may).await.map(drop)?;
            Ok(Cleanup::finished())
        }
    });
    let operator = rig.start(Operator::new("test").controller(first).controller(second)).await;
    let run = one.next("a").await;
    run.own(elsewhere.config_map("copy", "1")).await.unwrap();
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    run.primary_changed().await.unwrap();
    run.done();
    // Its reconciler may have been called any number of times.
    let ends_runs = async {
        loop {
            two.any().await.done();
        }
    };
    let scenario = async {
        has_cleaned.wait_for(|has| *has).await.unwrap();
        until("one cleanup to be left", async || metric(&operator, "controller_runtime_active_workers") == 1.0).await;
        assert!(elsewhere.stored::<ConfigMap>("copy").await.is_some());
        finish.send_replace(true);
        primary_goes(&rig).await;
    };
    tokio::select! {
        () = scenario => {}
        () = ends_runs => {}
    }
    assert_eq!(elsewhere.stored::<ConfigMap>("copy").await, None);
}

#[tokio::test]
async fn children_by_label_are_pruned_and_deleted_where_only_metadata_is_cached() {
    let (rig, elsewhere) = two_rigs().await;
    let declare = |it: Controller<Widget>| {
        it.uses(maps_by_label(&rig, &elsewhere))
            .cache(Watch::<ConfigMap>::new().metadata_only())
            .cache(Watch::<Widget>::new().metadata_only())
    };
    let mut puppet = Puppet::start(&rig, &[], declare).await;
    let run = puppet.next("a").await;
    for name in ["copy", "spare"] {
        run.own(elsewhere.config_map(name, "1")).await.unwrap();
    }
    run.done();
    puppet.operator().stop().await.unwrap();

    let mut puppet = Puppet::start(&rig, &[], declare).await;
    let run = puppet.next("a").await;
    run.own(elsewhere.config_map("copy", "2")).await.unwrap();
    assert_eq!(run.prune::<ConfigMap>().await.unwrap(), [elsewhere.key("spare")]);
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    run.primary_changed().await.unwrap();
    run.done();
    primary_goes(&rig).await;
    assert_eq!(elsewhere.stored::<ConfigMap>("copy").await, None);
}

#[tokio::test]
async fn a_named_child_by_label_is_made_and_deleted_with_no_right_to_any_other() {
    let (rig, elsewhere) = two_rigs().await;
    let access = || Access::<Secret>::own().by_label().names(["copy", "unused"]).namespaces([&elsewhere.namespace]);
    let mut puppet = with_own_rights(&rig, |it| it.uses(access())).await;
    let run = puppet.next("a").await;
    run.own(secret(&elsewhere, "copy", "Opaque")).await.unwrap();
    run.done();
    delete_primary(&rig).await;
    assert_eq!(elsewhere.stored::<Secret>("copy").await, None);
}

#[tokio::test]
async fn a_named_child_is_made_anew_under_its_own_rights_once_it_may_rehearse() {
    for may_create in [false, true] {
        let rig = Rig::shared().await;
        rig.other_makes(&["a"]).await;
        let declare = |it: Controller<Widget>| match it.uses(Access::<Secret>::own().names(["s"])) {
            it if may_create => it.uses(Access::<Secret>::create()),
            it => it,
        };
        let run = with_own_rights(&rig, declare).await.next("a").await;
        for sort in ["first", "second"] {
            let made = run.own(secret(&rig, "s", sort)).recreate_if_immutable(Propagation::Background).await;
            if may_create {
                assert_eq!(made.unwrap().type_.as_deref(), Some(sort));
            } else {
                fails(made, ErrorKind::Misuse, "`.uses(Access::<Secret>::create())`");
            }
        }
    }
}

#[tokio::test]
async fn a_restart_replaces_no_child_that_differs_only_by_what_admission_gave_it() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    let scheduling = json!({"nodeSelector": {"sandbox": "yes"}});
    let class = json!({"metadata": {"name": rig.namespace}, "handler": "sandbox", "scheduling": scheduling});
    rig.other.create::<RuntimeClass>(typed(class)).await.unwrap();
    let pod: Pod = typed(json!({"metadata": rig.meta("db"), "spec": {
        "runtimeClassName": rig.namespace,
        "nodeSelector": {"disk": "fast"},
        "containers": [{"name": "db", "image": "db"}],
    }}));
    let mut uids = Vec::new();
    for _ in 0..2 {
        let mut puppet = Puppet::start(&rig, &[], Controller::owns::<Pod>).await;
        let run = puppet.next("a").await;
        run.own(pod.clone()).recreate_if_immutable(Propagation::Background).await.unwrap();
        uids.push(rig.stored::<Pod>("db").await.unwrap().uid());
        run.done();
        puppet.operator().stop().await.unwrap();
    }
    assert_eq!(uids[0], uids[1]);

    let run = Puppet::start(&rig, &[], Controller::owns::<Pod>).await.next("a").await;
    let mut freed = pod;
    freed.spec.as_mut().unwrap().node_selector = None;
    assert_ne!(run.own(freed).recreate_if_immutable(Propagation::Background).await.unwrap().uid(), uids[0]);
}

#[tokio::test]
async fn a_name_that_may_be_read_live_is_found_beside_names_that_are_cached() {
    let rig = Rig::shared().await;
    rig.other_makes(&["a"]).await;
    rig.other.create(secret(&rig, "live", "Opaque")).await.unwrap();
    let mut puppet = with_own_rights(&rig, |it| {
        it.uses(Access::<Secret>::read().names(["cached"])).uses(Access::<Secret>::read_live().names(["live"]))
    })
    .await;
    let run = puppet.next("a").await;
    assert!(run.get::<Secret>("live").await.unwrap().is_some());
}

#[tokio::test]
async fn a_live_read_beyond_the_namespaces_of_joined_watches_finds_what_their_selectors_take() {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    elsewhere.other.create(elsewhere.labelled_map("m", ("red", "1"))).await.unwrap();
    let red = || Watch::<ConfigMap>::new().labels("red");
    for watch in [red(), red().or(Watch::new().labels("blue"))] {
        let client = rig.caching(watch.namespaces([&rig.namespace])).await;
        let get = || client.get::<ConfigMap>(elsewhere.key("m"));
        fails(get().await, ErrorKind::NotCached, "read with `Freshness::Latest`");
        let listed = client.list::<ConfigMap>().namespace(&elsewhere.namespace).freshness(Freshness::Latest).await;
        let got = get().freshness(Freshness::Latest).await.unwrap();
        assert_eq!((got.is_some(), names(listed)), (true, vec!["m".to_owned()]));
    }
}

#[tokio::test]
async fn watches_of_two_kinds_cannot_be_joined() {
    let rig = Rig::shared().await;
    let of = |kind: Kind| rig.watch_of::<DynamicObject>().kind(&kind);
    let joined = of(Kind::of::<ConfigMap>()).or(of(Kind::of::<Secret>()));
    fails(rig.builder().cache(joined).connect().await.map(drop), ErrorKind::Misuse, "Secret");
}

#[tokio::test]
async fn no_read_goes_backwards_after_a_list_that_ignores_the_selectors() {
    let rig = Rig::shared().await;
    rig.other.create(rig.labelled_map("m", ("ours", "1"))).await.unwrap();
    let client = rig.caching(rig.watch_of::<ConfigMap>().labels("ours")).await;
    let _held = rig.proxy.hold(Match::watch(MAPS));
    rig.other_puts("m", "2").await;
    let listed = client.list::<ConfigMap>().namespace(&rig.namespace).ignore_selectors().await.unwrap();
    assert_eq!(listed.iter().map(|map| value(map).to_owned()).collect::<Vec<_>>(), ["2"]);
    assert_eq!(rig.value_in(&client, "m").await.as_deref(), Some("2"));
}

#[tokio::test]
async fn a_pod_that_is_known_to_have_a_successor_is_gone_and_costs_the_budget_nothing() {
    let rig = Rig::shared().await;
    let first = rig.other_runs_pod("db-0", None).await;
    rig.other.delete::<Pod>(rig.key("db-0")).await.unwrap();
    rig.other_runs_pod("db-0", Some("node")).await;
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    rig.other.create::<PodDisruptionBudget>(typed(json!({"metadata": rig.meta("guard"), "spec": spec}))).await.unwrap();
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 1, "expectedPods": 1});
    let allow = rig.other.patch::<PodDisruptionBudget>(rig.key("guard"), Patch::merge(json!({"status": status})));
    let budget = allow.status().await.unwrap();
    let client = rig.caching(rig.watch_of::<Pod>()).await;
    let answers = [client.evict(&first).await.unwrap(), client.evict(&first).await.unwrap()];
    let left = rig.stored::<PodDisruptionBudget>("guard").await.unwrap();
    assert_eq!((answers, &left.status), ([Eviction::Gone, Eviction::Gone], &budget.status));
}
