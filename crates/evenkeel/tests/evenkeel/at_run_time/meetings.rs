//! Where kinds, namespaces, controllers and clusters at run time meet the other features.

use super::*;
use evenkeel::{
    Index, View,
    k8s_openapi::api::{
        core::v1::{Namespace, ServiceAccount},
        rbac::v1::{Role, RoleBinding},
    },
};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::time::Instant;

on_both!(
    a_child_goes_with_its_primary_after_the_remote_namespaces_were_narrowed,
    a_child_whose_own_failed_through_a_renamed_secret_is_spared,
    a_cluster_that_could_not_be_opened_for_a_bad_name_keeps_its_children,
    a_cluster_whose_read_failed_keeps_its_children,
    a_read_of_a_missing_kind_does_not_stop_the_pruning_of_others,
    a_secret_that_is_a_child_is_pruned_after_the_children_that_it_leads_to,
    an_index_of_a_remote_cache_works_whoever_started_the_watch,
    a_view_in_another_cluster_wakes_its_reader,
    an_optional_kind_that_another_cluster_lacks_reads_as_empty,
    a_kind_that_is_declared_for_reading_is_owned_and_pruned_under_any_kind,
    a_kind_that_is_read_in_one_namespace_can_be_owned_in_another_under_any_kind,
    a_declared_kind_in_another_namespace_is_pruned_under_any_kind,
    a_namespace_that_is_forbidden_does_not_fail_the_pruning_in_another,
    a_new_namespace_wakes_no_primary_that_stayed_in_its_own,
    a_child_of_an_account_stays_when_its_namespace_leaves,
    a_second_run_once_writes_nothing,
    an_account_is_not_shown_what_others_wrote_beyond_its_watch,
    a_controller_added_as_an_account_cannot_act_as_another,
    a_cluster_that_a_controller_abroad_opens_has_its_series,
    a_removed_controller_does_not_hold_up_a_shared_finalizer,
    one_finalizer_in_two_clusters_is_released_in_each,
    a_child_comes_back_with_its_crd,
    a_primary_goes_though_the_crd_of_its_remote_child_went_first,
    a_child_is_pruned_after_its_version_has_gone,
    no_odd_kubeconfig_shows_its_credential,
    a_kubeconfig_with_empty_paths_works_as_with_kubectl,
    a_cluster_scoped_primary_has_children_anywhere,
    a_dry_run_in_another_cluster_records_nothing,
    a_child_passes_from_the_operator_to_an_account,
    a_child_passes_from_an_account_to_another_and_to_the_operator,
    a_child_is_kept_when_its_own_cluster_comes_to_be_named_by_a_secret,
    a_run_never_writes_to_the_cluster_of_another_configuration,
    a_deployment_is_scaled_in_another_cluster_and_at_home,
    a_controller_whose_cluster_is_silent_is_removed,
    two_controllers_keep_their_remote_children_of_one_primary_apart,
);

const SECOND: Duration = Duration::from_secs(1);

fn far_of(stage: &Stage) -> Remote {
    Remote::secret(stage.key("far"), "value").namespaces([&stage.namespace])
}

/// The Widget `a`, and a controller that may do anything anywhere.
async fn roaming(stage: &Stage) -> Puppet {
    Puppet::start(stage, &["a"], |it| it.reads::<Secret>().uses(Access::any_kind()).uses(Access::impersonate())).await
}

/// The run of `a` that follows one which has made `d` in the other cluster.
async fn after_a_remote_child(stage: &Stage) -> (Puppet, crate::controller::puppet::Turn) {
    let mut puppet = roaming(stage).await;
    let turn = puppet.next("a").await;
    turn.cluster(far_of(stage)).await.unwrap().own(stage.far.config_map("d", "1")).await.unwrap();
    turn.done();
    stage.other_touches("a").await;
    let turn = puppet.next("a").await;
    (puppet, turn)
}

async fn grant_maps(rig: &Rig, account: &str, mut rule: Value) {
    (rule["apiGroups"], rule["resources"]) = (json!([""]), json!([MAPS]));
    let widgets = json!({"apiGroups": [Kind::of::<Widget>().group()], "resources": ["*"], "verbs": ["*"]});
    let binding = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account},
        "subjects": [{"kind": "ServiceAccount", "namespace": rig.namespace, "name": account}]});
    rig.other.patch::<Role>(rig.key(account), Patch::apply(json!({"rules": [rule, widgets]}))).await.unwrap();
    rig.other.patch::<RoleBinding>(rig.key(account), Patch::apply(binding)).await.unwrap();
}

async fn a_child_goes_with_its_primary_after_the_remote_namespaces_were_narrowed(stage: Stage) {
    let controller = Controller::new("edge", async |widget: Arc<Widget>, cx: Context<Widget>| {
        let remote = Remote::secret("far", "value");
        let remote = if widget.spec.note == "[]" { remote } else { remote.namespaces(cx.key().namespace()) };
        let child: ConfigMap = serde_json::from_value(json!({"metadata": {"name": "d"}}))?;
        cx.cluster(remote).await?.own(child).await?;
        cx.prune_all().await?;
        cx.set_status(WidgetStatus { seen: widget.metadata.generation, ..message("done") }).await?;
        Ok(Action::done())
    });
    let _operator = stage.start(operator_of(controller.reads::<Secret>().owns_remotely())).await;
    stage.want("a", &[]).await;
    stage.want("a", &[map("narrow")]).await;
    let record = stage.stored::<Widget>("a").await.unwrap().annotations().clone();
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
    assert!(!stage.far.has("d").await, "it is stranded, and the primary recorded {record:?}");
}

