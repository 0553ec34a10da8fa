//! A client that shows what is on the wire.

use std::time::Duration;

use evenkeel_test::{Cluster, Proxy};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::{Value, json};

pub const JSON: &str = "application/json";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Makes two tests of each `async fn(&Cluster)`: one on the shared real cluster, and one on a simulated one.
macro_rules! on_both {
    ($($body:ident),* $(,)?) => {$(
        mod $body {
            #[tokio::test]
            async fn real() {
                super::$body(evenkeel_test::Cluster::shared().await.unwrap()).await;
            }

            #[test]
            fn simulated() {
                evenkeel_test::simulate(super::$body);
            }
        }
    )*};
}
pub(crate) use on_both;

/// Fails a test that would otherwise hang.
pub async fn bounded<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("no progress in 60 s")
}

/// Never retries.
#[derive(Clone)]
pub struct Wire(kube::Client);

impl Wire {
    pub fn new(mut config: kube::Config) -> Self {
        config.default_retry = false;
        Self(config.try_into().unwrap())
    }

    /// For either sort of cluster. Only evenkeel's clients can reach a simulated one.
    pub async fn connect(config: kube::Config) -> Self {
        if config.cluster_url.scheme_str() != Some("simulated") {
            return Self::new(config);
        }
        Self(evenkeel::Client::builder("wire").config(config).connect().await.unwrap().kube())
    }

    pub async fn from_kubeconfig(path: &std::path::Path) -> Self {
        let file = kube::config::Kubeconfig::read_from(path).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        Self::new(config)
    }

    pub async fn send(
        &self,
        method: &str,
        path: &str,
        accept: &str,
        body: Value,
    ) -> kube::Result<http::Response<Body>> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { JSON };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("accept", accept).header("content-type", content_type);
        bounded(self.0.send(request.body(body.into()).unwrap())).await
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> kube::Result<(u16, Value)> {
        let (head, body) = self.send(method, path, JSON, body).await?.into_parts();
        let body = bounded(body.collect_bytes()).await?;
        Ok((head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default()))
    }

    pub async fn get(&self, path: &str) -> kube::Result<(u16, Value)> {
        self.call("GET", path, Value::Null).await
    }

    pub async fn status(&self, path: &str) -> u16 {
        self.get(path).await.unwrap().0
    }

    pub async fn post(&self, path: &str, object: Value) -> Value {
        let (status, body) = self.call("POST", path, object).await.unwrap();
        assert_eq!(status, 201, "{body}");
        body
    }

    pub async fn version(&self, collection: &str) -> String {
        self.get(collection).await.unwrap().1["metadata"]["resourceVersion"].as_str().unwrap().to_owned()
    }

    pub async fn watch(&self, collection: &str, version: &str, accept: &str) -> Watch {
        let path = format!("{collection}?watch=true&resourceVersion={version}");
        let response = self.send("GET", &path, accept, Value::Null).await.unwrap();
        assert_eq!(response.status(), 200);
        Watch { body: response.into_body(), received: Vec::new() }
    }
}

pub struct Watch {
    pub body: Body,
    pub received: Vec<u8>,
}

impl Watch {
    /// Reads once. `Ok(false)` is a clean end.
    pub async fn read(&mut self) -> kube::Result<bool> {
        let Some(frame) = bounded(self.body.frame()).await else { return Ok(false) };
        self.received.extend(frame?.into_data().unwrap());
        Ok(true)
    }

    /// Reads up to the event for `name`, and returns all the `item-?` names so far.
    pub async fn until(&mut self, name: &str) -> Vec<String> {
        while !self.names().iter().any(|found| found == name) {
            assert!(self.read().await.unwrap(), "the watch ended before {name}");
        }
        self.names()
    }

    pub async fn end(&mut self) -> kube::Result<()> {
        while self.read().await? {}
        Ok(())
    }

    /// Works for both encodings, since each has the name as plain text.
    pub fn names(&self) -> Vec<String> {
        let names = self.received.windows(6).filter(|window| window.starts_with(b"item-"));
        names.map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }
}

pub fn named(name: &str) -> Value {
    json!({ "metadata": { "name": name } })
}

/// A namespace with a proxy of its own, on the shared cluster unless it is given another.
pub struct Rig<'a> {
    pub cluster: &'a Cluster,
    pub proxy: Proxy,
    pub direct: Wire,
    pub proxied: Wire,
    pub namespace: String,
    /// The path of the namespace's ConfigMaps.
    pub maps: String,
}

impl<'a> Rig<'a> {
    pub async fn new() -> Self {
        Self::on(Cluster::shared().await.unwrap()).await
    }

    pub async fn on(cluster: &'a Cluster) -> Self {
        let namespace = cluster.namespace("kit").await.unwrap();
        let proxy = Proxy::start(cluster.config()).await.unwrap();
        let (direct, proxied) = (Wire::connect(cluster.config()).await, Wire::connect(proxy.config()).await);
        Self { cluster, proxy, direct, proxied, maps: format!("/api/v1/namespaces/{namespace}/configmaps"), namespace }
    }

    /// Creates a ConfigMap past the proxy. It has newlines, and is large enough to arrive in pieces.
    pub async fn create(&self, name: &str) {
        let object = json!({ "metadata": { "name": name }, "data": { "text": "line\n".repeat(10_000) } });
        self.direct.post(&self.maps, object).await;
    }

    pub async fn exists(&self, name: &str) -> bool {
        self.direct.status(&format!("{}/{name}", self.maps)).await == 200
    }

    pub async fn watch(&self, accept: &str) -> Watch {
        self.proxied.watch(&self.maps, "0", accept).await
    }

    /// Creates a ConfigMap through the proxy, in the background.
    pub fn spawn_create(&self, name: &str) -> tokio::task::JoinHandle<kube::Result<(u16, Value)>> {
        let (wire, maps, object) = (self.proxied.clone(), self.maps.clone(), named(name));
        tokio::spawn(async move { wire.call("POST", &maps, object).await })
    }

    /// Gives whatever the proxy wrongly let through the time to arrive: two later round trips overtake nothing.
    pub async fn settle(&self) {
        for _ in 0..2 {
            assert_eq!(self.proxied.status("/api/v1/namespaces/default").await, 200);
        }
    }
}
