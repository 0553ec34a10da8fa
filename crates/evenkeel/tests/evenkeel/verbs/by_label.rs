//! Children that no owner reference can hold: none is stranded, and no stranger is deleted.

use super::*;
use evenkeel::k8s_openapi::api::rbac::v1::ClusterRole;
use evenkeel_test::{Cluster, Scene, Sweep, simulate};

const LABEL: &str = "evenkeel.dev/owner-uid";

/// The Widget `a`, whose controller may own ConfigMaps in the second rig's namespace too.
async fn start(rig: &Rig, elsewhere: &Rig) -> Puppet {
    let (controller, puppet) = Puppet::new("puppet");
    let access = Access::<ConfigMap>::own().by_label().namespaces([&rig.namespace, &elsewhere.namespace]);
    puppet.within(&rig.start(Operator::new("test").controller(controller.uses(access))).await)
}

async fn with_a_child() -> (Rig, Rig, Puppet, Arc<ConfigMap>) {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    rig.other_makes(&["a"]).await;
    let mut puppet = start(&rig, &elsewhere).await;
    let run = puppet.next("a").await;
    let child = run.own(elsewhere.config_map("copy", "1")).await.unwrap();
    run.done();
    (rig, elsewhere, puppet, child)
}

async fn delete_primary(rig: &Rig) {
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    rig.until_gone::<Widget>(rig.key("a")).await;
}

#[tokio::test]
async fn such_a_child_is_skipped_repaired_listed_pruned_and_deleted_with_its_primary() {
    let (rig, elsewhere, mut puppet, child) = with_a_child().await;
    let widget = rig.stored::<Widget>("a").await.unwrap();
    assert_eq!((child.owner_references(), child.labels().get(LABEL)), (&[][..], widget.uid().as_ref()));
    let record: Value = serde_json::from_str(&widget.annotations()[&widget.finalizers()[0]]).unwrap();
    assert_eq!((&record["format"], &record["places"][0]["kind"]), (&json!(1), &json!("ConfigMap")));
    puppet.assert_rests(&rig).await;

    let drift = json!({"data": {"value": "2"}, "metadata": {"labels": {LABEL: null}}});
    elsewhere.other_patches::<ConfigMap>("copy", drift).await;
    let run = puppet.next("a").await;
    let before = rig.proxy.count(Match::writes());
    for _ in 0..2 {
        assert_eq!(run.own(elsewhere.config_map("copy", "1")).await.unwrap().labels(), child.labels());
    }
    assert_eq!(rig.proxy.count(Match::writes()) - before, 1);
    run.own(elsewhere.config_map("spare", "1")).await.unwrap();
    assert_eq!(run.own(rig.config_map("near", "1")).await.unwrap().owner_references().len(), 1);
    assert_eq!(run.list::<ConfigMap>().owned().count().await.unwrap(), 3);
    run.end(Ok(Action::again()));

    let run = puppet.next("a").await;
    run.own(elsewhere.config_map("copy", "other")).create_only().await.unwrap();
    let mut pruned = run.prune::<ConfigMap>().await.unwrap();
    pruned.sort_by_key(|key| key.name().to_owned());
    assert_eq!(pruned, [rig.key("near"), elsewhere.key("spare")]);
    let _held = rig.proxy.hold(Match::watch(MAPS));
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    run.primary_changed().await.unwrap();
    run.done();
    rig.until_gone::<Widget>(rig.key("a")).await;
    assert_eq!(elsewhere.stored::<ConfigMap>("copy").await, None);
}

#[tokio::test]
async fn a_copy_of_the_marks_makes_no_child() {
    let (rig, elsewhere, mut puppet, _) = with_a_child().await;
    let whole = elsewhere.other.get::<ConfigMap>(elsewhere.key("copy")).managed_fields().await.unwrap().unwrap();
    let copy = |name: &str, change: fn(&mut ConfigMap)| {
        let mut copy = ConfigMap::clone(&whole);
        (copy.metadata.name, copy.metadata.uid, copy.metadata.resource_version) = (Some(name.into()), None, None);
        change(&mut copy);
        elsewhere.other.create(copy)
    };
    copy("with-managers", |_| ()).await.unwrap();
    copy("label-alone", |it| (it.metadata.annotations, it.metadata.managed_fields) = (None, None)).await.unwrap();
    elsewhere.other_deletes("copy").await;
    copy("copy", |it| it.metadata.managed_fields = None).await.unwrap();
    let strangers = ["copy", "label-alone", "with-managers"];

    let run = puppet.next("a").await;
    elsewhere.pass_barrier(run.client()).await;
    for name in strangers {
        fails(run.own(elsewhere.config_map(name, "2")).await, ErrorKind::NotOwned, name);
    }
    assert_eq!(run.list::<ConfigMap>().owned().count().await.unwrap(), 0);
    rig.other.delete::<Widget>(rig.key("a")).await.unwrap();
    run.primary_changed().await.unwrap();
    run.done();
    rig.until_gone::<Widget>(rig.key("a")).await;
    puppet.assert_rests(&rig).await;
    assert_eq!(names(rig.other.list::<ConfigMap>().namespace(&elsewhere.namespace).await), strangers);
}

#[tokio::test]
async fn another_primary_cannot_take_it_even_by_adoption() {
    let (rig, elsewhere, mut puppet, _) = with_a_child().await;
    rig.other_makes(&["b"]).await;
    let taken = puppet.next("b").await.own(elsewhere.config_map("copy", "2")).adopt().await;
    fails(taken, ErrorKind::NotOwned, "/a controls it");
}