async fn a_child_whose_own_failed_through_a_renamed_secret_is_spared(stage: Stage) {
    stage.put_kubeconfig("renamed", &stage.far.proxy.config()).await;
    let (_puppet, turn) = after_a_remote_child(&stage).await;
    let there = turn.cluster(Remote::secret("renamed", "value").namespaces([&stage.namespace])).await.unwrap();
    let _refusal = stage.far.proxy.respond(Match::patch(MAPS), Reply::status(422));
    there.own(stage.far.config_map("d", "2")).await.unwrap_err();
    let pruned = turn.prune_all().await;
    assert!(stage.far.has("d").await, "the run tried to own it, and pruned {pruned:?}");
}

async fn a_cluster_that_could_not_be_opened_for_a_bad_name_keeps_its_children(stage: Stage) {
    let (_puppet, turn) = after_a_remote_child(&stage).await;
    let error = turn.cluster(far_of(&stage).namespaces([stage.namespace.as_str(), "Web Shop"])).await.unwrap_err();
    let pruned = turn.prune_all().await;
    assert!(stage.far.has("d").await, "pruned {pruned:?} after: {error}");
}

async fn a_cluster_whose_read_failed_keeps_its_children(stage: Stage) {
    let (_puppet, turn) = after_a_remote_child(&stage).await;
    stage.far.other.patch::<Secret>(stage.key("source"), Patch::apply(json!({}))).await.unwrap();
    let there = turn.cluster(far_of(&stage).cache(Watch::<Secret>::new().metadata_only())).await.unwrap();
    let _refusal = stage.far.proxy.respond(Match::get("secrets"), Reply::status(403));
    let error = there.get::<Secret>("source").await.unwrap_err();
    let pruned = turn.prune_all().await;
    assert!(stage.far.has("d").await, "pruned {pruned:?} after: {error}");
}

async fn a_read_of_a_missing_kind_does_not_stop_the_pruning_of_others(stage: Stage) {
    let (_puppet, turn) = after_a_remote_child(&stage).await;
    let there = turn.cluster(far_of(&stage)).await.unwrap();
    fails(there.list::<DynamicObject>().kind(&stage.loose_kind().0).await, ErrorKind::UnknownKind, "");
    assert_eq!(turn.prune_all().await.unwrap(), 1);
}

async fn a_secret_that_is_a_child_is_pruned_after_the_children_that_it_leads_to(stage: Stage) {
    let mut puppet = Puppet::start(&stage, &["a"], |it| it.owns::<Secret>().owns_remotely()).await;
    let turn = puppet.next("a").await;
    let data = stage.stored::<Secret>("far").await.unwrap().data.clone();
    turn.own(Secret { metadata: stage.meta("mine"), data, ..Secret::default() }).await.unwrap();
    let there = turn.cluster(Remote::secret("mine", "value").namespaces([&stage.namespace])).await.unwrap();
    there.own(stage.far.config_map("d", "1")).await.unwrap();
    turn.done();
    stage.other_touches("a").await;
    let turn = puppet.next("a").await;
    let pruned = turn.prune_all().await;
    assert!(!stage.far.has("d").await, "{pruned:?}");
}

async fn an_index_of_a_remote_cache_works_whoever_started_the_watch(stage: Stage) {
    static BY_VALUE: Index<ConfigMap> = Index::new("value", |map| vec![value(map).into()]);
    let (_puppet, turn) = after_a_remote_child(&stage).await;
    let there = turn.cluster(far_of(&stage).cache(Watch::<ConfigMap>::new().index(&BY_VALUE))).await.unwrap();
    assert_eq!(names(there.list::<ConfigMap>().index(&BY_VALUE, "1").await), ["d"]);
}

async fn a_view_in_another_cluster_wakes_its_reader(stage: Stage) {
    static VALUE: View<ConfigMap, String> = View::new("value", |map| value(map).into());
    stage.far.other_puts("d", "1").await;
    let mut puppet = roaming(&stage).await;
    for (now, next) in [("1", "2"), ("2", "3")] {
        let turn = puppet.next("a").await;
        let there = turn.cluster(far_of(&stage)).await.unwrap();
        assert_eq!(*there.get::<ConfigMap>("d").view(&VALUE).await.unwrap().unwrap(), now);
        turn.done();
        stage.far.other_puts("d", next).await;
    }
}

async fn an_optional_kind_that_another_cluster_lacks_reads_as_empty(stage: Stage) {
    let (mut puppet, (kind, crd)) = (roaming(&stage).await, stage.loose_kind());
    let turn = puppet.next("a").await;
    let optional = Watch::<DynamicObject>::new().kind(&kind).optional();
    let there = turn.cluster(far_of(&stage).cache(optional)).await.unwrap();
    assert!(there.list::<DynamicObject>().kind(&kind).await.unwrap().is_empty());
    turn.done();
    stage.far.cluster.install_crd(crd).await.unwrap();
    stage.far.other.apply(stage.far.dynamic("x", json!({}))).kind(&kind).await.unwrap();
    puppet.next("a").await.done();
}

