//! The copies of the credentials. Each public function is the body of a test, for either sort of cluster.

use crate::{
    rig::{NAME, Rig, operator},
    shelf::Shelf,
};
use database::Database;
use evenkeel::{Key, Patch};
use evenkeel_test::{Cluster, Identity, eventually};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

/// A running store whose operator also works in these namespaces.
async fn rig(cluster: &Cluster, account: &Identity, clients: [&String; 2]) -> Rig {
    let rig = Rig::new(cluster, account).await;
    let options = rig.options().namespaces([&rig.namespace, clients[0], clients[1]]);
    operator(Shelf::default()).start(options).await.unwrap();
    rig.create(NAME).await;
    rig
}

fn copy_in(rig: &Rig, namespace: &str) -> Key {
    Key::new(namespace, format!("{}.{NAME}", rig.namespace))
}

async fn wait_for_copy(rig: &Rig, namespace: &str, is_wanted: bool) {
    let original = rig.get::<Secret>(NAME).await.data.clone();
    assert_eq!(original.as_ref().unwrap()["password"].0.len(), 32);
    eventually(&format!("the copy in {namespace}"), async || {
        let copy = rig.user.get::<Secret>(copy_in(rig, namespace)).await.unwrap();
        (copy.map(|copy| copy.data.clone()) == is_wanted.then(|| original.clone())).then_some(())
    })
    .await;
}

pub async fn a_copy_is_made_repaired_and_deleted_with_its_database(cluster: &Cluster, account: &Identity) {
    let (shop, bank) = (cluster.namespace("shop").await.unwrap(), cluster.namespace("bank").await.unwrap());
    let rig = rig(cluster, account, [&shop, &bank]).await;
    let original = rig.get::<Secret>(NAME).await;
    rig.edit(json!({"clientNamespaces": [shop, bank]})).await;
    wait_for_copy(&rig, &shop, true).await;
    wait_for_copy(&rig, &bank, true).await;

    let drift = Patch::merge(json!({"stringData": {"password": "another"}}));
    rig.user.patch::<Secret>(copy_in(&rig, &shop), drift).await.unwrap();
    wait_for_copy(&rig, &shop, true).await;
    rig.user.delete::<Secret>(copy_in(&rig, &bank)).await.unwrap();
    wait_for_copy(&rig, &bank, true).await;

    rig.edit(json!({"clientNamespaces": [shop]})).await;
    wait_for_copy(&rig, &bank, false).await;
    wait_for_copy(&rig, &shop, true).await;
    assert_eq!(rig.get::<Secret>(NAME).await.data, original.data);

    rig.user.delete::<Database>(rig.key(NAME)).await.unwrap();
    eventually("it to go", async || rig.user.get::<Database>(rig.key(NAME)).await.unwrap().is_none().then_some(()))
        .await;
    assert!(rig.user.get::<Secret>(copy_in(&rig, &shop)).await.unwrap().is_none());
}

pub async fn a_missing_namespace_holds_up_nothing_else(cluster: &Cluster, account: &Identity) {
    let (shop, missing) = (cluster.namespace("shop").await.unwrap(), "missing".to_owned());
    let rig = rig(cluster, account, [&shop, &missing]).await;
    rig.edit(json!({"clientNamespaces": [missing, shop], "image": "store:2"})).await;
    wait_for_copy(&rig, &shop, true).await;
    rig.event("missing").await;
    rig.reason("Available").await;

    rig.edit(json!({"clientNamespaces": [missing]})).await;
    wait_for_copy(&rig, &shop, false).await;
}
