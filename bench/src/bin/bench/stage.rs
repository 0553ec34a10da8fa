//! A control plane, filled through etcd. That is many times faster than through the API server, which serves the same.

use crate::Args;
use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use bench::{cache::fingerprint, kinds::GROUP};
use evenkeel_test::Cluster;
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::PathBuf, time::Duration};

/// Within etcd's limits for one transaction.
const BATCH_OBJECTS: usize = 100;
const BATCH_BYTES: usize = 1_000_000;

pub struct Stage {
    pub cluster: Cluster,
    pub rounds: usize,
    pub alone: bool,
    /// Whether the server can stream a list, which it cannot on etcd 3.4.
    pub streams: bool,
    etcd: kube::Client,
    api: kube::Client,
}

/// What a contestant must show: for each key, its fingerprint as a whole object and as metadata.
#[derive(Default)]
pub struct Truth(pub BTreeMap<String, [u64; 2]>);

impl Truth {
    pub fn digest(&self, metadata: bool) -> u64 {
        self.0.values().fold(0, |sum, prints| sum.wrapping_add(prints[usize::from(metadata)]))
    }
}

pub fn key(object: &Value) -> String {
    let part = |name| object["metadata"][name].as_str().unwrap_or_default();
    format!("{}/{}", part("namespace"), part("name"))
}

fn etcd_key(resource: &str, key: &str) -> String {
    // The key of an object with no namespace begins with a slash.
    STANDARD.encode(format!("/registry/{resource}/{}", key.trim_start_matches('/')))
}

impl Stage {
    pub async fn start(args: &Args) -> Result<Self> {
        let cluster = Cluster::start().await?;
        for kind in ["Widget", "Site"] {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
            let spec = json!({"group": GROUP, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
            let crd = json!({"metadata": {"name": format!("{plural}.{GROUP}")}, "spec": spec});
            cluster.install_crd(serde_json::from_value(crd)?).await?;
        }
        let (etcd, api): (kube::Client, _) =
            (kube::Config::new(cluster.etcd_url().parse()?).try_into()?, cluster.client()?);
        let versions: Value = etcd.request(http::Request::get("/version").body(Vec::new())?).await?;
        let streams = !versions["etcdserver"].as_str().context("etcd gave no version")?.starts_with("3.4.");
        Ok(Self { cluster, rounds: args.rounds, alone: args.alone, streams, etcd, api })
    }

    /// A place for a file, which goes with the cluster.
    pub fn file(&self, name: &str) -> PathBuf {
        self.cluster.kubeconfig().with_file_name(name)
    }

    pub async fn get(&self, url: &str) -> kube::Result<String> {
        self.api.request_text(http::Request::get(url).body(Vec::new()).map_err(kube::Error::HttpError)?).await
    }

    /// Fails unless the server has this many ConfigMaps in the namespace, each with a value of this size.
    pub async fn expect_children(&self, namespace: &str, count: usize, size: usize) -> Result<()> {
        let list: Value =
            serde_json::from_str(&self.get(&format!("/api/v1/namespaces/{namespace}/configmaps")).await?)?;
        let values = list["items"].as_array().into_iter().flatten().filter_map(|map| map["data"]["value"].as_str());
        let found = values.filter(|value| value.len() == size).count();
        ensure!(found == count, "the server has {found} children of {count}");
        Ok(())
    }

    /// Returns the revision.
    async fn transact(&self, operations: Vec<Value>) -> Result<String> {
        let request = http::Request::post("/v3/kv/txn").body(serde_json::to_vec(&json!({"success": operations}))?)?;
        let answer: Value = self.etcd.request(request).await?;
        Ok(answer["header"]["revision"].as_str().context("etcd gave no revision")?.into())
    }

    /// Stores objects, and returns the version of the last.
    pub async fn put(
        &self,
        resource: &str,
        objects: impl IntoIterator<Item = Value>,
        truth: &mut Truth,
    ) -> Result<String> {
        let (mut objects, mut version) = (objects.into_iter().peekable(), String::new());
        while objects.peek().is_some() {
            let (mut batch, mut operations, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some(object) = objects.next_if(|_| batch.len() < BATCH_OBJECTS && bytes < BATCH_BYTES) {
                let value = STANDARD.encode(object.to_string());
                bytes += value.len();
                operations.push(json!({"requestPut": {"key": etcd_key(resource, &key(&object)), "value": value}}));
                batch.push(object);
            }
            version = self.transact(operations).await?;
            for object in batch {
                let uid = object["metadata"]["uid"].as_str().unwrap_or_default();
                let deepest = object["status"]["containerStatuses"][0]["containerID"].as_str().unwrap_or(uid);
                truth.0.insert(key(&object), [deepest, uid].map(|mark| fingerprint(&version, mark)));
            }
        }
        Ok(version)
    }

    pub async fn remove(&self, resource: &str, keys: &[String], truth: &mut Truth) -> Result<()> {
        for batch in keys.chunks(BATCH_OBJECTS) {
            self.transact(
                batch.iter().map(|key| json!({"requestDeleteRange": {"key": etcd_key(resource, key)}})).collect(),
            )
            .await?;
            batch.iter().for_each(|key| _ = truth.0.remove(key));
        }
        Ok(())
    }

    /// Stores objects, and waits until the API server's own cache has them. `path` lists them.
    pub async fn fill(
        &self,
        resource: &str,
        path: &str,
        objects: impl IntoIterator<Item = Value>,
        truth: &mut Truth,
    ) -> Result<()> {
        let version = self.put(resource, objects, truth).await?;
        let url = format!(
            "{path}?fieldSelector=metadata.name%3Dnone&resourceVersionMatch=NotOlderThan&resourceVersion={version}"
        );
        for attempt in 0.. {
            let Err(error) = self.get(&url).await else { break };
            ensure!(attempt < 200, "the API server does not catch up: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}