async fn a_kind_that_is_declared_for_reading_is_owned_and_pruned_under_any_kind(stage: Stage) {
    let _operator = stage.start_composer().await;
    stage.want("a", &[child("v1", "Secret", "s"), child("v1", "Secret", "t")]).await;
    stage.want("a", &[child("v1", "Secret", "s")]).await;
    assert!(stage.stored::<Secret>("t").await.is_none());
    stage.want("a", &[]).await;
    assert!(stage.stored::<Secret>("s").await.is_none());
}

async fn a_kind_that_is_read_in_one_namespace_can_be_owned_in_another_under_any_kind(stage: Stage) {
    let fleet = stage.neighbour().await;
    let kubeconfigs = Access::<Secret>::read().namespaces([&fleet.namespace]);
    let _operator =
        stage.start(operator_of(Controller::new("composer", compose).uses(kubeconfigs).uses(Access::any_kind()))).await;
    stage.ask("a", &[child("v1", "Secret", "s")]).await;
    assert_eq!(stage.says("a", "").await, "done");
}

async fn a_declared_kind_in_another_namespace_is_pruned_under_any_kind(stage: Stage) {
    let (next_door, mut puppet) = (stage.neighbour().await, roaming(&stage).await);
    let old = puppet.next("a").await;
    puppet.operator().add_namespace(&next_door.namespace).await.unwrap();
    old.done();
    let turn = puppet.next("a").await;
    turn.own(next_door.config_map("d", "1")).await.unwrap();
    turn.own(next_door.config_map("e", "1")).await.unwrap();
    turn.done();
    stage.other_touches("a").await;
    let turn = puppet.next("a").await;
    turn.own(next_door.config_map("d", "1")).await.unwrap();
    assert_eq!(turn.prune_all().await.unwrap(), 1);
    drop((turn, puppet));
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
    assert!(!next_door.has("d").await);
}

async fn a_namespace_that_is_forbidden_does_not_fail_the_pruning_in_another(stage: Stage) {
    let (next_door, operator) = (stage.neighbour().await, stage.start_composer().await);
    stage.want("a", &[map("d"), map("e")]).await;
    let _refusal = stage.proxy.respond(Match::resource(MAPS).namespace(&next_door.namespace), Reply::status(403));
    operator.add_namespace(&next_door.namespace).await.unwrap();
    stage.ask("a", &[map("d")]).await;
    assert_eq!((stage.says("a", "").await.as_str(), stage.has("e").await), ("done", false));
}

async fn a_new_namespace_wakes_no_primary_that_stayed_in_its_own(stage: Stage) {
    let (next_door, mut puppet) = (stage.neighbour().await, roaming(&stage).await);
    let turn = puppet.next("a").await;
    turn.get::<ServiceAccount>("robot").await.unwrap();
    turn.done();
    puppet.assert_rests(&stage).await;
    puppet.operator().add_namespace(&next_door.namespace).await.unwrap();
    puppet.assert_rests(&stage).await;
}

async fn a_child_of_an_account_stays_when_its_namespace_leaves(stage: Stage) {
    let (next_door, mut puppet) = (stage.neighbour().await, roaming(&stage).await);
    grant_maps(&next_door, "tenant", json!({"verbs": ["*"]})).await;
    let old = puppet.next("a").await;
    puppet.operator().add_namespace(&next_door.namespace).await.unwrap();
    old.done();
    let turn = puppet.next("a").await;
    let tenant = turn.cluster(Remote::home().as_account(next_door.key("tenant"))).await.unwrap();
    until("the child", async || tenant.own(next_door.config_map("d", "1")).await.is_ok()).await;
    puppet.operator().remove_namespace(&next_door.namespace).await.unwrap();
    turn.done();
    let turn = puppet.next("a").await;
    let pruned = turn.prune_all().await;
    assert!(next_door.has("d").await, "pruned {pruned:?}");
}

async fn a_second_run_once_writes_nothing(stage: Stage) {
    stage.ask("a", &[map("d"), map("d").at("far"), child("v1", "ServiceAccount", "robot")]).await;
    let (client, controller) = (stage.uncached().await, composer());
    let first = controller.run_once(&client, stage.key("a")).await.unwrap();
    assert!(first.result().is_ok() && stage.far.has("d").await, "{first:?}");
    let second = controller.run_once(&client, stage.key("a")).await.unwrap();
    assert_eq!(second.writes(), 0, "{second:?}");
    stage.ask("a", &[map("e").at("far")]).await;
    let third = controller.run_once(&client, stage.key("a")).await.unwrap();
    assert!(!stage.far.has("d").await && !stage.has("d").await, "{third:?}");
    until("no remote watch", async || stage.far.proxy.open(Match::watch(MAPS)) == 0).await;
}

