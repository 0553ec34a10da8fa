//! What the tests of a Site work with, on either sort of cluster.

use evenkeel::{Client, Handle, Key, Options, Patch};
use evenkeel_test::{Cluster, Identity, Match, Proxy, eventually};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use serde_json::json;
use site_operator::{Site, SiteSpec};
use std::sync::Arc;

/// A fresh namespace. The operator goes through `proxy`, and `user` does not.
pub struct Rig {
    pub namespace: String,
    pub proxy: Proxy,
    pub user: Client,
}

impl Rig {
    pub async fn new(cluster: &Cluster, account: &Identity) -> Self {
        Self {
            namespace: cluster.namespace("site").await.unwrap(),
            proxy: Proxy::start(account.config()).await.unwrap(),
            user: Client::builder("user").config(cluster.config()).connect().await.unwrap(),
        }
    }

    pub async fn start(&self) -> Handle {
        let options = Options::default().config(self.proxy.config()).namespaces([&self.namespace]);
        let operator = site_operator::operator().start(options).await.unwrap();
        operator.ready().await.unwrap();
        operator
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub async fn site(&self, name: &str, spec: SiteSpec) {
        let mut site = Site::new(name, spec);
        site.metadata.namespace = Some(self.namespace.clone());
        self.user.apply(site).await.unwrap();
    }

    pub async fn content(&self, name: &str, page: &str) {
        self.user
            .patch::<ConfigMap>(self.key(name), Patch::apply(json!({"data": {"index.html": page}})))
            .await
            .unwrap();
    }

    pub async fn deployment(&self, name: &str) -> Arc<Deployment> {
        self.user.get(self.key(name)).await.unwrap().unwrap()
    }

    /// Waits until the Site's present generation has this reason, and returns the condition's status and message.
    pub async fn reason(&self, name: &str, reason: &str) -> (String, String) {
        eventually(&format!("the Site {name} to be {reason}"), async || {
            let site = self.user.get::<Site>(self.key(name)).await.unwrap()?;
            let status =
                site.status.as_ref().filter(|status| status.observed_generation == site.metadata.generation)?;
            let ready = status.conditions.iter().find(|ready| ready.type_ == "Ready" && ready.reason == reason)?;
            Some((ready.status.clone(), ready.message.clone()))
        })
        .await
    }

    /// Takes a new Site through each of the operator's four watches, so that all earlier events have been handled.
    /// Then stops the operator, and returns the runs and the writes that were not that Site's.
    pub async fn settle(&self, operator: &Handle) -> (usize, usize) {
        let patch = async |status| {
            self.user.patch::<Deployment>(self.key("last"), Patch::merge(status)).status().await.unwrap();
        };
        self.site("last", SiteSpec::serving("last")).await;
        self.reason("last", "ContentMissing").await;
        self.content("last", "").await;
        self.reason("last", "Progressing").await;
        self.user.delete::<k8s_openapi::api::core::v1::Service>(self.key("last")).await.unwrap();
        let remade = || {
            self.proxy
                .requests(Match::patch("services").name("last"))
                .iter()
                .filter(|sent| sent.status() == Some(201))
                .count()
        };
        eventually("the Service to come back", async || {
            (remade() == 2 && metric(operator, "controller_runtime_active_workers") == 0).then_some(())
        })
        .await;
        patch(json!({"status": {"replicas": 1, "readyReplicas": 1}})).await;
        self.reason("last", "Available").await;
        operator.stop().await.unwrap();
        let writes = self.proxy.count(Match::writes()) - self.proxy.count(Match::writes().name("last"));
        (metric(operator, "controller_runtime_reconcile_total") - 4, writes)
    }
}

/// The sum of a metric's series.
pub fn metric(operator: &Handle, name: &str) -> usize {
    evenkeel_test::scrape::sum(operator.metrics().lines(), &format!("{name}{{")).unwrap_or_default() as usize
}
