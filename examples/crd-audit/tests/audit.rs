//! The operator as its own ServiceAccount.

use crd_audit::{CrdAudit, CrdAuditSpec};
use evenkeel::{Client, Options, Patch};
use evenkeel_test::{Cluster, Match, Proxy, Scene, Sweep, eventually};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use serde_json::{Value, json};

const CRDS: &str = "customresourcedefinitions";

fn version(name: &str, storage: bool, loose: bool) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": loose.then_some(true)});
    json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": schema}})
}

fn crd(kind: &str, group: &str, loose: bool) -> Crd {
    let plural = format!("{}s", kind.to_lowercase());
    let spec = json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural},
        "versions": [version("v1", true, loose)]});
    serde_json::from_value(json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})).unwrap()
}

#[tokio::test]
async fn it_follows_its_groups_crds_and_fetches_no_other_body() {
    let cluster = Cluster::start().await.unwrap();
    let account = cluster.install_operator(env!("CARGO_BIN_EXE_crd-audit")).await.unwrap();
    let proxy = Proxy::start(account.config()).await.unwrap();
    let user = Client::builder("user").config(cluster.config()).connect().await.unwrap();
    let define = async |kind: &str, group: &str, loose| {
        cluster.install_crd(crd(kind, group, loose)).await.unwrap();
    };
    let shows = async |audited, findings: &[&str]| {
        eventually(&format!("{audited} CRDs and {findings:?}"), async || {
            let status = user.get::<CrdAudit>("shop").await.unwrap()?.status.clone()?;
            (status.audited == audited && status.findings == findings).then_some(())
        })
        .await;
    };
    let fetches = |name| proxy.count(Match::get(CRDS).name(name));

    define("Cart", "shop.example.com", false).await;
    define("Other", "sub.shop.example.com", true).await;
    crd_audit::operator().start(Options::default().config(proxy.config())).await.unwrap();
    user.create(CrdAudit::new("shop", CrdAuditSpec { group: "shop.example.com".into() })).await.unwrap();
    shows(1, &[]).await;

    define("Order", "shop.example.com", true).await;
    shows(2, &["orders.shop.example.com v1: it accepts any field"]).await;
    assert_eq!(fetches("carts.shop.example.com"), 1, "an unchanged body was fetched again");

    let versions = json!({"spec": {"versions": [version("v1", false, false), version("v2", true, false)]}});
    user.patch::<Crd>("orders.shop.example.com", Patch::merge(versions)).await.unwrap();
    shows(2, &["orders.shop.example.com v1: objects may still be stored in it, so it cannot be removed"]).await;
    user.delete::<Crd>("orders.shop.example.com").await.unwrap();
    shows(1, &[]).await;

    assert_eq!(fetches("others.sub.shop.example.com"), 0);
    assert_eq!([Match::list(CRDS), Match::watch(CRDS)].map(|all| proxy.count(all.metadata_only(false))), [0, 0]);
}

#[tokio::test]
async fn it_ends_the_same_under_every_sort_of_fault() {
    let cluster = Cluster::start().await.unwrap();
    let account = cluster.install_operator(env!("CARGO_BIN_EXE_crd-audit")).await.unwrap();
    let scenario = async |scene: &Scene| {
        let group = format!("{}.example.com", scene.namespace());
        scene.user().create(CrdAudit::new(scene.namespace(), CrdAuditSpec { group: group.clone() })).await.unwrap();
        for kind in ["Cart", "Order"] {
            scene.settle().await;
            scene.user().create(crd(kind, &group, true)).await.unwrap();
        }
    };
    Sweep::new(&cluster, crd_audit::operator).account(&account).sample(1).run(scenario).await.unwrap();
}