async fn an_account_is_not_shown_what_others_wrote_beyond_its_watch(stage: Stage) {
    grant_maps(&stage, "tenant", json!({"verbs": ["get", "list", "watch"], "resourceNames": ["d"]})).await;
    let mut puppet = roaming(&stage).await;
    let turn = puppet.next("a").await;
    let only_d = Watch::<ConfigMap>::new().fields("metadata.name=d");
    let tenant = turn.cluster(Remote::home().as_account("tenant").cache(only_d)).await.unwrap();
    until("its watch", async || tenant.get::<ConfigMap>("d").await.is_ok()).await;
    turn.apply(stage.config_map("d", "1")).await.unwrap();
    turn.apply(stage.config_map("e", "1")).await.unwrap();
    assert_eq!(turn.value("e").await.unwrap(), "1");
    assert!(!matches!(tenant.get::<ConfigMap>("e").await, Ok(Some(_))));
    assert!(!matches!(tenant.get::<ConfigMap>("e").ignore_selectors().await, Ok(Some(_))));
    assert_eq!(names(tenant.list::<ConfigMap>().await), ["d"]);
    let nobody = turn.cluster(Remote::home().as_account("nobody")).await.unwrap();
    fails(nobody.apply(stage.config_map("e", "1")).await, ErrorKind::Forbidden, "");
    fails(nobody.patch::<ConfigMap>("e", set_value("1")).await, ErrorKind::Forbidden, "");
    fails(nobody.client().get::<ConfigMap>(stage.key("e")).await, ErrorKind::Forbidden, "");
    fails(nobody.get::<Widget>("a").await, ErrorKind::Forbidden, "");
}

async fn a_controller_added_as_an_account_cannot_act_as_another(stage: Stage) {
    grant_maps(&stage, "tenant", json!({"verbs": ["get", "list", "watch"]})).await;
    grant_maps(&stage, "admin", json!({"verbs": ["*"]})).await;
    stage.other_makes(&["a"]).await;
    let (operator, (controller, mut puppet)) = (stage.start(Operator::new("test")).await, Puppet::new("puppet"));
    let tenant = Remote::home().as_account(stage.key("tenant"));
    operator.add_in(tenant, controller.uses(Access::impersonate())).await.unwrap();
    let turn = puppet.next("a").await;
    let as_admin =
        async { turn.cluster(Remote::home().as_account("admin")).await?.apply(stage.config_map("d", "1")).await };
    as_admin.await.unwrap_err();
}

async fn a_cluster_that_a_controller_abroad_opens_has_its_series(stage: Stage) {
    stage.far.other_makes(&["a"]).await;
    let (operator, (controller, mut puppet)) = (stage.start(Operator::new("test")).await, Puppet::new("puppet"));
    operator.add_in(far_of(&stage), controller).await.unwrap();
    let turn = puppet.next("a").await;
    turn.cluster(Remote::config("third", stage.proxy.config())).await.unwrap();
    let metrics = operator.metrics();
    let series: Vec<_> = metrics.lines().filter(|line| line.starts_with("evenkeel_cluster_up")).collect();
    assert!(series.iter().any(|line| line.contains("third")), "{series:?}");
}

fn holding(name: &str) -> Controller<Widget> {
    Controller::new(name, async |_, _| Ok(Action::done())).finalizer(FINALIZER, async |_, _| Ok(Cleanup::finished()))
}

async fn until_held(rig: &Rig, name: &str) {
    until("the finalizer", async || !rig.stored::<Widget>(name).await.unwrap().finalizers().is_empty()).await;
}

async fn a_removed_controller_does_not_hold_up_a_shared_finalizer(stage: Stage) {
    let operator = stage.start(operator_of(holding("stays"))).await;
    let cleanups = Arc::new(AtomicUsize::new(0));
    let counted = cleanups.clone();
    let slow = Controller::<Widget>::new("goes", async |_, _| Ok(Action::done())).finalizer(FINALIZER, move |_, _| {
        counted.fetch_add(1, Relaxed);
        async { Err("not yet".into()) }
    });
    let added = operator.add(slow).await.unwrap();
    stage.other_makes(&["a", "b"]).await;
    until_held(&stage, "a").await;
    until_held(&stage, "b").await;
    until("all runs", async || runs(&operator) >= 4.0).await;
    stage.delete_widget("a").await;
    until("both cleanups", async || cleanups.load(Relaxed) > 2).await;
    added.remove().await.unwrap();
    stage.delete_widget("b").await;
    stage.until_widget_is_gone("b").await;
    until("the deletion that was under way", async || stage.stored::<Widget>("a").await.is_none()).await;
}

async fn one_finalizer_in_two_clusters_is_released_in_each(stage: Stage) {
    let operator = stage.start(operator_of(holding("here"))).await;
    operator.add_in(far_of(&stage), holding("there")).await.unwrap();
    for rig in [&stage.home, &stage.far] {
        rig.other_makes(&["a"]).await;
        until_held(rig, "a").await;
    }
    for rig in [&stage.home, &stage.far] {
        rig.delete_widget("a").await;
        rig.until_widget_is_gone("a").await;
    }
}

type Crd = evenkeel::k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// Has the Widget `a` own a custom resource in the other cluster.
async fn own_a_blob(stage: &Stage) -> Crd {
    let (kind, crd) = stage.loose_kind();
    stage.far.cluster.install_crd(crd.clone()).await.unwrap();
    stage.want("a", &[child(kind.api_version(), kind.name(), "x").at("far")]).await;
    until("its watch", async || stage.far.proxy.open(Match::watch("blobs")) > 0).await;
    crd
}

