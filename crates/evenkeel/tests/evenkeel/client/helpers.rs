//! What the client's tests share.

pub use crate::support::*;
pub use evenkeel::{
    Client, Deleted, Error, ErrorKind, Freshness, Key, Kind, Patch, Version, Watch,
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    kube::{
        ResourceExt,
        core::{DynamicObject, PartialObjectMeta},
    },
};
pub use evenkeel_test::{Match, Reply, eventually};
pub use serde_json::{Value, json};
pub use std::{sync::Arc, time::Duration};

use evenkeel::{Changes, Listing, Object, k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1 as crd};
use evenkeel_test::{Cluster, ClusterBuilder, Proxy};
use futures_util::{StreamExt, stream};
use std::fmt::Debug;
use tokio::sync::{Mutex, MutexGuard};

pub const MAPS: &str = "configmaps";
/// Bounds a wait that should end at once, so that a fault fails the test and does not hang it.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The shortest that a client takes.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(2);
pub const FINALIZER: &str = "test.evenkeel.dev/hold";

type Slot = Mutex<Option<Arc<Cluster>>>;
/// Keeps other tests off a cluster.
pub type Turn = MutexGuard<'static, Option<Arc<Cluster>>>;

impl Rig {
    /// On a cluster with no watch cache, where a compaction expires versions at once.
    pub async fn compactable() -> (Self, Turn) {
        static SLOT: Slot = Mutex::const_new(None);
        Self::in_turn(&SLOT, Cluster::builder().api_server_arg("--watch-cache=false")).await
    }

    /// On a cluster that may be restarted and restored.
    pub async fn restartable() -> (Self, Turn) {
        static SLOT: Slot = Mutex::const_new(None);
        Self::in_turn(&SLOT, Cluster::builder()).await
    }

    async fn in_turn(slot: &'static Slot, builder: ClusterBuilder) -> (Self, Turn) {
        let mut turn = slot.lock().await;
        let Some(cluster) = turn.clone() else {
            let rig = Self::private(builder).await;
            *turn = Some(rig.cluster.clone());
            return (rig, turn);
        };
        let rig = Self {
            namespace: cluster.namespace("test").await.unwrap(),
            proxy: Proxy::start(cluster.config()).await.unwrap(),
            other: Client::builder("other").config(cluster.config()).connect().await.unwrap(),
            cluster,
        };
        (rig, turn)
    }

    /// A watch of this rig's namespace.
    pub fn watch_of<K: Object>(&self) -> Watch<K> {
        Watch::new().namespaces([&self.namespace])
    }

    pub async fn caching<K: Object>(&self, watch: Watch<K>) -> Client {
        self.builder().cache(watch).cache_sync_timeout(PATIENCE).connect().await.unwrap()
    }

    pub async fn caching_maps(&self) -> Client {
        self.caching(self.watch_of::<ConfigMap>()).await
    }

    pub async fn uncached(&self) -> Client {
        self.builder().connect().await.unwrap()
    }

    pub fn labelled_map(&self, name: &str, (key, value): (&str, &str)) -> ConfigMap {
        let mut map = self.config_map(name, "1");
        map.labels_mut().insert(key.into(), value.into());
        map
    }

    /// Another writer sets a ConfigMap's value.
    pub async fn other_puts(&self, name: &str, value: &str) -> Arc<ConfigMap> {
        self.other.apply(self.config_map(name, value)).force(true).await.unwrap()
    }

    pub async fn other_deletes(&self, name: &str) {
        assert_eq!(self.other.delete::<ConfigMap>(self.key(name)).await.unwrap(), Deleted::Gone);
    }

    /// Another writer makes the ConfigMaps `0` to `count - 1`.
    pub async fn other_fills(&self, count: usize) {
        let create = async |n: usize| drop(self.other.create(self.config_map(&n.to_string(), "1")).await.unwrap());
        stream::iter(0..count).for_each_concurrent(8, create).await;
    }

    /// A ConfigMap's value as `client` reads it by default.
    pub async fn value_in(&self, client: &Client, name: &str) -> Option<String> {
        client.get::<ConfigMap>(self.key(name)).await.unwrap().map(|map| value(&map).into())
    }

    pub async fn until_value(&self, client: &Client, name: &str, wanted: Option<&str>) {
        let wanted = wanted.map(String::from);
        let wait = client.wait_for::<ConfigMap>(self.key(name), move |map| map.map(value) == wanted.as_deref());
        wait.timeout(PATIENCE).await.unwrap();
    }

