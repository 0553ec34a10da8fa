//! What a user stores passes through the webhooks whole.

use super::{gatekeeper, options, start};
use crate::support::Rig;
use evenkeel::{
    Admission, Failure, Handle, Operator, Patch, Review, Verdict, Versions,
    k8s_openapi::api::core::v1::ConfigMap,
    kube::{
        Api,
        api::{ApiResource, DynamicObject, PatchParams},
    },
};
use evenkeel_test::eventually;
use serde_json::{Value, json};

/// Two versions of a kind. A CRD has one webhook, so each test needs a kind of its own.
macro_rules! kind {
    ($module:ident, $kind:literal) => {
        mod $module {
            use super::*;

            kind!(@version v1, "v1", $kind, memory: String);
            kind!(@version v2, "v2", $kind, mebibytes: i64);

            /// With `UNIT`, `memory` must end in `Mi`.
            pub fn versions<const UNIT: bool>() -> Versions<v2::Root> {
                let to_hub = |v1::Root { metadata, spec, status }| {
                    let v1::Spec { memory, replicas, note, values } = spec;
                    let mebibytes = memory.strip_suffix(if UNIT { "Mi" } else { "" }).ok_or("no unit")?.parse()?;
                    Ok(v2::Root { metadata, spec: v2::Spec { mebibytes, replicas, note, values }, status })
                };
                let from_hub = |v2::Root { metadata, spec, status }| -> Result<_, Failure> {
                    let v2::Spec { mebibytes, replicas, note, values } = spec;
                    let memory = format!("{mebibytes}{}", if UNIT { "Mi" } else { "" });
                    Ok(v1::Root { metadata, spec: v1::Spec { memory, replicas, note, values }, status })
                };
                Versions::new().version(to_hub, from_hub).stored::<v1::Root>()
            }
        }
    };
    (@version $module:ident, $name:literal, $kind:literal, $field:ident: $type:ty) => {
        pub mod $module {
            use super::{Status, Value, free_form};

            #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
            #[kube(group = "test.evenkeel.dev", version = $name, kind = $kind, root = "Root")]
            #[kube(namespaced, status = "Status")]
            pub struct Spec {
                pub $field: $type,
                pub replicas: i32,
                pub note: Option<String>,
                #[serde(default, skip_serializing_if = "Value::is_null")]
                #[schemars(schema_with = "free_form")]
                pub values: Value,
            }
        }
    };
}

#[derive(Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
pub struct Status {
    ready: bool,
}

