//! What the tests of a Database work with, on either sort of cluster.

use crate::{
    history::History,
    shelf::Shelf,
    stand_in::{StandIn, image, is_up, ordinal},
};
use database::{Archive, Backup, Database, LABEL, ROLE};
use evenkeel::{Client, Handle, Key, Object, Operator, Options, Patch, Watch};
use evenkeel_test::{Cluster, Identity, Match, Proxy, eventually};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// The Database of every test.
pub const NAME: &str = "store";

pub fn operator(archive: impl Archive) -> Operator {
    database::operator().controller(database::controller(archive))
}

pub fn three_members() -> Value {
    json!({"spec": {"image": "store:1", "replicas": 3, "storage": "1Gi"}})
}

pub fn evictions() -> Match {
    Match::create("pods").subresource("eviction")
}

/// A fresh namespace with a stand-in. The operator goes through `proxy`, and `user` does not.
pub struct Rig {
    pub namespace: String,
    pub proxy: Proxy,
    pub user: Client,
    pub stand_in: StandIn,
    pub history: History,
}

impl Rig {
    pub async fn new(cluster: &Cluster, account: &Identity) -> Self {
        let namespace = cluster.namespace("database").await.unwrap();
        let stand_in = StandIn::start(cluster, &namespace, Duration::from_millis(200), 0).await;
        Self::with(cluster, account, namespace, stand_in).await
    }

    pub async fn with(cluster: &Cluster, account: &Identity, namespace: String, stand_in: StandIn) -> Self {
        Self {
            proxy: Proxy::start(account.config()).await.unwrap(),
            user: Client::builder("user").config(cluster.config()).connect().await.unwrap(),
            history: History::start(cluster, &namespace).await,
            namespace,
            stand_in,
        }
    }

    /// With an operator, and three members that are ready.
    pub async fn running(cluster: &Cluster, account: &Identity) -> (Self, Handle) {
        let rig = Self::new(cluster, account).await;
        // Equal watches share a cache, so the handle's client shows the Pods as the controller sees them.
        let pods = Watch::<Pod>::new().labels(LABEL);
        let operator = operator(Shelf::default()).cache(pods).start(rig.options()).await.unwrap();
        rig.create(NAME).await;
        (rig, operator)
    }

    pub fn options(&self) -> Options {
        Options::default().config(self.proxy.config()).namespaces([&self.namespace])
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub async fn get<T: Object>(&self, name: &str) -> Arc<T> {
        self.user.get(self.key(name)).await.unwrap().unwrap()
    }

    pub async fn create(&self, name: &str) {
        self.user.patch::<Database>(self.key(name), Patch::apply(three_members())).await.unwrap();
        eventually("a new store", async || (self.ready(name).await?.0 == "Available").then_some(())).await;
    }

    pub async fn edit(&self, spec: Value) {
        self.user.patch::<Database>(self.key(NAME), Patch::merge(json!({"spec": spec}))).await.unwrap();
    }

    /// The reason and the message of `Ready`, if it is about the present generation.
    pub async fn ready(&self, name: &str) -> Option<(String, String)> {
        let database = self.get::<Database>(name).await;
        let status = database.status.as_ref().filter(|it| it.observed_generation == database.metadata.generation)?;
        status.conditions.first().map(|ready| (ready.reason.clone(), ready.message.clone()))
    }

    /// Waits for this reason, and returns its message.
    pub async fn reason(&self, reason: &str) -> String {
        eventually(reason, async || self.ready(NAME).await.filter(|ready| ready.0 == reason)).await.1
    }

    pub async fn last_backup(&self) -> Option<Backup> {
        self.get::<Database>(NAME).await.status.as_ref()?.last_backup.clone()
    }

    /// Waits for an Event that has these words, and returns its message.
    pub async fn event(&self, words: &str) -> String {
        eventually(&format!("an Event about {words}"), async || {
            let events = self.user.list::<Event>().namespace(&self.namespace).await.unwrap();
            events.iter().filter_map(|event| event.message.clone()).find(|message| message.contains(words))
        })
        .await
    }

    pub async fn pods(&self) -> Vec<Arc<Pod>> {
        let pods = self.user.list::<Pod>().namespace(&self.namespace).labels([(LABEL, NAME)]);
        pods.await.unwrap().into_iter().collect()
    }

    /// The image of each member, or `down`.
    pub async fn images(&self) -> Vec<String> {
        self.pods().await.iter().map(|pod| if is_up(pod) { image(pod) } else { "down" }.into()).collect()
    }

    /// Hands the lead to this member, as the store might. Returns whether it was up to take it.
    pub async fn hand_lead_to(&self, member: i32) -> bool {
        let set_role = async |pod: &Pod, role: Value| {
            let patch = Patch::merge(json!({"metadata": {"labels": {ROLE: role}}}));
            self.user.patch::<Pod>(Key::of(pod), patch).await.is_ok()
        };
        // The new one first, so that no election falls in between.
        let pods = self.pods().await;
        let Some(next) = pods.iter().find(|pod| ordinal(pod) == member && is_up(pod)) else { return false };
        let has_taken_it = set_role(next, json!("leader")).await;
        for old in pods.iter().filter(|pod| ordinal(pod) != member && pod.labels().contains_key(ROLE)) {
            set_role(old, Value::Null).await;
        }
        has_taken_it
    }
}