    /// Returns once the watch of `client` has delivered every earlier change. Leaves a ConfigMap behind,
    /// which [`names`] leaves out. It has the label `app=web`.
    pub async fn pass_barrier(&self, client: &Client) {
        let mark = fastrand::u64(..).to_string();
        let mut map = self.config_map(BARRIER, &mark);
        map.labels_mut().insert("app".into(), "web".into());
        self.other.apply(map).await.unwrap();
        self.until_value(client, BARRIER, Some(&mark)).await;
    }

    /// Sends bytes as the other writer, for what no Rust type can say. The answer is metadata alone.
    pub async fn post_raw(&self, kind: &Kind, content_type: &str, body: Vec<u8>) -> Result<(), evenkeel::kube::Error> {
        let root = if kind.group().is_empty() { "api" } else { "apis" };
        let path = format!("/{root}/{}/namespaces/{}/{}", kind.api_version(), self.namespace, kind.plural());
        let request = http::Request::post(path)
            .header("content-type", content_type)
            .header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        self.other.kube().request_text(request.body(body).unwrap()).await.map(drop)
    }

    /// A namespaced kind with no schema, in a group of this rig's own. It is not installed yet.
    pub fn loose_kind(&self) -> (Kind, crd::CustomResourceDefinition) {
        let group = format!("{}.evenkeel.dev", self.namespace);
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "metadata": {"name": format!("blobs.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "Blob", "plural": "blobs"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        (Kind::namespaced(&format!("{group}/v1"), "Blob", "blobs"), serde_json::from_value(definition).unwrap())
    }

    pub fn dynamic(&self, name: &str, data: Value) -> DynamicObject {
        DynamicObject { types: None, metadata: self.meta(name), data }
    }
}

const BARRIER: &str = "zz-barrier";

pub fn value(map: &ConfigMap) -> &str {
    &map.data.as_ref().unwrap()["value"]
}

pub fn set_value(value: &str) -> Patch {
    Patch::merge(json!({"data": {"value": value}}))
}

pub fn set_label(key: &str, value: &str) -> Patch {
    Patch::merge(json!({"metadata": {"labels": {key: value}}}))
}

pub fn names<K: Object>(listing: Result<Listing<K>, Error>) -> Vec<String> {
    listing.unwrap().iter().map(|object| object.name_any()).filter(|name| name != BARRIER).collect()
}

/// Asserts the kind of the error and a part of its text.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T, Error>, kind: ErrorKind, text: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "expected {kind:?} with {text:?}: {error:?}");
    error
}

/// The next change, as `name: before -> after`, with `-` for an absence.
pub async fn next_change(changes: &mut Changes<ConfigMap>) -> String {
    let change = tokio::time::timeout(PATIENCE, changes.next()).await.expect("no change came").unwrap().unwrap();
    let show = |map: Option<Arc<ConfigMap>>| map.map_or("-".into(), |map| value(&map).to_owned());
    let (before, after) = (show(change.before().unwrap()), show(change.after().unwrap()));
    format!("{}: {before} -> {after}{}", change.key().name(), if change.is_from_relist() { " (relist)" } else { "" })
}

/// The changes before the next barrier.
pub async fn changes_so_far(rig: &Rig, client: &Client, changes: &mut Changes<ConfigMap>) -> Vec<String> {
    rig.pass_barrier(client).await;
    let mut seen = Vec::new();
    loop {
        match next_change(changes).await {
            change if change.starts_with(BARRIER) => return seen,
            change => seen.push(change),
        }
    }
}

/// Lists that fill a cache. The check for a restore after a broken watch asks for metadata, and is not among them.
pub fn full_lists() -> Match {
    Match::list(MAPS).metadata_only(false)
}

pub fn streamed_lists() -> Match {
    Match::watch(MAPS).query_contains("sendInitialEvents=true")
}

/// A watch that opens well and then fails.
pub fn error_event(code: u16) -> Reply {
    let status =
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "injected", "code": code});
    Reply::status(200).body(format!("{}\n", json!({"type": "ERROR", "object": status})))
}

/// Ends the watch of ConfigMaps and answers the next with `reply`. Returns once it has.
pub async fn answer_next_watch(rig: &Rig, reply: Reply) {
    let fault = rig.proxy.respond(Match::watch(MAPS).times(1), reply);
    rig.proxy.end_watches(Match::watch(MAPS));
    fault.wait_hits(1).await;
}

/// One length-delimited protobuf field.
pub fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut varint in [usize::from(number) << 3 | 2, content.as_ref().len()] {
        while varint >= 0x80 {
            bytes.push(varint as u8 | 0x80);
            varint >>= 7;
        }
        bytes.push(varint as u8);
    }
    [&bytes, content.as_ref()].concat()
}

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub fn envelope(kind: &str, object: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(1, [field(1, "v1"), field(2, kind)].concat()), field(2, object)].concat()
}
