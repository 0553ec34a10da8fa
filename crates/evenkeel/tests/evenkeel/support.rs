//! What the tests share: a custom resource, and a namespace behind a fault proxy.

use evenkeel::{
    Client, ClientBuilder, Key, Options,
    conditions::Condition,
    k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta},
    kube::{CustomResource, CustomResourceExt},
};
use evenkeel_test::{Cluster, ClusterBuilder, Proxy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tokio::sync::OnceCell;

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq)]
#[kube(group = "test.evenkeel.dev", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
#[serde(default)]
pub struct WidgetSpec {
    pub size: i64,
    pub note: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq)]
pub struct WidgetStatus {
    pub seen: Option<i64>,
    pub message: Option<String>,
    pub conditions: Option<Vec<Condition>>,
}

/// A fresh namespace. The code under test goes through `proxy`, and `other` is another writer that does not.
pub struct Rig {
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    pub proxy: Proxy,
    pub other: Client,
}

impl Rig {
    /// On the cluster that all tests share.
    pub async fn shared() -> Self {
        static CLUSTER: OnceCell<Arc<Cluster>> = OnceCell::const_new();
        Self::on(CLUSTER.get_or_init(|| start(Cluster::builder())).await.clone()).await
    }

    /// On a cluster of the test's own, for restarts, compaction and restores.
    pub async fn private(builder: ClusterBuilder) -> Self {
        Self::on(start(builder).await).await
    }

    pub async fn on(cluster: Arc<Cluster>) -> Self {
        Self {
            namespace: cluster.namespace("test").await.unwrap(),
            proxy: Proxy::start(cluster.config()).await.unwrap(),
            other: Client::builder("other").config(cluster.config()).connect().await.unwrap(),
            cluster,
        }
    }

    /// A client that goes through the proxy.
    pub fn builder(&self) -> ClientBuilder {
        Client::builder("test").config(self.proxy.config())
    }

    /// An operator that goes through the proxy, and works in this namespace alone.
    pub fn options(&self) -> Options {
        Options::default().config(self.proxy.config()).namespaces([&self.namespace]).install_namespace(&self.namespace)
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub fn meta(&self, name: &str) -> ObjectMeta {
        ObjectMeta { namespace: Some(self.namespace.clone()), name: Some(name.into()), ..ObjectMeta::default() }
    }

    pub fn widget(&self, name: &str) -> Widget {
        Widget { metadata: self.meta(name), spec: WidgetSpec::default(), status: None }
    }

    /// A ConfigMap with the one key `value`.
    pub fn config_map(&self, name: &str, value: &str) -> ConfigMap {
        let data = [("value".into(), value.into())].into();
        ConfigMap { metadata: self.meta(name), data: Some(data), ..ConfigMap::default() }
    }
}

pub async fn start(builder: ClusterBuilder) -> Arc<Cluster> {
    let cluster = builder.start().await.unwrap();
    cluster.install_crd(Widget::crd()).await.unwrap();
    Arc::new(cluster)
}
