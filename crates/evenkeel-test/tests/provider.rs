//! The TLS provider that the features choose. It is installed once for a process, so this test has its own.
//!
//! `.ci/run` also builds it with `aws-lc-rs` and without `ring`.

use evenkeel::{Admission, Client, Key, Operator, Options, Patch, Review, Verdict};
use evenkeel_test::{Cluster, eventually};
use k8s_openapi::api::core::v1::ConfigMap;
use rustls::{NamedGroup, crypto::CryptoProvider};
use serde_json::json;

#[tokio::test]
async fn the_chosen_provider_reaches_the_api_server_and_serves_a_webhook() {
    // Before the kit can install one. A client without caches contacts nobody.
    let mut nowhere = kube::Config::new("https://127.0.0.1:1".parse().unwrap());
    nowhere.root_cert = Some(Vec::new());
    Client::builder("first").config(nowhere).connect().await.unwrap();
    let groups = &CryptoProvider::get_default().expect("the library installs a provider").kx_groups;
    let is_post_quantum = groups.iter().any(|group| group.name() == NamedGroup::X25519MLKEM768);
    assert_eq!(is_post_quantum, cfg!(feature = "aws-lc-rs"));

    let cluster = Cluster::start().await.unwrap();
    let namespace = cluster.namespace("tls").await.unwrap();
    let gate = Admission::validate("gate", async |_: Review<ConfigMap>| Ok(Verdict::deny("over TLS")));
    let options = Options::default().config(cluster.config()).namespaces([&namespace]);
    let options = options.webhook_address(([127, 0, 0, 1], 0).into()).webhook_url("https://127.0.0.1:0");
    let operator = Operator::new("tls").admission(gate).start(options).await.unwrap();
    operator.ready().await.unwrap();

    let user = Client::builder("user").config(cluster.config()).connect().await.unwrap();
    eventually("the webhook's denial", async || {
        let attempt = user.patch::<ConfigMap>(Key::new(&namespace, "any"), Patch::apply(json!({"data": {}})));
        attempt.dry_run().await.err().filter(|error| error.to_string().contains("denied the request: over TLS"))
    })
    .await;
}