async fn uninstall(rig: &Rig, crd: &Crd) {
    rig.other.delete::<Crd>(crd.name_any()).await.unwrap();
    until("the CRD to go", async || rig.other.get::<Crd>(crd.name_any()).await.unwrap().is_none()).await;
}

/// The CRD is back before the watch has tried again, so only the write has found the kind missing.
async fn a_child_comes_back_with_its_crd(stage: Stage) {
    let _operator = stage.start_composer().await;
    let crd = own_a_blob(&stage).await;
    let slow = [Match::watch("blobs"), Match::list("blobs"), Match::patch("blobs")];
    let [watches, lists, writes] = slow.map(|requests| stage.far.proxy.delay_request(requests));
    uninstall(&stage.far, &crd).await;
    writes.lift();
    stage.says("a", "cannot apply Blob").await;
    stage.far.cluster.install_crd(crd).await.unwrap();
    watches.lift();
    lists.lift();
    stage.says("a", "done").await;
}

async fn a_primary_goes_though_the_crd_of_its_remote_child_went_first(stage: Stage) {
    let _operator = stage.start(operator_of(retrying_composer())).await;
    uninstall(&stage.far, &own_a_blob(&stage).await).await;
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
}

async fn a_child_is_pruned_after_its_version_has_gone(stage: Stage) {
    let (_operator, (kind, mut crd)) = (stage.start(operator_of(retrying_composer())).await, stage.loose_kind());
    stage.cluster.install_crd(crd.clone()).await.unwrap();
    stage.want("a", &[child(kind.api_version(), "Blob", "x"), child(kind.api_version(), "Blob", "y")]).await;
    let mut second = crd.spec.versions[0].clone();
    (second.name, crd.spec.versions[0].served, crd.spec.versions[0].storage) = ("v2".into(), false, false);
    crd.spec.versions.push(second);
    stage.other.patch::<Crd>(crd.name_any(), Patch::merge(json!({"spec": crd.spec}))).await.unwrap();
    let new = Kind::namespaced(&format!("{}/v2", kind.group()), "Blob", "blobs");
    stage.want("a", &[child(new.api_version(), "Blob", "x")]).await;
    assert_eq!(names(stage.other.list::<DynamicObject>().kind(&new).namespace(&stage.namespace).await), ["x"]);
    stage.want("a", &[]).await;
    assert!(stage.other.list::<DynamicObject>().kind(&new).namespace(&stage.namespace).await.unwrap().is_empty());
}

async fn no_odd_kubeconfig_shows_its_credential(stage: Stage) {
    const HIDDEN: &str = "hunter2hunter2";
    let mut puppet = roaming(&stage).await;
    let (turn, config) = (puppet.next("a").await, stage.far.proxy.config());
    let (scheme, host) = (config.cluster_url.scheme_str().unwrap(), config.cluster_url.authority().unwrap());
    let _outage = stage.far.proxy.respond(Match::any(), Reply::status(503));
    let mut shown = Vec::new();
    let oddities = [
        ("/clusters/0/cluster/server", json!(format!("{scheme}://admin:{HIDDEN}@{host}"))),
        ("/clusters/0/cluster/server", json!(format!("ftp://admin:{HIDDEN}@{host}"))),
        ("/clusters/0/cluster/server", json!(format!("admin:{HIDDEN}@{host}"))),
        ("/clusters/0/cluster/server", json!(format!("{scheme}://{host}/?token={HIDDEN}"))),
        ("/users/0/user", json!({"token": [HIDDEN]})),
        ("/users/0/user", json!(HIDDEN)),
        ("/users/0/user", json!({"client-key-data": format!("{HIDDEN}!"), "client-certificate-data": HIDDEN})),
        ("/users/0/user", json!({"client-key-data": HIDDEN})),
        ("/current-context", json!("other")),
        ("/contexts/0/context/user", json!("other")),
        ("", json!(HIDDEN)),
    ];
    for (n, (part, odd)) in oddities.into_iter().enumerate() {
        let (mut file, name) = (kubeconfig(&config), format!("odd-{n}"));
        *file.pointer_mut(part).unwrap() = odd;
        stage.put_secret(&name, file.to_string()).await;
        until("the Secret", async || turn.get::<Secret>(name.as_str()).await.unwrap().is_some()).await;
        let error = turn.cluster(Remote::secret(name, "value")).await.unwrap_err();
        shown.push(format!("{error} {error:?}"));
    }
    shown.push(puppet.operator().metrics());
    shown.retain(|text| text.contains(HIDDEN));
    assert!(shown.is_empty(), "{shown:#?}");
}

/// Templates leave such fields, and kubectl takes an empty one for none.
async fn a_kubeconfig_with_empty_paths_works_as_with_kubectl(stage: Stage) {
    let (_operator, mut file) = (stage.start_composer().await, kubeconfig(&stage.far.proxy.config()));
    file["clusters"][0]["cluster"]["certificate-authority"] = json!("");
    file["users"][0]["user"]["client-key"] = json!("");
    stage.put_secret("templated", file.to_string()).await;
    stage.ask("a", &[map("d").at("templated")]).await;
    assert_eq!(stage.says("a", "").await, "done");
}

