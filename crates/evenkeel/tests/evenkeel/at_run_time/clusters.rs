//! Children in other clusters.

use super::*;
use evenkeel::{Trigger, k8s_openapi::api::core::v1::ServiceAccount};

on_both!(
    a_remote_child_is_kept_skipped_and_deleted_like_any_other,
    a_run_reads_its_remote_writes_back_and_is_woken_by_remote_changes_alone,
    children_follow_the_spec_to_another_cluster,
    a_second_secret_for_one_cluster_costs_no_child,
    new_credentials_cost_no_list_and_no_write,
    a_primary_whose_secret_has_gone_says_why_it_waits,
    a_remote_child_is_no_stray_to_the_same_operator_beside_it,
);

async fn a_remote_child_is_kept_skipped_and_deleted_like_any_other(stage: Stage) {
    let (operator, far) = (stage.start_composer().await, &stage.far);
    stage.want("a", &[map("d").at("far"), map("e").at("far")]).await;
    assert!(far.has("d").await && !stage.has("d").await);
    far.other_deletes("d").await;
    far.until_it_has("d", true).await;
    assert!(operator.metrics().contains(&format!(r#"evenkeel_cluster_up{{cluster="{}/far"}} 1"#, stage.namespace)));
    operator.stop().await.unwrap();

    let (_operator, applies) = (stage.start_composer().await, far.proxy.count(Match::patch(MAPS)));
    stage.want("a", &[map("d").at("far")]).await;
    assert_eq!((far.has("e").await, far.proxy.count(Match::patch(MAPS))), (false, applies));
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
    assert!(!far.has("d").await);
}

async fn a_run_reads_its_remote_writes_back_and_is_woken_by_remote_changes_alone(stage: Stage) {
    let every_map = Trigger::on(|map: &ConfigMap| (map.name_any() == "unread").then(|| Key::from("a")));
    let mut puppet = Puppet::start(&stage, &["a"], |it| it.reads::<Secret>().watches(every_map)).await;
    let (turn, far) = (puppet.next("a").await, &stage.far);
    let there = turn.cluster(Remote::secret("far", "value").namespaces([&stage.namespace])).await.unwrap();
    assert!(there.get::<ConfigMap>("d").await.unwrap().is_none());
    fails(there.own(far.config_map("e", "1")).await, ErrorKind::Undeclared, ".owns_remotely()");
    let lag = far.proxy.hold(Match::watch(MAPS));
    there.apply(far.config_map("d", "1")).await.unwrap();
    assert_eq!(value(&there.get::<ConfigMap>("d").await.unwrap().unwrap()), "1");
    assert_eq!((turn.value("d").await, far.proxy.count(Match::get(MAPS))), (None, 0));
    lag.lift();
    far.other_puts("unread", "1").await;
    far.other_puts("barrier", "1").await;
    until("the barrier", async || there.get::<ConfigMap>("barrier").untracked().await.unwrap().is_some()).await;
    turn.done();
    puppet.assert_rests(&stage).await;
    far.other_puts("d", "2").await;
    puppet.next("a").await.done();
}

async fn children_follow_the_spec_to_another_cluster(stage: Stage) {
    let operator = stage.start_composer().await;
    stage.want("a", &[map("d").at("far")]).await;
    operator.stop().await.unwrap();
    stage.ask("a", &[map("d")]).await;
    let _operator = stage.start_composer().await;
    stage.says("a", "done").await;
    assert!(stage.has("d").await && !stage.far.has("d").await);
}

async fn a_second_secret_for_one_cluster_costs_no_child(stage: Stage) {
    let _operator = stage.start_composer().await;
    stage.put_kubeconfig("renamed", &stage.far.proxy.config()).await;
    stage.want("a", &[map("d").at("far")]).await;
    stage.want("a", &[map("d").at("renamed")]).await;
    assert_eq!(stage.far.proxy.count(Match::delete(MAPS)), 0);
    stage.other.delete::<Secret>(stage.key("far")).await.unwrap();
    stage.delete_widget("a").await;
    stage.until_widget_is_gone("a").await;
    assert!(!stage.far.has("d").await);
}

async fn new_credentials_cost_no_list_and_no_write(stage: Stage) {
    let far = &stage.far;
    let log_in = async |name: &str| {
        let rule = serde_json::from_value(json!({"apiGroups": [""], "resources": ["*"], "verbs": ["*"]})).unwrap();
        let identity = far.cluster.identity(name, [rule]).await.unwrap();
        let mut config = far.proxy.config();
        config.auth_info = identity.config().auth_info;
        stage.put_kubeconfig("far", &config).await;
        identity
    };
    let (first, operator) = (log_in("first").await, stage.start_composer().await);
    stage.want("a", &[map("d").at("far")]).await;
    until("rest", async || is_idle(&operator)).await;
    let (writes, before) = (stage.proxy.count(Match::writes()), runs(&operator));

    let _second = log_in("second").await;
    until("a run", async || runs(&operator) > before).await;
    first.revoke(None).await.unwrap();
    let watches = far.proxy.count(Match::watch(MAPS));
    far.proxy.end_watches(Match::watch(MAPS));
    until("a new watch", async || far.proxy.count(Match::watch(MAPS)) > watches).await;
    assert_eq!((far.proxy.count(Match::writes()), stage.proxy.count(Match::writes())), (1, writes));
    far.other_deletes("d").await;
    far.until_it_has("d", true).await;
    assert_eq!(far.proxy.count(full_lists()), 1);
}

async fn a_primary_whose_secret_has_gone_says_why_it_waits(stage: Stage) {
    let _operator = stage.start_composer().await;
    for name in ["patient", "impatient"] {
        stage.want(name, &[map(name).at("far"), child("v1", "ServiceAccount", name).at("far")]).await;
    }
    stage.other.delete::<Secret>(stage.key("far")).await.unwrap();
    stage.says("patient", "does not exist").await;
    stage.says("impatient", "does not exist").await;
    stage.delete_widget("patient").await;
    stage.delete_widget("impatient").await;
    until("a reason and a remedy", async || {
        let events = stage.events("ReconcileFailed").await;
        let mut messages = events.iter().filter_map(|event| event.message.as_ref());
        messages.any(|it| it.contains("abandon those children") && it.contains("/far does not exist; make it"))
    })
    .await;

    stage.other_patches::<Widget>("impatient", json!({"metadata": {"annotations": null}})).await;
    stage.until_widget_is_gone("impatient").await;
    stage.put_kubeconfig("far", &stage.far.proxy.config()).await;
    stage.until_widget_is_gone("patient").await;
    assert!(!stage.far.has("patient").await && stage.far.stored::<ServiceAccount>("patient").await.is_none());
    assert!(stage.far.has("impatient").await);
}

async fn a_remote_child_is_no_stray_to_the_same_operator_beside_it(stage: Stage) {
    let _operator = stage.start_composer().await;
    stage.want("a", &[map("d").at("far")]).await;
    // A true stray. By its second deletion, all that was there at the start has been looked at.
    let mut stray = (*stage.far.stored::<ConfigMap>("d").await.unwrap()).clone();
    let mark = stray.annotations()["evenkeel.dev/owner"].replace(r#","remote":true"#, "").replace("/d\"", "/z\"");
    stray.annotations_mut().insert("evenkeel.dev/owner".into(), mark);
    (stray.metadata.name, stray.metadata.uid, stray.metadata.resource_version) = (Some("z".into()), None, None);

    let _beside = stage.far.start(operator_of(composer().uses(Access::<ConfigMap>::own().by_label()))).await;
    for _ in 0..2 {
        stage.far.other.apply(stray.clone()).field_manager("test/composer").await.unwrap();
        stage.far.until_it_has("z", false).await;
    }
    assert_eq!(stage.far.proxy.count(Match::delete(MAPS).name("d")), 0);
}

#[test]
fn a_write_to_another_cluster_is_behind_the_fence() {
    simulate(async |_| {
        let stage = Stage::simulated().await;
        stage.other_makes(&["a"]).await;
        let (controller, mut puppet) = Puppet::new("puppet");
        let operator = operator_of(controller).start(stage.options().leader_elect(true)).await.unwrap();
        let turn = puppet.next("a").await;
        let there = turn.cluster(Remote::config("far", stage.far.proxy.config())).await.unwrap().client();
        there.apply(stage.far.config_map("before", "1")).await.unwrap();
        let _cut_off = stage.proxy.mute(Match::resource("leases"));
        until("the loss of the Lease", async || !operator.is_leader()).await;
        fails(there.apply(stage.far.config_map("after", "1")).await, ErrorKind::NotLeader, "does not hold the Lease");
    });
}
