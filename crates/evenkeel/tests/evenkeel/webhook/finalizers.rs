//! A webhook's rule does not trap the objects that are older than it.

use super::{gatekeeper, options, start};
use crate::{
    controller::puppet::Puppet,
    support::{Rig, Widget},
};
use evenkeel::{
    Access, Admission, Client, Patch, Review, Verdict,
    k8s_openapi::{
        api::{core::v1::ConfigMap, rbac::v1::PolicyRule},
        apimachinery::pkg::apis::meta::v1::ObjectMeta,
    },
    kube::Resource,
    prelude::*,
};
use evenkeel_test::eventually;
use serde::Deserialize;
use serde_json::{Value, json};

const OURS: &str = "test.evenkeel.dev/ours";

async fn create_held(rig: &Rig, name: &str, finalizers: &[&str]) {
    let mut widget = rig.widget(name);
    widget.finalizers_mut().extend(finalizers.iter().map(|name| name.to_string()));
    rig.other.create(widget).await.unwrap();
}

async fn patch(rig: &Rig, client: &Client, name: &str, patch: Value) -> Result<(), String> {
    client.patch::<Widget>(rig.key(name), Patch::merge(patch)).await.map(drop).map_err(|error| error.to_string())
}

fn release() -> Value {
    json!({"metadata": {"finalizers": null}})
}

fn forbid() -> Admission<Widget> {
    Admission::validate("rule", async |_: Review<Widget>| Ok(Verdict::deny("the new rule")))
        .operations([evenkeel::Operation::Update])
}

#[tokio::test]
async fn the_operator_holds_and_releases_an_object_that_its_own_rule_denies() {
    let rig = Rig::shared().await;
    create_held(&rig, "held", &[OURS]).await;
    // Its edit must not make the release look like more than one.
    let stamp = Admission::mutate("stamp", async |review: Review<Widget>| {
        Ok(review.edit(|widget| widget.spec.size += i64::from(widget.metadata.deletion_timestamp.is_some())))
    });
    let controller = Controller::new("widgets", async |_: Arc<Widget>, _: Context<Widget>| Ok(Action::done()))
        .finalizer(OURS, async |_: Arc<Widget>, _: Context<Widget>| Ok(Cleanup::finished()));
    start(&rig, gatekeeper(&rig).admission(forbid()).admission(stamp).controller(controller), options(&rig)).await;

    rig.other.delete::<Widget>(rig.key("held")).await.unwrap();
    let get = async |name| rig.other.get::<Widget>(rig.key(name)).await.unwrap();
    eventually("the release", async || get("held").await.is_none().then_some(())).await;
    create_held(&rig, "free", &[]).await;
    eventually("the finalizer", async || get("free").await.filter(|widget| widget.finalizers() == [OURS])).await;
}

#[tokio::test]
async fn the_operators_service_account_releases_under_any_field_manager() {
    let rig = Rig::shared().await;
    create_held(&rig, "held", &[OURS]).await;
    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    let account = rig.cluster.identity(&rig.namespace, [serde_json::from_value(rule).unwrap()]).await.unwrap();
    start(&rig, gatekeeper(&rig).admission(forbid()), options(&rig).config(account.config())).await;
    let replica = Client::builder("former-name").config(account.config()).connect().await.unwrap();
    patch(&rig, &replica, "held", release()).await.unwrap();
}

#[tokio::test]
async fn the_rule_still_judges_other_users_and_the_operators_other_changes() {
    let rig = Rig::shared().await;
    create_held(&rig, "held", &[OURS]).await;
    rig.other.delete::<Widget>(rig.key("held")).await.unwrap();
    start(&rig, gatekeeper(&rig).admission(forbid()), options(&rig)).await;
    let rule: PolicyRule =
        serde_json::from_value(json!({"apiGroups": ["*"], "resources": ["widgets"], "verbs": ["*"]})).unwrap();
    let stranger = rig.cluster.identity(&rig.namespace, [rule]).await.unwrap();
    // Anyone may choose the operator's field manager.
    let stranger = Client::builder(&rig.namespace).config(stranger.config()).connect().await.unwrap();
    let itself = Client::builder(&rig.namespace).config(rig.cluster.config()).connect().await.unwrap();

    let more = json!({"metadata": {"finalizers": null}, "spec": {"size": 9}});
    for (client, change) in [(&stranger, release()), (&rig.other, release()), (&itself, more)] {
        assert!(patch(&rig, client, "held", change).await.unwrap_err().contains("the new rule"));
    }
}

#[tokio::test]
async fn anyone_may_release_an_object_that_does_not_decode_if_nothing_else_changes() {
    #[derive(Clone, Deserialize, Resource)]
    #[resource(inherit = Widget)]
    struct Strict {
        metadata: ObjectMeta,
        #[serde(rename = "spec")]
        _spec: std::collections::BTreeMap<String, bool>,
    }
    let rig = Rig::shared().await;
    create_held(&rig, "held", &[OURS]).await;
    let strict = Admission::validate("strict", async |_: Review<Strict>| Ok(Verdict::allow()));
    start(&rig, gatekeeper(&rig).admission(strict.operations([evenkeel::Operation::Update])), options(&rig)).await;

    for change in [
        json!({"metadata": {"finalizers": null}, "spec": {"size": 9}}),
        json!({"metadata": {"finalizers": null, "labels": {"a": "b"}}}),
        json!({"metadata": {"finalizers": ["test.evenkeel.dev/another"]}}),
    ] {
        assert!(patch(&rig, &rig.other, "held", change).await.unwrap_err().contains("does not decode"));
    }
    rig.other.delete::<Widget>(rig.key("held")).await.unwrap();
    patch(&rig, &rig.other, "held", release()).await.unwrap();
    assert!(rig.other.get::<Widget>(rig.key("held")).await.unwrap().is_none());
}

#[tokio::test]
async fn a_stored_object_on_which_the_type_panics_can_be_mended() {
    #[derive(Clone, Deserialize, Resource)]
    #[resource(inherit = Widget)]
    struct Touchy {
        metadata: ObjectMeta,
        #[serde(rename = "spec", deserialize_with = "touchy")]
        _spec: (),
    }
    fn touchy<'de, D: serde::Deserializer<'de>>(spec: D) -> Result<(), D::Error> {
        Value::deserialize(spec).map(|spec| assert_ne!(spec["note"], "bad"))
    }
    let rig = Rig::shared().await;
    create_held(&rig, "old", &[]).await;
    patch(&rig, &rig.other, "old", json!({"spec": {"note": "bad"}})).await.unwrap();
    let touchy = Admission::validate("touchy", async |_: Review<Touchy>| Ok(Verdict::allow()));
    start(&rig, gatekeeper(&rig).admission(touchy), options(&rig)).await;
    patch(&rig, &rig.other, "old", json!({"spec": {"note": "good"}})).await.unwrap();
}

#[tokio::test]
async fn the_operator_holds_an_object_that_its_own_rule_denies_for_its_children_by_label() {
    let (rig, elsewhere) = (Rig::shared().await, Rig::shared().await);
    let (controller, mut puppet) = Puppet::new("puppet");
    let controller = controller.uses(Access::<ConfigMap>::own().by_label().namespaces([&elsewhere.namespace]));
    let _operator = start(&rig, gatekeeper(&rig).admission(forbid()).controller(controller), options(&rig)).await;
    create_held(&rig, "old", &[]).await;
    puppet.next("old").await.own(elsewhere.config_map("copy", "1")).await.unwrap();
}
