use super::{
    program::{Printed, call, command},
    *,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel::{
    Versions,
    kube::{
        Api,
        core::{ApiResource, GroupVersionKind},
    },
};
use evenkeel_test::Reply;
use std::{collections::BTreeMap, process::Stdio};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

impl Rig {
    /// Stores this many Vaults as v1, and then makes v2 the storage version.
    async fn outdated_vaults(&self, count: usize, fields_of_v2: Value) -> Value {
        let v1 = |storage| version("v1", storage, json!({"note": text()}));
        self.cluster.install_crd(typed(self.vaults(&[v1(true)]))).await.unwrap();
        for number in 0..count {
            self.put_vault(&format!("v{number:03}"), json!({"note": "first"})).await;
        }
        let crd = self.vaults(&[v1(false), version("v2", true, fields_of_v2)]);
        self.cluster.install_crd(typed(crd.clone())).await.unwrap();
        crd
    }

    /// How many Vaults etcd holds in each version.
    async fn in_etcd(&self) -> BTreeMap<String, usize> {
        let range = |end: &str| STANDARD.encode(format!("/registry/{}.test{end}", self.namespace));
        let body = json!({"key": range("/"), "range_end": range("0")}).to_string();
        let address = self.cluster.etcd_url().replace("http://", "");
        let mut etcd = tokio::net::TcpStream::connect(address).await.unwrap();
        let request = format!("POST /v3/kv/range HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        etcd.write_all(request.as_bytes()).await.unwrap();
        let (mut answer, mut counts) = (String::new(), BTreeMap::new());
        etcd.read_to_string(&mut answer).await.unwrap();
        let answer: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
        for entry in answer["kvs"].as_array().unwrap() {
            let object: Value =
                serde_json::from_slice(&STANDARD.decode(entry["value"].as_str().unwrap()).unwrap()).unwrap();
            *counts.entry(object["apiVersion"].as_str().unwrap().rsplit('/').next().unwrap().into()).or_default() += 1;
        }
        counts
    }

    async fn vault(&self, name: &str) -> Arc<DynamicObject> {
        self.other.get::<DynamicObject>(self.key(name)).kind(&self.vault_kind("v2")).await.unwrap().unwrap()
    }

    async fn stored_versions(&self) -> Value {
        self.installed_crd().await["status"]["storedVersions"].take()
    }

    async fn migrate(&self, crd: &Value) -> Printed {
        call(crd, &["migrate", &self.kubeconfig_flag()]).await
    }
}

#[tokio::test]
async fn a_killed_migration_resumes_and_undoes_no_edit() {
    let rig = Rig::shared().await;
    let crd = rig.outdated_vaults(130, json!({"note": text()})).await;
    assert_eq!(rig.in_etcd().await, [("v1".into(), 130)].into());

    let held = rig.proxy.delay_request(Match::patch("vaults").after(110));
    let mut first = command(&crd, &["migrate", &rig.kubeconfig_flag()])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    held.wait_hits(1).await;
    first.kill().await.unwrap();
    held.discard();
    held.lift();
    assert_eq!(rig.stored_versions().await, json!(["v1", "v2"]));
    let sent = rig.proxy.requests(Match::patch("vaults"));
    // 50 a second, after a burst of 10. A busy machine only makes it longer.
    assert!((sent[110].arrived() - sent[0].arrived()).as_secs_f64() > 1.9);

    let held = rig.proxy.delay_request(Match::patch("vaults").name("v120"));
    let (second, ()) = tokio::join!(rig.migrate(&crd), async {
        held.wait_hits(1).await;
        rig.put_vault("v120", json!({"note": "edited"})).await;
        rig.other.delete::<DynamicObject>(rig.key("v125")).kind(&rig.vault_kind("v1")).await.unwrap();
        held.lift();
    });
    assert!(second.status == 0 && second.log.contains("100 of 130") && second.log.contains("130 of 130"), "{second:?}");
    assert_eq!(rig.proxy.count(Match::patch("vaults")) - sent.len(), 30);
    assert_eq!((rig.in_etcd().await, rig.stored_versions().await), ([("v2".into(), 129)].into(), json!(["v2"])));
    assert_eq!(rig.vault("v120").await.data["spec"]["note"], "edited");
    assert_eq!(rig.installed_crd().await["metadata"]["annotations"]["evenkeel.dev/migration"], Value::Null);

    let writes = rig.proxy.count(Match::writes());
    assert_eq!((rig.migrate(&crd).await.status, rig.proxy.count(Match::writes())), (0, writes));
}

#[tokio::test]
async fn the_old_version_stays_on_record_while_one_object_may_have_it() {
    let rig = Rig::shared().await;
    let crd = rig.outdated_vaults(3, json!({"note": text()})).await;
    let refusal = rig.proxy.respond(Match::patch("vaults").name("v001"), Reply::status(403));
    let failed = rig.migrate(&crd).await;
    assert!(failed.status == 1 && failed.log.contains("1 could not be rewritten"), "{failed:?}");
    assert_eq!(rig.in_etcd().await, [("v1".into(), 1), ("v2".into(), 2)].into());
    refusal.lift();

    let held = rig.proxy.delay_request(Match::patch("vaults").name("v002"));
    let (overtaken, ()) = tokio::join!(rig.migrate(&crd), async {
        held.wait_hits(1).await;
        let mut back = crd.clone();
        [(0, true), (1, false)]
            .into_iter()
            .for_each(|(at, storage)| back["spec"]["versions"][at]["storage"] = storage.into());
        for crd in [back, crd.clone()] {
            rig.cluster.install_crd(typed(crd)).await.unwrap();
        }
        held.lift();
    });
    assert!(overtaken.status == 1 && overtaken.log.contains("has changed meanwhile"), "{overtaken:?}");
    assert_eq!(rig.stored_versions().await, json!(["v1", "v2"]));
}

#[tokio::test]
async fn a_rollback_of_the_crd_stops_it() {
    let rig = Rig::shared().await;
    let crd = rig.outdated_vaults(40, json!({"note": text()})).await;
    let held = rig.proxy.delay_request(Match::patch("vaults").times(1));
    let (stopped, ()) = tokio::join!(rig.migrate(&crd), async {
        held.wait_hits(1).await;
        let [v1, v2] =
            [("v1", true), ("v2", false)].map(|(name, storage)| version(name, storage, json!({"note": text()})));
        rig.cluster.install_crd(typed(rig.vaults(&[v1, v2]))).await.unwrap();
        held.lift();
    });
    assert!(stopped.status == 1 && stopped.log.contains("has changed meanwhile"), "{stopped:?}");
    assert!(rig.proxy.count(Match::patch("vaults")) < 40);
}

#[tokio::test]
async fn nothing_is_rewritten_into_a_version_that_would_lose_a_field() {
    let rig = Rig::shared().await;
    let refused = rig.migrate(&rig.outdated_vaults(1, json!({"other": text()})).await).await;
    assert!(refused.status == 1 && refused.log.contains("v000 would lose data"), "{refused:?}");
    assert_eq!(rig.proxy.count(Match::writes()), 0);
}

#[tokio::test]
async fn objects_that_were_written_in_the_new_version_are_rewritten_from_the_checkpoint_on() {
    let rig = Rig::shared().await;
    let crd = rig.outdated_vaults(0, json!({"note": text()})).await;
    for name in ["a", "b"] {
        let vault = rig.other.patch::<DynamicObject>(rig.key(name), Patch::apply(json!({"spec": {"note": ""}})));
        vault.kind(&rig.vault_kind("v2")).await.unwrap();
    }
    let metadata = rig.installed_crd().await["metadata"].take();
    let done = json!({"version": 1, "uid": metadata["uid"], "generation": metadata["generation"],
        "namespace": rig.namespace, "name": "a"});
    let mut recorded = crd.clone();
    recorded["metadata"]["annotations"] = json!({"evenkeel.dev/migration": done.to_string()});
    rig.cluster.install_crd(typed(recorded)).await.unwrap();
    assert_eq!(rig.migrate(&crd).await.status, 0);
    assert_eq!(["a", "b"].map(|name| rig.proxy.count(Match::patch("vaults").name(name))), [0, 1]);
}

#[tokio::test]
async fn once_it_has_run_the_old_version_can_go_and_applies_still_work() {
    let rig = Rig::shared().await;
    let both = rig.outdated_vaults(1, json!({"note": text()})).await;
    let last = rig.vaults(&[version("v2", true, json!({"note": text(), "marker": text()}))]);
    assert_eq!(rig.migrate(&both).await.status, 0);
    // A client of the old version brings its name back.
    rig.put_vault("late", json!({"note": "first"})).await;
    let check = async || call(&last, &["crds", "--check", &rig.kubeconfig_flag()]).await.out;
    assert!(check().await.contains(&format!("the managedFields of {} name a version", rig.key("late"))));
    super::install::start(&last, rig.options()).await.unwrap();
    assert_eq!(rig.installed_crd().await["spec"]["versions"][0]["name"], "v1");

    assert_eq!(rig.migrate(&last).await.status, 0);
    assert!(!check().await.contains("managedFields"));
    super::install::start(&last, rig.options()).await.unwrap();
    let apply = async |name| {
        let patch = Patch::apply(json!({"spec": {"marker": ""}}));
        rig.other.patch::<DynamicObject>(rig.key(name), patch).kind(&rig.vault_kind("v2")).await
    };
    eventually("the new schema", async || apply("new").await.ok()).await;
    for name in ["v000", "late"] {
        // Its manager still owned the note, and so has removed it.
        assert_eq!(apply(name).await.unwrap().data["spec"], json!({"marker": ""}));
    }
}

#[tokio::test]
async fn it_mends_objects_whose_version_has_gone_already() {
    let rig = Rig::shared().await;
    let [v1, v2] = [("v1", false), ("v2", true)].map(|(name, storage)| version(name, storage, json!({"note": text()})));
    let last = rig.vaults(std::slice::from_ref(&v2));
    rig.cluster.install_crd(typed(rig.vaults(&[v1, v2]))).await.unwrap();
    rig.put_vault("v", json!({"note": "first"})).await;
    rig.cluster.install_crd(typed(last.clone())).await.unwrap();
    let apply = async || {
        let params = evenkeel::kube::api::PatchParams::apply("another").dry_run();
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(&format!("{}.test", rig.namespace), "v2", "Vault"),
            "vaults",
        );
        let body = json!({"apiVersion": resource.api_version, "kind": "Vault", "spec": {"note": "first"}});
        let api = Api::<DynamicObject>::namespaced_with(rig.other.kube(), &rig.namespace, &resource);
        api.patch("v", &params, &evenkeel::kube::api::Patch::Apply(body)).await
    };
    let refusal = eventually("applies to fail", async || apply().await.err()).await;
    assert!(refusal.to_string().contains("invalid group/version"), "{refusal}");
    assert_eq!(rig.migrate(&last).await.status, 0);
    apply().await.unwrap();
}

#[tokio::test]
async fn it_refuses_one_namespace_and_a_crd_that_is_not_this_releases() {
    let rig = Rig::shared().await;
    let crd = rig.outdated_vaults(1, json!({"note": text()})).await;
    let narrowed = call(&crd, &["migrate", "--namespace=a", &rig.kubeconfig_flag()]).await;
    assert!(narrowed.status == 1 && narrowed.log.contains("covers every namespace"), "{narrowed:?}");
    let early = rig.migrate(&rig.vaults(&[version("v3", true, json!({}))])).await;
    assert!(early.status == 1 && early.log.contains("stores v2, and this program's stores v3"), "{early:?}");
    assert_eq!(rig.proxy.count(Match::writes()), 0);
}

mod v1 {
    #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    #[kube(group = "lossy.test.evenkeel.dev", version = "v1", kind = "Shelf", namespaced)]
    pub struct ShelfSpec {
        pub zone: Option<String>,
    }
}

mod v2 {
    #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    #[kube(group = "lossy.test.evenkeel.dev", version = "v2", kind = "Shelf", namespaced)]
    pub struct ShelfSpec {}
}

#[tokio::test]
async fn an_object_whose_conversion_drops_a_field_is_not_rewritten() {
    let rig = Rig::shared().await;
    rig.cluster.install_crd(v1::Shelf::crd()).await.unwrap();
    for (name, zone) in [("plain", None), ("zoned", Some("north".to_owned()))] {
        rig.other.create(v1::Shelf { metadata: rig.meta(name), spec: v1::ShelfSpec { zone } }).await.unwrap();
    }
    let versions = Versions::<v2::Shelf>::new().version(
        |old: v1::Shelf| Ok(v2::Shelf { metadata: old.metadata, spec: v2::ShelfSpec {} }),
        |new| Ok(v1::Shelf { metadata: new.metadata, spec: v1::ShelfSpec { zone: None } }),
    );
    let operator = Operator::new(&rig.namespace).versions(versions);
    let operator = operator.start(crate::webhook::options(&rig).install_crds(true)).await.unwrap();
    operator.ready().await.unwrap();

    let failed = rig.migrate(&json!(v2::Shelf::crd())).await;
    let fault = format!("{} would lose spec.zone", rig.key("zoned"));
    assert!(failed.log.contains("1 could not be rewritten") && failed.log.contains(&fault), "{failed:?}");
    let kept = rig.other.get::<v1::Shelf>(rig.key("zoned")).await.unwrap().unwrap();
    assert_eq!(kept.spec.zone.as_deref(), Some("north"));
}
