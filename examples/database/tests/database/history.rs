//! Every change to the members and their StatefulSet, from plain watches that owe nothing to evenkeel's caches.

use crate::stand_in::{is_up, ordinal, replicas};
use evenkeel_test::{Cluster, eventually};
use futures_util::StreamExt;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    sync::{Arc, Mutex},
};
use tokio::task::JoinSet;

const OURS: &str = "examples.evenkeel.dev/database=store";

#[derive(Clone, Copy, Debug)]
enum Change {
    Size(i32),
    SetGone,
    Up(i32),
    Down(i32),
    Gone(i32),
}

/// By resource version. Both kinds are in one etcd, so that is the order in which they happened.
type Changes = Arc<Mutex<BTreeMap<u64, Change>>>;

pub struct History {
    changes: Changes,
    pods: Api<Pod>,
    sets: Api<StatefulSet>,
    _watches: JoinSet<()>,
}

impl History {
    pub async fn start(cluster: &Cluster, namespace: &str) -> Self {
        let client = cluster.client().unwrap();
        let (pods, sets) = (Api::namespaced(client.clone(), namespace), Api::namespaced(client, namespace));
        let (changes, mut watches) = (Changes::default(), JoinSet::new());
        let of_pod = |pod: &Pod, has_gone| match (has_gone, is_up(pod)) {
            (true, _) => Change::Gone(ordinal(pod)),
            (_, true) => Change::Up(ordinal(pod)),
            _ => Change::Down(ordinal(pod)),
        };
        let of_set = |set: &StatefulSet, has_gone| if has_gone { Change::SetGone } else { Change::Size(replicas(set)) };
        watches.spawn(record(pods.clone(), now(&pods).await, of_pod, changes.clone()));
        watches.spawn(record(sets.clone(), now(&sets).await, of_set, changes.clone()));
        Self { changes, pods, sets, _watches: watches }
    }

    /// The members that have gone down, in order. It panics if two were ever down at once.
    ///
    /// A member is down from when its Pod ceases to be ready, until a successor is or it has left the store.
    pub async fn outages(&self) -> Vec<i32> {
        self.catch_up().await;
        let changes = self.changes.lock().unwrap().clone();
        let (mut size, mut outages) = (0, Vec::new());
        let (mut up, mut down, mut gone) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for (version, change) in &changes {
            match *change {
                Change::Size(replicas) => size = replicas,
                Change::SetGone => {}
                Change::Up(member) => {
                    up.insert(member);
                    down.remove(&member);
                    gone.remove(&member);
                }
                Change::Down(member) | Change::Gone(member) => {
                    if up.remove(&member) {
                        down.insert(member);
                        outages.push(member);
                    }
                    if matches!(change, Change::Gone(_)) {
                        gone.insert(member)
                    } else {
                        gone.remove(&member)
                    };
                }
            }
            down.retain(|member| *member < size || !gone.contains(member));
            assert!(down.len() < 2, "the members {down:?} were down at once, at version {version} of {changes:?}");
        }
        outages
    }

    async fn catch_up(&self) {
        let ours = ListParams::default().labels(OURS);
        let (pods, sets) = (self.pods.list(&ours).await.unwrap(), self.sets.list(&ours).await.unwrap());
        let versions: Vec<u64> = pods.iter().map(version).chain(sets.iter().map(version)).collect();
        eventually("the history to catch up", async || {
            let changes = self.changes.lock().unwrap();
            let mut present = BTreeSet::new();
            for change in changes.values() {
                match *change {
                    Change::Up(member) | Change::Down(member) => present.insert(member),
                    Change::Gone(member) => present.remove(&member),
                    _ => false,
                };
            }
            let saw_removals = present.iter().all(|&member| pods.iter().any(|pod| ordinal(pod) == member));
            (saw_removals && versions.iter().all(|version| changes.contains_key(version))).then_some(())
        })
        .await;
    }
}

async fn now<K: Clone + DeserializeOwned + Debug>(api: &Api<K>) -> String {
    api.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap()
}

async fn record<K>(api: Api<K>, mut since: String, change: impl Fn(&K, bool) -> Change, changes: Changes)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    loop {
        let mut events = api.watch(&WatchParams::default().labels(OURS), &since).await.unwrap().boxed();
        while let Some(event) = events.next().await {
            let (object, has_gone) = match event.unwrap() {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(error) => panic!("the history has a gap: {error:?}"),
            };
            since = object.resource_version().unwrap();
            changes.lock().unwrap().insert(version(&object), change(&object, has_gone));
        }
    }
}

fn version(object: &impl Resource) -> u64 {
    object.resource_version().unwrap().parse().unwrap()
}