async fn a_cluster_scoped_primary_has_children_anywhere(stage: Stage) {
    type ClusterRole = evenkeel::k8s_openapi::api::rbac::v1::ClusterRole;
    let (remote, child) = (far_of(&stage), stage.config_map("d", "1"));
    let controller = Controller::new("roles", move |role: Arc<ClusterRole>, cx: Context<ClusterRole>| {
        let (remote, child) = (remote.clone(), child.clone());
        async move {
            if !role.labels().contains_key("far-only") {
                cx.own(child.clone()).await?;
            }
            cx.cluster(remote).await?.own(child).await?;
            cx.prune_all().await?;
            Ok(Action::done())
        }
    });
    let (name, mine) = (&stage.namespace, Watch::<ClusterRole>::new().labels([("of", stage.namespace.as_str())]));
    let _operator =
        stage.start(Operator::new("test").controller(controller.cache(mine).uses(Access::any_kind()))).await;
    stage.other.patch::<ClusterRole>(name, Patch::apply(json!({"metadata": {"labels": {"of": name}}}))).await.unwrap();
    stage.far.until_it_has("d", true).await;
    stage.other.patch::<ClusterRole>(name, set_label("far-only", "yes")).await.unwrap();
    stage.until_it_has("d", false).await;
    stage.other.delete::<ClusterRole>(name).await.unwrap();
    stage.far.until_it_has("d", false).await;
}

async fn a_dry_run_in_another_cluster_records_nothing(stage: Stage) {
    let mut puppet = roaming(&stage).await;
    let turn = puppet.next("a").await;
    let there = turn.cluster(far_of(&stage)).await.unwrap();
    there.own(stage.far.config_map("d", "1")).dry_run().await.unwrap();
    assert_eq!(turn.prune_all().await.unwrap(), 0);
    assert!(stage.stored::<Widget>("a").await.unwrap().annotations().is_empty() && !stage.far.has("d").await);
}

fn opener(name: &str) -> Controller<Widget> {
    Controller::new(name, async |_, cx: Context<Widget>| {
        cx.cluster(Remote::secret("far", "value")).await?.get::<ConfigMap>("d").await?;
        Ok(Action::done())
    })
    .backoff(60 * MINUTE, 60 * MINUTE)
}

/// Waits for rest, and fails at once if runs only go on.
async fn assert_few_runs(operator: &Handle) {
    let began = Instant::now();
    until("half a minute, or too many runs", async || runs(operator) > 50.0 || began.elapsed() > MINUTE / 2).await;
    assert!(runs(operator) <= 50.0, "{} runs in {:?}", runs(operator), began.elapsed());
}

#[test]
fn a_controller_whose_cache_lacks_the_secret_does_not_take_the_cluster_from_another() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        stage.other_makes(&["a"]).await;
        let blind = opener("blind").cache(Watch::<Secret>::new().labels("app=web"));
        let operator = stage.start(operator_of(opener("seeing").reads::<Secret>()).controller(blind)).await;
        assert_few_runs(&operator).await;
        let events = stage.events("ReconcileFailed").await;
        let said: Vec<_> = events.iter().map(|it| (&it.reporting_component, &it.message)).collect();
        assert_eq!(metric(&operator, "evenkeel_cluster_up"), 1.0, "{said:#?}");
    });
}

#[test]
fn a_read_of_a_missing_kind_runs_again_within_five_seconds_of_its_coming() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        stage.other_makes(&["a"]).await;
        let mut waits = Vec::new();
        for n in 0..4 {
            let (kind, crd) = stage.neighbour().await.loose_kind();
            let found = Arc::new(AtomicUsize::new(0));
            let seen = found.clone();
            let controller = Controller::new("reader", move |_, cx: Context<Widget>| {
                let (kind, seen) = (kind.clone(), seen.clone());
                async move {
                    seen.fetch_add(cx.get::<DynamicObject>("x").kind(&kind).await.is_ok().into(), Relaxed);
                    Ok(Action::done())
                }
            });
            let operator = stage.start(operator_of(controller.uses(Access::any_kind()))).await;
            cluster.advance(5 * MINUTE + n * 7 * SECOND).await;
            stage.cluster.install_crd(crd).await.unwrap();
            let came = Instant::now();
            until("a run", async || found.load(Relaxed) > 0).await;
            waits.push(came.elapsed());
            operator.stop().await.unwrap();
        }
        assert!(waits.iter().all(|wait| *wait < 7 * SECOND), "{waits:?}");
    });
}

#[test]
fn an_account_that_lost_its_right_is_refused_within_the_request_timeout() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        grant_maps(&stage, "tenant", json!({"verbs": ["*"]})).await;
        let _operator = stage.start_composer().await;
        stage.want("a", &[map("d").by("tenant")]).await;
        stage.other.delete::<RoleBinding>(stage.key("tenant")).await.unwrap();
        cluster.advance(MINUTE).await;
        stage.ask("a", &[map("d").by("tenant"), map("d").by("tenant")]).await;
        assert!(stage.says("a", "").await.contains("Forbidden"));
        cluster.advance(10 * MINUTE).await;
        grant_maps(&stage, "tenant", json!({"verbs": ["*"]})).await;
        let granted = Instant::now();
        stage.says("a", "done").await;
        assert!(granted.elapsed() < 32 * SECOND, "{:?}", granted.elapsed());
    });
}

