use super::{program::operator_with, *};
use crate::log::Log;
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel::{Options, k8s_openapi::api::rbac::v1::PolicyRule};

pub(super) async fn start(crd: &Value, options: Options) -> Result<(), Error> {
    let operator = operator_with(crd).start(options.install_crds(true)).await?;
    operator.ready().await?;
    operator.stop().await
}

impl Rig {
    async fn install(&self, fields: Value) {
        start(&self.vaults(&[version("v1", true, fields)]), self.options()).await.unwrap();
    }

    async fn installed_fields(&self) -> Value {
        self.installed_crd().await["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"].take()
    }
}

#[tokio::test]
async fn an_old_replica_keeps_every_field_and_the_values_that_objects_use() {
    let (rig, log) = (Rig::shared().await, Log::start());
    let tiers = |names: &[&str]| json!({"type": "string", "enum": names});
    let backup = json!({"type": "object", "properties": {"to": text()}});
    let size = json!({"type": "object", "properties": {"disk": text()}});
    rig.install(json!({"tier": tiers(&["a", "b"]), "backup": backup, "size": size, "unused": text(), "old": text()}))
        .await;
    let spec = json!({"tier": "b", "backup": {"to": "s3"}, "size": {"disk": "1Gi"}});
    rig.put_vault("v", spec.clone()).await;

    rig.install(json!({"tier": tiers(&["a"]), "size": text(), "old": {"type": "integer"}, "marker": text()})).await;
    let wanted = json!({"tier": tiers(&["a", "b"]), "backup": backup, "size": size, "unused": text(), "old": {"type": "integer"}, "marker": text()});
    assert_eq!(rig.installed_fields().await, wanted);
    rig.put_vault("proof-of-the-new-schema", json!({"marker": ""})).await;
    let labelled = rig.write_vault("v", Patch::merge(json!({"metadata": {"labels": {"a": "b"}}}))).await.unwrap();
    assert_eq!(labelled.data["spec"], spec);
    for warning in ["since it may destroy data: v1: spec.backup goes", &format!("since {} has a value", rig.key("v"))] {
        assert!(log.text().contains(warning), "{}", log.text());
    }
}

#[tokio::test]
async fn an_install_does_not_undo_a_newer_one_that_overtakes_it() {
    let rig = Rig::shared().await;
    rig.install(json!({"a": text()})).await;
    let apply = rig.proxy.delay_request(Match::patch("customresourcedefinitions").times(1));
    tokio::join!(rig.install(json!({"a": text(), "b": text()})), async {
        apply.wait_hits(1).await;
        rig.install(json!({"a": text(), "b": text(), "backup": text()})).await;
        apply.lift();
    });
    assert_eq!(rig.installed_fields().await, json!({"a": text(), "b": text(), "backup": text()}));
}

#[tokio::test]
async fn an_install_writes_only_if_it_has_something_to_change() {
    let rig = Rig::shared().await;
    let with = |pointer: &str, value: Value| {
        let mut crd = rig.vaults(&[version("v1", true, json!({"a": {"type": "array", "items": text()}}))]);
        // As `kube` derives them. The server drops both.
        crd["spec"]["names"]["shortNames"] = json!([]);
        crd["spec"]["versions"][0]["additionalPrinterColumns"] = json!([]);
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        crd.pointer_mut(parent).unwrap()[name] = value;
        crd
    };
    let column = json!({"name": "A", "type": "string", "jsonPath": ".spec.a"});
    let plain = with("/spec/scope", json!("Namespaced"));
    start(&plain, rig.options()).await.unwrap();
    for changed in [
        with("/metadata/labels", json!({"a": "b"})),
        with("/spec/names/shortNames", json!([rig.namespace])),
        with("/spec/versions/0/additionalPrinterColumns", json!([column])),
        with("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/a/default", json!([])),
    ] {
        for (crd, writes) in [(&changed, 1), (&changed, 0), (&plain, 1), (&plain, 0)] {
            let before = rig.proxy.count(Match::writes());
            start(crd, rig.options()).await.unwrap();
            assert_eq!(rig.proxy.count(Match::writes()) - before, writes, "{crd}");
        }
    }
}

#[tokio::test]
async fn an_operator_that_may_not_list_the_objects_keeps_everything() {
    let rig = Rig::shared().await;
    rig.install(json!({"backup": text()})).await;
    let rule: PolicyRule =
        typed(json!({"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["get", "patch", "create"]}));
    let limited = rig.cluster.identity(&rig.namespace, [rule]).await.unwrap();
    start(
        &rig.vaults(&[version("v1", true, json!({"backup": {"type": "integer"}, "new": text()}))]),
        limited.options(),
    )
    .await
    .unwrap();
    assert_eq!(rig.installed_fields().await, json!({"backup": text(), "new": text()}));
}

#[tokio::test]
async fn a_crd_that_stores_a_version_which_the_operator_lacks_is_left_alone() {
    let rig = Rig::shared().await;
    let versions = |names: &[(&str, bool)]| {
        rig.vaults(&Vec::from_iter(names.iter().map(|(name, storage)| version(name, *storage, json!({"a": text()})))))
    };
    start(&versions(&[("v1", false), ("v2", true)]), rig.options()).await.unwrap();
    let newer = rig.installed_crd().await;
    start(&versions(&[("v1", true)]), rig.options()).await.unwrap();
    assert_eq!(rig.installed_crd().await["spec"], newer["spec"]);
    let refusal = start(&versions(&[("v3", true)]), rig.options()).await.unwrap_err().to_string();
    assert!(refusal.contains("the stored version v2 goes; run `migrate`"), "{refusal}");
}

#[tokio::test]
async fn a_new_default_that_does_not_fit_a_kept_field_leaves_the_crd_as_it_is() {
    let rig = Rig::shared().await;
    let size = |cpu: Value| json!({"size": {"type": "object", "properties": {"cpu": cpu}}});
    let (old, mut new) = (size(json!({"type": "integer"})), size(text()));
    new["size"]["default"] = json!({"cpu": "1"});
    rig.install(old.clone()).await;
    rig.put_vault("v", json!({"size": {"cpu": 1}})).await;
    rig.install(new).await;
    assert_eq!(rig.installed_fields().await, old);
}

#[tokio::test]
async fn a_conversion_webhook_that_is_no_longer_needed_goes_with_its_bundle() {
    let rig = Rig::shared().await;
    let [v1, v2] = [("v1", false), ("v2", true)].map(|(name, storage)| version(name, storage, json!({"a": text()})));
    let (last, mut both) = (rig.vaults(std::slice::from_ref(&v2)), rig.vaults(&[v1, v2]));
    let authority = rig.cluster.config().root_cert.unwrap().remove(0);
    let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(authority));
    let config = json!({"url": "https://127.0.0.1:1", "caBundle": STANDARD.encode(pem)});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": config});
    both["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    rig.cluster.install_crd(typed(both)).await.unwrap();
    start(&last, rig.options()).await.unwrap();
    assert_eq!(rig.installed_crd().await["spec"]["conversion"], json!({"strategy": "None"}));
}
