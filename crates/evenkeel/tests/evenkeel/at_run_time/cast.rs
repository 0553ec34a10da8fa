//! Controllers and accounts that several tests share.

use super::*;
use evenkeel::k8s_openapi::api::rbac::v1::Role;
use evenkeel::k8s_openapi::api::rbac::v1::RoleBinding;

pub const SECOND: Duration = Duration::from_secs(1);

pub fn far_of(stage: &Stage) -> Remote {
    Remote::secret(stage.key("far"), "value").namespaces([&stage.namespace])
}

/// The Widget `a`, and a controller that may do anything anywhere.
pub async fn roaming(stage: &Stage) -> Puppet {
    Puppet::start(stage, &["a"], |it| it.reads::<Secret>().uses(Access::any_kind()).uses(Access::impersonate())).await
}

/// The run of `a` that follows one which has made `d` in the other cluster.
pub async fn after_a_remote_child(stage: &Stage) -> (Puppet, crate::controller::puppet::Turn) {
    let mut puppet = roaming(stage).await;
    let turn = puppet.next("a").await;
    turn.cluster(far_of(stage)).await.unwrap().own(stage.far.config_map("d", "1")).await.unwrap();
    turn.done();
    stage.other_touches("a").await;
    let turn = puppet.next("a").await;
    (puppet, turn)
}

pub async fn grant_maps(rig: &Rig, account: &str, mut rule: Value) {
    (rule["apiGroups"], rule["resources"]) = (json!([""]), json!([MAPS]));
    let widgets = json!({"apiGroups": [Kind::of::<Widget>().group()], "resources": ["*"], "verbs": ["*"]});
    let binding = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account},
        "subjects": [{"kind": "ServiceAccount", "namespace": rig.namespace, "name": account}]});
    rig.other.patch::<Role>(rig.key(account), Patch::apply(json!({"rules": [rule, widgets]}))).await.unwrap();
    rig.other.patch::<RoleBinding>(rig.key(account), Patch::apply(binding)).await.unwrap();
}

pub fn holding(name: &str) -> Controller<Widget> {
    Controller::new(name, async |_, _| Ok(Action::done())).finalizer(FINALIZER, async |_, _| Ok(Cleanup::finished()))
}

pub async fn until_held(rig: &Rig, name: &str) {
    until("the finalizer", async || !rig.stored::<Widget>(name).await.unwrap().finalizers().is_empty()).await;
}