#[test]
fn a_run_that_times_out_without_a_worker_costs_none() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let operator = stage.start(operator_of(composer().workers(1).timeout(2 * SECOND))).await;
        let silence = stage.far.proxy.mute(Match::any());
        for name in ["a", "b", "c"] {
            stage.ask(name, &[map(name).at("far")]).await;
        }
        cluster.advance(MINUTE).await;
        stage.want("home", &[map("d")]).await;
        until("rest", async || is_idle(&operator)).await;
        silence.lift();
    });
}

#[test]
fn a_client_that_outlives_its_run_works_once_the_cluster_is_back() {
    simulate(async |cluster| {
        let stage = Stage::simulated().await;
        let mut puppet = roaming(&stage).await;
        let turn = puppet.next("a").await;
        let client = turn.cluster(far_of(&stage)).await.unwrap().client();
        turn.done();
        let outage = stage.far.proxy.respond(Match::any(), Reply::status(503));
        // This run only looks after its background work.
        puppet.next("a").await.done();
        cluster.advance(5 * MINUTE).await;
        outage.lift();
        cluster.advance(5 * MINUTE).await;
        client.get::<ConfigMap>(stage.key("d")).await.unwrap();
    });
}

#[test]
fn any_kind_works_while_the_selector_matches_no_namespace() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let counts = Arc::new(AtomicUsize::new(0));
        let seen = counts.clone();
        let controller = Controller::new("all", move |_, cx: Context<Namespace>| {
            let seen = seen.clone();
            async move {
                let count = cx.list::<ConfigMap>().all_namespaces().count().await?;
                seen.store(count + 1, Relaxed);
                Ok(Action::done())
            }
        });
        stage.other_puts("d", "1").await;
        let controller = controller.uses(Access::any_kind()).backoff(60 * MINUTE, 60 * MINUTE);
        let _operator = Operator::new("test").controller(controller).start(stage.by_selector()).await.unwrap();
        until("an empty list", async || counts.load(Relaxed) == 1).await;
        stage.select(&stage.namespace, true).await;
        until("a longer one", async || counts.load(Relaxed) > 1).await;
    });
}

#[test]
fn a_controller_that_is_syncing_follows_a_new_namespace() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let (next_door, operator) = (stage.neighbour().await, stage.start(Operator::new("test")).await);
        let refusal = stage.proxy.respond(Match::list(WIDGETS).namespace(&stage.namespace), Reply::status(403));
        operator.add(holding("late")).await.unwrap();
        refusal.wait_hits(1).await;
        operator.add_namespace(&next_door.namespace).await.unwrap();
        operator.remove_namespace(&stage.namespace).await.unwrap();
        next_door.other_makes(&["a"]).await;
        until_held(&next_door, "a").await;
    });
}

#[test]
fn a_namespace_that_cannot_sync_does_not_keep_an_added_controller_from_the_others() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let (next_door, operator) = (stage.neighbour().await, stage.start(operator_of(composer())).await);
        let _refusal = stage.proxy.respond(Match::list(WIDGETS).namespace(&next_door.namespace), Reply::status(403));
        operator.add_namespace(&next_door.namespace).await.unwrap();
        stage.want("a", &[]).await;
        operator.add(holding("late")).await.unwrap();
        until_held(&stage, "a").await;
    });
}

#[test]
fn a_selected_namespace_that_cannot_sync_does_not_keep_a_restart_from_the_others() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        let next_door = stage.neighbour().await;
        let _refusal = stage.proxy.respond(Match::list(WIDGETS).namespace(&next_door.namespace), Reply::status(403));
        stage.select(&stage.namespace, true).await;
        stage.select(&next_door.namespace, true).await;
        let operator = operator_of(composer()).start(stage.by_selector()).await.unwrap();
        operator.ready().await.unwrap();
        stage.want("a", &[]).await;
    });
}

/// The Widget wants the one child in each way in turn, and it stays the same object.
async fn assert_passes(stage: &Stage, ways: &[Wanted]) {
    grant_maps(stage, "one", json!({"verbs": ["*"]})).await;
    grant_maps(stage, "two", json!({"verbs": ["*"]})).await;
    stage.put_kubeconfig("itself", &stage.proxy.config()).await;
    let _operator = stage.start(operator_of(retrying_composer())).await;
    for way in ways {
        stage.want("a", std::slice::from_ref(way)).await;
        assert_eq!(stage.proxy.count(Match::delete(MAPS)), 0, "{way:?}");
    }
    stage.want("a", &[]).await;
    assert!(!stage.has("d").await);
}

async fn a_child_passes_from_the_operator_to_an_account(stage: Stage) {
    assert_passes(&stage, &[map("d"), map("d").by("one")]).await;
}

async fn a_child_passes_from_an_account_to_another_and_to_the_operator(stage: Stage) {
    assert_passes(&stage, &[map("d").by("one"), map("d").by("two"), map("d")]).await;
}

async fn a_child_is_kept_when_its_own_cluster_comes_to_be_named_by_a_secret(stage: Stage) {
    assert_passes(&stage, &[map("d"), map("d").at("itself")]).await;
}

