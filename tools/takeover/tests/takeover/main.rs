//! Rolling updates from the first release's binaries to today's, on real control planes.
//!
//! Each counts the requests that write, so even one that would change nothing fails it.

mod replica;

use conversion::v1::{Machine, Pool};
use evenkeel::{Client, Key, Patch, kube::ResourceExt};
use evenkeel_test::{Cluster, eventually};
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Service},
};
use replica::{Replica, install};
use serde_json::json;
use site_operator::Site;
use std::net::SocketAddr;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

async fn user_of(cluster: &Cluster) -> Client {
    Client::builder("user").config(cluster.config()).connect().await.unwrap()
}

async fn until_reason(user: &Client, key: &Key, reason: &str) {
    eventually(&format!("the Site {key} to be {reason}"), async || {
        let site = user.get::<Site>(key).await.unwrap()?;
        let status = site.status.as_ref().filter(|status| status.observed_generation == site.metadata.generation)?;
        status.conditions.iter().any(|condition| condition.reason == reason).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the binaries of a release; .ci/released runs it"]
async fn children_statuses_a_crd_and_the_lease() {
    let cluster = Cluster::shared().await.unwrap();
    let (account, user) = (install(cluster, "site-operator").await, user_of(cluster).await);
    let mut old =
        Replica::released("site-operator", account.config(), &["--install-namespace=site-operator-system"]).await;
    let namespace = cluster.namespace("sites").await.unwrap();
    let [served, waiting] = ["served", "waiting"].map(|name| Key::new(&namespace, name));
    user.patch::<ConfigMap>(&served, Patch::apply(json!({"data": {"index.html": ""}}))).await.unwrap();
    for (key, reason) in [(&served, "Progressing"), (&waiting, "ContentMissing")] {
        // The server spells this quantity in another way.
        user.patch::<Site>(key, Patch::apply(json!({"spec": {"content": key.name(), "cpu": "0.5"}}))).await.unwrap();
        until_reason(&user, key, reason).await;
    }
    let lease = async || {
        let key = Key::new("site-operator-system", "site-operator");
        user.get::<Lease>(key).await.unwrap().unwrap().spec.clone().unwrap()
    };
    let before = lease().await;

    let new = old.successor().await;
    old.stop().await;
    new.takes_over("site", 2).await;
    assert_eq!(lease().await.lease_transitions, Some(before.lease_transitions.unwrap() + 1));

    // The children are its own now: it changes one, and misses the other.
    user.patch::<Site>(&served, Patch::merge(json!({"spec": {"replicas": 3}}))).await.unwrap();
    until_reason(&user, &served, "Progressing").await;
    let deployment = user.get::<Deployment>(&served).await.unwrap().unwrap();
    assert_eq!(deployment.spec.as_ref().unwrap().replicas, Some(3));
    user.delete::<Service>(&served).await.unwrap();
    eventually("the Service to come back", async || user.get::<Service>(&served).await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the binaries of a release; .ci/released runs it"]
async fn a_finalizer() {
    let cluster = Cluster::shared().await.unwrap();
    let (account, user) = (install(cluster, "keeper").await, user_of(cluster).await);
    let mut old = Replica::released("keeper", account.config(), &["--install-namespace=keeper-system"]).await;
    let key = Key::new(cluster.namespace("kept").await.unwrap(), "kept");
    user.patch::<ConfigMap>(&key, Patch::apply(json!({"metadata": {"labels": {"kept": ""}}}))).await.unwrap();
    eventually("the finalizer", async || {
        user.get::<ConfigMap>(&key).await.unwrap().filter(|map| !map.finalizers().is_empty())
    })
    .await;

    let new = old.successor().await;
    old.stop().await;
    new.takes_over("kept", 1).await;

    user.delete::<ConfigMap>(&key).await.unwrap();
    eventually("the cleanup", async || user.get::<ConfigMap>(&key).await.unwrap().is_none().then_some(())).await;
}

/// As in production. Nothing is behind the Services, so there is no object that the API server would send to them.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the binaries of a release; .ci/released runs it"]
async fn a_certificate_authority_and_webhooks_behind_a_service() {
    let cluster = Cluster::shared().await.unwrap();
    let (account, user) = (install(cluster, "machine-operator").await, user_of(cluster).await);
    install(cluster, "pool-operator").await;
    let mut old =
        Replica::released("machine-operator", account.config(), &["--install-namespace=machine-operator-system"]).await;
    let configuration = user.get::<MutatingWebhookConfiguration>("machine-operator").await.unwrap().unwrap();
    assert!(configuration.webhooks.as_ref().unwrap()[0].client_config.ca_bundle.is_some());

    let mut new = old.successor().await;
    old.stop().await;
    new.takes_over("machine", 0).await;
    new.stop().await;
    new.has_written_only_the_lease();
}

/// One URL for the replicas of an operator, which leads to the one that was last named.
struct Front {
    flag: String,
    behind: watch::Sender<Option<SocketAddr>>,
}

impl Front {
    async fn open() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let flag = format!("--webhook-url=https://{}", listener.local_addr().unwrap());
        let (behind, address) = watch::channel(None::<SocketAddr>);
        tokio::spawn(async move {
            while let Ok((mut call, _)) = listener.accept().await {
                let Some(address) = *address.borrow() else { continue };
                tokio::spawn(
                    async move { copy_bidirectional(&mut call, &mut TcpStream::connect(address).await?).await },
                );
            }
        });
        Self { flag, behind }
    }

    async fn lead_to(&self, replica: &Replica) {
        self.behind.send_replace(Some(replica.address("webhook").await));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the binaries of a release; .ci/released runs it"]
async fn a_certificate_authority_webhooks_and_converted_objects_behind_a_url() {
    let cluster = Cluster::start().await.unwrap();
    let user = user_of(&cluster).await;
    let start = async |name| {
        let front = Front::open().await;
        let replica = Replica::released(name, cluster.config(), &[&front.flag, "--install-namespace=default"]).await;
        front.lead_to(&replica).await;
        (front, replica)
    };
    // Each needs the other's CRD.
    let (machines, pools) = tokio::join!(start("machine-operator"), start("pool-operator"));
    let [pool, machine] = ["small", "one"].map(|name| Key::new("default", name));
    let put_pool =
        async |cores: u8| user.patch::<Pool>(&pool, Patch::apply(json!({"spec": {"maxCores": cores}}))).await;
    let put_machine = async |key: &Key| {
        user.patch::<Machine>(key, Patch::apply(json!({"spec": {"pool": "small", "cores": 2}}))).await
    };
    eventually("a Pool", async || put_pool(4).await.ok()).await;
    eventually("a Machine", async || put_machine(&machine).await.ok()).await;
    eventually("both statuses", async || {
        let admitted = user.get::<Machine>(&machine).await.ok()??.status.as_ref()?.admitted;
        (admitted && user.get::<Pool>(&pool).await.ok()??.status.as_ref()?.machines == 1).then_some(())
    })
    .await;

    let mut successors = Vec::new();
    for (controller, (front, mut old)) in [("machine", machines), ("pool", pools)] {
        let new = old.successor().await;
        front.lead_to(&new).await;
        old.stop().await;
        new.takes_over(controller, 1).await;
        successors.push(new);
    }

    // The API server trusts today's certificates by the bundle that the release gave it.
    let is_denied = |error: evenkeel::Error| error.to_string().contains("cannot be lowered");
    eventually("a denial", async || put_pool(1).await.is_err_and(is_denied).then_some(())).await;
    successors.iter().for_each(Replica::has_written_only_the_lease);
    let second = eventually("another Machine", async || put_machine(&Key::new("default", "two")).await.ok()).await;
    assert_eq!(second.labels()["examples.evenkeel.dev/pool"], "small");
}
