//! What pruning takes and what it spares, where kinds and clusters meet.

use super::*;

on_both!(
    a_child_goes_with_its_primary_after_the_remote_namespaces_were_narrowed,
    a_child_whose_own_failed_through_a_renamed_secret_is_spared,
    a_cluster_that_could_not_be_opened_for_a_bad_name_keeps_its_children,
    a_cluster_whose_read_failed_keeps_its_children,
    a_slip_in_a_secrets_name_or_in_a_type_costs_no_child,
    a_secret_that_is_a_child_is_pruned_after_the_children_that_it_leads_to,
    a_kind_that_is_declared_for_reading_is_owned_and_pruned_under_any_kind,
    a_kind_that_is_read_in_one_namespace_can_be_owned_in_another_under_any_kind,
    a_declared_kind_in_another_namespace_is_pruned_under_any_kind,
    a_namespace_that_is_forbidden_does_not_fail_the_pruning_in_another,
    a_child_comes_back_with_its_crd,
    a_primary_goes_though_the_crd_of_its_remote_child_went_first,
    a_child_is_pruned_after_its_version_has_gone,
    a_cluster_scoped_primary_has_children_anywhere,
    a_dry_run_in_another_cluster_records_nothing,
    a_child_passes_from_the_operator_to_an_account,
    a_child_passes_from_an_account_to_another_and_to_the_operator,
    a_child_is_kept_when_its_own_cluster_comes_to_be_named_by_a_secret,
    two_controllers_keep_their_remote_children_of_one_primary_apart,
);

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

async fn a_slip_in_a_secrets_name_or_in_a_type_costs_no_child(stage: Stage) {
    let _operator = stage.start_composer().await;
    stage.want("a", &[map("d").at("far"), map("e"), child("v1", "Secret", "s")]).await;
    for slip in [child("apps/v1", "ConfigMap", "e"), child("v1", "Configmap", "e"), child("", "ConfigMap", "e")] {
        stage.ask("a", &[map("d").at("far"), slip.clone(), child("v1", "Secret", "s")]).await;
        assert!(stage.says("a", "").await != "done" && stage.has("e").await, "{slip:?}");
    }
    stage.ask("a", &[map("d").at("farr"), map("e")]).await;
    stage.says("a", "farr").await;
    assert!(stage.far.has("d").await);
    assert!(stage.stored::<Secret>("s").await.is_none(), "a cluster that the run has used is still pruned");
    stage.want("a", &[]).await;
    assert!(!stage.far.has("d").await && !stage.has("e").await);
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