/// Two namespaces may each have a primary that calls its cluster `edge`. A refusal would do.
async fn a_run_never_writes_to_the_cluster_of_another_configuration(stage: Stage) {
    let mut puppet = Puppet::start(&stage, &["a", "b"], |it| it.workers(2)).await;
    let (a, b) = puppet.both().await;
    let write = async |turn: &Context<Widget>, rig: &Rig, name| {
        turn.cluster(Remote::config("edge", rig.proxy.config())).await?.apply(rig.config_map(name, "1")).await
    };
    let _ = tokio::join!(write(&a, &stage.far, "for-far"), write(&b, &stage.home, "for-home"));
    assert_eq!((stage.has("for-far").await, stage.far.has("for-home").await), (false, false));
}

async fn a_deployment_is_scaled_in_another_cluster_and_at_home(stage: Stage) {
    type Deployment = evenkeel::k8s_openapi::api::apps::v1::Deployment;
    let mut puppet = roaming(&stage).await;
    let turn = puppet.next("a").await;
    let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": pod}});
    for (rig, remote) in [(&stage.far, far_of(&stage)), (&stage.home, Remote::home())] {
        rig.other.patch::<Deployment>(rig.key("web"), Patch::apply(spec.clone())).await.unwrap();
        let there = turn.cluster(remote).await.unwrap();
        there.get::<Deployment>("web").await.unwrap().unwrap();
        let _lag = rig.proxy.hold(Match::watch("deployments"));
        there.scale::<Deployment>("web", 3).await.unwrap();
        let read = there.get::<Deployment>("web").await.unwrap().unwrap();
        assert_eq!(read.spec.as_ref().unwrap().replicas, Some(3));
    }
}

async fn a_controller_whose_cluster_is_silent_is_removed(stage: Stage) {
    let operator = stage.start(Operator::new("test")).await;
    let silence = stage.far.proxy.mute(Match::list(WIDGETS));
    let added = operator.add_in(far_of(&stage), holding("there")).await.unwrap();
    until("its list", async || stage.far.proxy.count(Match::resource(WIDGETS)) > 0).await;
    tokio::time::timeout(PATIENCE, added.remove()).await.unwrap().unwrap();
    drop(silence);
    until("its series to go", async || !operator.metrics().contains("evenkeel_cluster_up{")).await;
}

async fn two_controllers_keep_their_remote_children_of_one_primary_apart(stage: Stage) {
    let (mut one, mut two) = Puppet::pair(&stage, |it| it.reads::<Secret>().owns_remotely()).await;
    let (first, second) = (one.next("a").await, two.next("a").await);
    let own = async |turn: &Context<Widget>, name| {
        turn.cluster(far_of(&stage)).await?.own(stage.far.config_map(name, "1")).await?;
        turn.prune_all().await
    };
    let (d, e) = tokio::join!(own(&first, "d"), own(&second, "e"));
    assert_eq!((d.unwrap(), e.unwrap()), (0, 0));
    drop((first, second, one, two));
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
    assert!(!stage.far.has("d").await && !stage.far.has("e").await);
}

#[tokio::test]
async fn a_kind_that_cannot_be_watched_fails_with_the_cause() {
    let stage = Stage::real().await;
    let _operator = stage.start_composer().await;
    stage.ask("a", &[child("v1", "Binding", "b"), map("d")]).await;
    stage.says("a", "HTTP 405").await;
    stage.ask("a", &[child("v1", "ComponentStatus", "b"), map("d")]).await;
    stage.says("a", "HTTP 405").await;
    stage.ask("a", &[map("d")]).await;
    assert_eq!(stage.says("a", "").await, "done");
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
}

/// As YAML's `token: |` leaves it, or `echo` without `-n`.
async fn put_a_token_with_a_newline(stage: &Stage, secret: &str) {
    let mut file = kubeconfig(&stage.far.proxy.config());
    let token = &mut file["users"][0]["user"]["token"];
    *token = format!("{}\n", token.as_str().unwrap()).into();
    stage.put_secret(secret, file.to_string()).await;
}

#[tokio::test]
async fn a_token_that_ends_in_a_newline_is_used_or_refused_by_name() {
    let stage = Stage::real().await;
    put_a_token_with_a_newline(&stage, "saved").await;
    let mut puppet = roaming(&stage).await;
    if let Err(error) = puppet.next("a").await.cluster(Remote::secret("saved", "value")).await {
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains("token"), "{error:?}");
    }
}

#[tokio::test]
async fn an_added_controller_outlasts_a_token_that_ends_in_a_newline() {
    let stage = Stage::real().await;
    let operator = stage.start(Operator::new("test")).await;
    operator.add_in(far_of(&stage), holding("there")).await.unwrap();
    stage.far.other_makes(&["a"]).await;
    until_held(&stage.far, "a").await;
    let mended = async {
        put_a_token_with_a_newline(&stage, "far").await;
        until("the refusal", async || metric(&operator, "evenkeel_cluster_up") == 0.0).await;
        stage.put_kubeconfig("far", &stage.far.proxy.config()).await;
        stage.far.other_makes(&["b"]).await;
        until_held(&stage.far, "b").await;
    };
    tokio::select! {
        () = mended => {}
        ended = operator.join() => panic!("the operator has ended: {ended:?}"),
    }
}