fn free_form(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// One object, as kubectl sees it.
struct Subject {
    rig: Rig,
    kind: &'static str,
    _operator: Handle,
}

impl Subject {
    async fn new(kind: &'static str, declare: impl FnOnce(Operator) -> Operator) -> Self {
        let rig = Rig::shared().await;
        let _operator = start(&rig, declare(gatekeeper(&rig)), options(&rig).install_crds(true)).await;
        Self { rig, kind, _operator }
    }

    fn api(&self, version: &str) -> Api<DynamicObject> {
        let kind = kube::core::GroupVersionKind::gvk("test.evenkeel.dev", version, self.kind);
        Api::namespaced_with(self.rig.other.kube(), &self.rig.namespace, &ApiResource::from_gvk(&kind))
    }

    async fn apply(&self, manager: &str, version: &str, spec: Value) -> Result<(), String> {
        let api_version = format!("test.evenkeel.dev/{version}");
        let object = json!({"apiVersion": api_version, "kind": self.kind, "metadata": {"name": "a"}, "spec": spec});
        let (params, patch) = (PatchParams::apply(manager).force(), kube::api::Patch::Apply(object));
        self.api(version).patch("a", &params, &patch).await.map(drop).map_err(|error| error.to_string())
    }

    async fn merge(&self, version: &str, patch: Value) {
        let (api, params) = (self.api(version), PatchParams::default());
        match patch.get("status") {
            Some(_) => api.patch_status("a", &params, &kube::api::Patch::Merge(patch)).await.unwrap(),
            None => api.patch("a", &params, &kube::api::Patch::Merge(patch)).await.unwrap(),
        };
    }

    async fn stored(&self) -> Value {
        self.api("v1").get("a").await.unwrap().data
    }
}

#[tokio::test]
async fn a_conversion_keeps_nulls_in_lists_and_adds_none_for_absent_fields() {
    kind!(chart, "Chart");
    let subject = Subject::new("Chart", |operator| operator.versions(chart::versions::<false>())).await;
    let values = json!({"limits": {"cpu": null}, "list": [null, {"a": null}]});
    let spec = json!({"memory": "1", "replicas": 1, "values": values});
    subject.apply("user", "v1", spec.clone()).await.unwrap();
    subject.merge("v2", json!({"metadata": {"labels": {"a": "b"}}})).await;
    assert_eq!(subject.stored().await["spec"], spec);
}

#[tokio::test]
async fn a_null_in_a_free_form_field_survives_a_write_at_another_version() {
    kind!(release, "Release");
    let subject = Subject::new("Release", |operator| operator.versions(release::versions::<false>())).await;
    let spec = json!({"memory": "1", "replicas": 1, "note": null, "values": {"limits": {"cpu": null}}});
    subject.apply("user", "v1", spec.clone()).await.unwrap();
    subject.merge("v2", json!({"metadata": {"labels": {"a": "b"}}})).await;
    assert_eq!(subject.stored().await["spec"], spec);
}

#[tokio::test]
async fn a_server_side_apply_may_change_its_version() {
    kind!(shard, "Shard");
    let subject = Subject::new("Shard", |operator| operator.versions(shard::versions::<false>())).await;
    subject.apply("user", "v1", json!({"memory": "1", "replicas": 1, "note": "dropped"})).await.unwrap();
    subject.merge("v2", json!({"status": {"ready": true}})).await;
    subject.apply("user", "v2", json!({"mebibytes": 5, "replicas": 1})).await.unwrap();
    assert_eq!(subject.stored().await, json!({"spec": {"memory": "5", "replicas": 1}, "status": {"ready": true}}));

    // Now only a part of the spec is pruned.
    subject.apply("scaler", "v1", json!({"replicas": 7, "note": "theirs"})).await.unwrap();
    subject.apply("user", "v1", json!({"memory": "6"})).await.unwrap();
    subject.apply("user", "v2", json!({"mebibytes": 8})).await.unwrap();
    assert_eq!(subject.stored().await["spec"], json!({"memory": "8", "replicas": 7, "note": "theirs"}));
    // What is required stays required, and is never made up.
    assert!(subject.apply("user", "v1", json!({"note": "theirs"})).await.unwrap_err().contains("Required value"));
}

#[tokio::test]
async fn a_conversion_that_takes_no_stand_in_serves_one_applier_and_says_what_two_need() {
    kind!(picky, "Heap");
    let subject = Subject::new("Heap", |operator| operator.versions(picky::versions::<true>())).await;
    subject.apply("user", "v1", json!({"memory": "1Mi", "replicas": 1})).await.unwrap();
    subject.merge("v2", json!({"status": {"ready": true}})).await;
    subject.apply("user", "v2", json!({"mebibytes": 5, "replicas": 1})).await.unwrap();
    assert_eq!(subject.stored().await, json!({"spec": {"memory": "5Mi", "replicas": 1}, "status": {"ready": true}}));

    subject.apply("user", "v1", json!({"memory": "6Mi", "replicas": 1})).await.unwrap();
    subject.apply("scaler", "v1", json!({"replicas": 7})).await.unwrap();
    let error = subject.apply("user", "v2", json!({"mebibytes": 8})).await.unwrap_err();
    assert!(error.contains("missing field `memory`") && error.contains("`.partial(..)`"), "{error}");
}

#[tokio::test]
async fn a_conversion_over_json_takes_the_objects_that_the_types_cannot_hold() {
    kind!(arena, "Arena");
    fn convert(mut object: Value, from: &str, to: &str) -> Result<Value, Failure> {
        let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) else { return Ok(object) };
        match (from, to, spec.remove("memory"), spec.remove("mebibytes")) {
            ("v1", "v2", Some(Value::String(memory)), _) => {
                spec.insert("mebibytes".into(), memory.trim_end_matches("Mi").parse::<i64>()?.into())
            }
            ("v2", "v1", _, Some(mebibytes)) => spec.insert("memory".into(), format!("{mebibytes}Mi").into()),
            _ => None,
        };
        Ok(object)
    }
    let subject = Subject::new("Arena", |operator| operator.versions(arena::versions::<true>().partial(convert))).await;
    subject.apply("user", "v1", json!({"memory": "6Mi", "replicas": 1, "note": "dropped"})).await.unwrap();
    subject.apply("scaler", "v1", json!({"replicas": 7})).await.unwrap();
    subject.apply("user", "v2", json!({"mebibytes": 8})).await.unwrap();
    assert_eq!(subject.stored().await["spec"], json!({"memory": "8Mi", "replicas": 7}));
}

#[tokio::test]
async fn an_edit_can_set_a_null_in_a_free_form_field() {
    kind!(preset, "Preset");
    let unlimit = Admission::mutate("unlimit", async |review: Review<preset::v1::Root>| {
        Ok(review.edit(|preset| preset.spec.values["limits"] = json!({"cpu": null, "disk": {"size": null}})))
    });
    let declare = |operator: Operator| operator.versions(preset::versions::<false>()).admission(unlimit);
    let subject = Subject::new("Preset", declare).await;
    let spec = json!({"memory": "1", "replicas": 1, "values": {"kept": null, "limits": {"cpu": 1}}});
    let mutated = async || {
        subject.apply("user", "v1", spec.clone()).await.unwrap();
        Some(subject.stored().await["spec"].take()).filter(|stored| *stored != spec)
    };
    let values = json!({"kept": null, "limits": {"cpu": null, "disk": {"size": null}}});
    assert_eq!(eventually("the mutation", mutated).await, json!({"memory": "1", "replicas": 1, "values": values}));
}

#[tokio::test]
async fn whatever_the_server_can_store_passes_admission() {
    let rig = Rig::shared().await;
    let any = Admission::validate("any", async |_: Review<ConfigMap>| Ok(Verdict::allow()));
    start(&rig, gatekeeper(&rig).admission(any), options(&rig)).await;
    rig.other.create(rig.config_map("a", &"<".repeat(1_000_000))).await.unwrap();
    let label = Patch::merge(json!({"metadata": {"labels": {"a": "b"}}}));
    rig.other.patch::<ConfigMap>(rig.key("a"), label).await.unwrap();
}