#[tokio::test]
async fn no_child_is_made_before_its_primary_records_it_or_outside_the_declared_places() {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    rig.other_makes(&["a"]).await;
    let mut puppet = start(&rig, &elsewhere).await;
    let run = puppet.next("a").await;
    let mut outside = rig.config_map("copy", "1");
    outside.metadata.namespace = Some("default".into());
    fails(run.own(outside).await, ErrorKind::Misuse, "by_label()");
    run.own(elsewhere.config_map("copy", "1")).dry_run().await.unwrap();
    assert_eq!(rig.proxy.count(Match::write(WIDGETS)), 0);
    let _refused = rig.proxy.respond(Match::patch(WIDGETS), Reply::status(403));
    fails(run.own(elsewhere.config_map("copy", "1")).await, ErrorKind::Forbidden, "Widget");
    assert_eq!(elsewhere.stored::<ConfigMap>("copy").await, None);
}

#[tokio::test]
async fn a_later_program_that_no_longer_declares_the_kind_still_deletes_them() {
    let (rig, elsewhere, puppet, _) = with_a_child().await;
    puppet.operator().stop().await.unwrap();
    let later = Controller::<Widget>::new("puppet", async |_, _| Ok(Action::done()));
    let _later = rig.start(Operator::new("test").controller(later)).await;
    delete_primary(&rig).await;
    assert_eq!(elsewhere.stored::<ConfigMap>("copy").await, None);
}

#[tokio::test]
async fn a_child_whose_create_lands_after_its_primary_has_gone_is_deleted() {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    rig.other_makes(&["a"]).await;
    let mut puppet = start(&rig, &elsewhere).await;
    let run = puppet.next("a").await;
    run.own(elsewhere.config_map("copy", "1")).await.unwrap();
    run.done();
    let request = rig.proxy.requests(Match::patch(MAPS)).remove(0);
    delete_primary(&rig).await;
    let late = http::Request::patch(format!("{}?{}", request.path(), request.query()))
        .header("content-type", "application/apply-patch+yaml");
    rig.other.kube().request_text(late.body(request.body().to_vec()).unwrap()).await.unwrap();
    rig.until_gone::<ConfigMap>(elsewhere.key("copy")).await;
}

#[tokio::test]
async fn a_child_goes_when_somebody_removes_the_finalizer_whether_or_not_the_operator_runs() {
    for is_running in [true, false] {
        let (rig, elsewhere, puppet, _) = with_a_child().await;
        // Its runs now end at once.
        let operator = puppet.operator().clone();
        drop(puppet);
        let gap = rig.proxy.hold(Match::watch(WIDGETS));
        if !is_running {
            operator.stop().await.unwrap();
        }
        rig.other_patches::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
        delete_primary(&rig).await;
        gap.lift();
        let _successor = if is_running { None } else { Some(start(&rig, &elsewhere).await) };
        rig.until_gone::<ConfigMap>(elsewhere.key("copy")).await;
    }
}

/// Owns as many ClusterRoles as the Widget's size, and holds it by a cleanup of its own too.
fn granting() -> Operator {
    let reconcile = async |widget: Arc<Widget>, cx: Context<Widget>| {
        for n in 0..widget.spec.size {
            let name = format!("{}-{}-{n}", widget.namespace().unwrap_or_default(), widget.name_any());
            cx.own(typed::<ClusterRole>(json!({"metadata": {"name": name, "labels": {"granted": "1"}}}))).await?;
        }
        cx.prune::<ClusterRole>().await?;
        Ok(Action::done())
    };
    let controller = Controller::new("grants", reconcile)
        .finalizer(FINALIZER, async |_, _| Ok(Cleanup::finished()))
        .cache(Watch::<ClusterRole>::new().labels("granted"))
        .uses(Access::<ClusterRole>::own().by_label());
    Operator::new("granting").crd::<Widget>().controller(controller)
}

async fn sweep(cluster: &Cluster, points: usize) {
    let scenario = async |scene: &Scene| {
        let (user, role) = (scene.user(), |name| format!("{}-{name}", scene.namespace()));
        let resize = |name, size| user.patch::<Widget>(scene.key(name), Patch::apply(json!({"spec": {"size": size}})));
        resize("kept", 2).await.unwrap();
        let owner = resize("deleted", 2).await.unwrap();
        let metadata = json!({"name": role("stranger"), "labels": {"granted": "1", LABEL: owner.uid()}});
        user.create::<ClusterRole>(typed(json!({"metadata": metadata}))).await.unwrap();
        scene.settle().await;
        resize("kept", 1).await.unwrap();
        user.delete::<Widget>(scene.key("deleted")).await.unwrap();
        until("the roles to be right", async || {
            let mut roles = names(user.list::<ClusterRole>().labels("granted").await);
            roles.retain(|name| name.starts_with(&role("")));
            roles == [role("kept-0"), role("stranger")]
        })
        .await;
    };
    let account = cluster.install_from(granting()).await.unwrap();
    assert!(Sweep::new(cluster, granting).account(&account).sample(points).run(scenario).await.unwrap() > 0);
}

#[test]
fn no_fault_at_any_write_strands_a_cluster_scoped_child_or_deletes_a_stranger() {
    simulate(async |cluster| sweep(cluster, usize::MAX).await);
}

#[tokio::test]
async fn nor_does_a_sample_of_them_on_a_real_server() {
    sweep(&Cluster::start().await.unwrap(), 1).await;
}
