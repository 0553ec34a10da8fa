//! The garbage collector and the namespace controller. The real ones take their time, so only where they end is
//! compared.

use evenkeel_test::Cluster;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::bodies::Dice;
use super::generated::seeds;
use super::request::{MERGE, Request, STRATEGIC};
use super::scripted::{delete, named};
use super::twins::Twins;

const OBJECTS: usize = 6;

#[tokio::test]
async fn collection_ends_in_the_same_state() {
    let cluster = Cluster::builder().controller_manager(true).start().await.unwrap();
    let trees = stream::iter(seeds(12)).for_each_concurrent(4, |seed| tree(&cluster, seed));
    tokio::join!(trees, namespace(&cluster));
}

async fn twins(cluster: &Cluster, seed: u64) -> Twins<'_> {
    let mut twins = Twins::new(cluster, seed, format!("EVENKEEL_SEED={seed}")).await;
    twins.server.set_controller_manager(twins.now, true);
    twins
}

/// Waits for the real Secrets to be as the simulated ones are, and returns how many there are.
async fn settle(twins: &mut Twins<'_>, secrets: &str) -> usize {
    let outline = |list: &Value| -> Vec<Value> {
        let outline = |secret: &Value| {
            let metadata = &secret["metadata"];
            let owners: Vec<_> =
                metadata["ownerReferences"].as_array().into_iter().flatten().map(|it| &it["name"]).collect();
            json!([metadata["name"], metadata["deletionTimestamp"].is_string(), metadata["finalizers"], owners])
        };
        list["items"].as_array().unwrap().iter().map(outline).collect()
    };
    let simulated = outline(&twins.simulated(&Request::get(secrets)).1);
    twins.note(format!("awaiting {}", json!(simulated)));
    twins.await_real(&Request::get(secrets), |_, real| outline(real) == simulated).await;
    simulated.len()
}

/// One owner each: with several, the end depends on the order in which the real collector works.
async fn tree(cluster: &Cluster, seed: u64) {
    let (mut twins, mut dice) = (twins(cluster, seed).await, Dice(fastrand::Rng::with_seed(seed)));
    let secrets = format!("/api/v1/namespaces/{}/secrets", twins.namespace);
    let reference = |owner: &Value, blocks: bool| {
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        json!({ "apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "blockOwnerDeletion": blocks })
    };
    let mut made = vec![twins.expect(201, Request::post(&secrets, named("0"))).await];
    let keeper = twins.expect(201, Request::post(&secrets, named("keeper"))).await;
    for index in 1..OBJECTS {
        let mut owners = vec![reference(&dice.pick(&made), true)];
        // A second owner that stays keeps the object.
        owners.extend(dice.one_in(5).then(|| reference(&keeper, false)));
        let finalizers = dice.one_in(3).then_some(["example.com/a"]);
        let metadata = json!({ "name": index.to_string(), "ownerReferences": owners, "finalizers": finalizers });
        made.push(twins.expect(201, Request::post(&secrets, json!({ "metadata": metadata }))).await);
    }
    let policy = ["Background", "Foreground", "Orphan"][(seed % 3) as usize];
    twins.expect(200, delete(format!("{secrets}/0")).with("propagationPolicy", policy)).await;
    settle(&mut twins, &secrets).await;
    for (index, _) in made.iter().enumerate().filter(|(_, secret)| secret["metadata"]["finalizers"].is_array()) {
        let release = json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": ["example.com/a"] } });
        twins.unchecked(&Request::patch(format!("{secrets}/{index}"), STRATEGIC, release)).await;
        settle(&mut twins, &secrets).await;
    }
    assert!(settle(&mut twins, &secrets).await <= OBJECTS);
}

async fn namespace(cluster: &Cluster) {
    let mut twins = twins(cluster, 0).await;
    let (namespace, secrets) = ("/api/v1/namespaces/doomed", "/api/v1/namespaces/doomed/secrets");
    twins.expect(201, Request::post("/api/v1/namespaces", named("doomed"))).await;
    twins.expect(201, Request::post(secrets, named("a"))).await;
    twins
        .expect(201, Request::post(secrets, json!({ "metadata": { "name": "b", "finalizers": ["example.com/a"] } })))
        .await;
    twins.expect(200, delete(namespace)).await;
    assert_eq!(settle(&mut twins, secrets).await, 1);
    twins.expect(403, Request::post(secrets, named("c"))).await;
    twins
        .unchecked(&Request::patch(format!("{secrets}/b"), MERGE, json!({ "metadata": { "finalizers": null } })))
        .await;
    twins.await_real(&Request::get(namespace), |code, _| code == 404).await;
    twins.expect(404, Request::get(namespace)).await;
}
