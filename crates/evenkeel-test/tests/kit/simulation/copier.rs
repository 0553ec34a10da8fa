//! An operator that copies each ConfigMap to a Secret.

use evenkeel::{Client, Patch, prelude::*};
use evenkeel_test::{Cluster, eventually};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;

async fn copy(map: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Failure> {
    let copy: Secret = serde_json::from_value(json!({"metadata": {"name": map.name_any()}, "stringData": map.data}))?;
    cx.own(copy).await?;
    Ok(Action::done())
}

pub fn operator() -> Operator {
    Operator::new("copier").controller(Controller::new("copy", copy).owns::<Secret>())
}

/// Somebody who edits ConfigMaps in one namespace.
pub struct User {
    pub client: Client,
    pub namespace: String,
}

impl User {
    pub async fn new(cluster: &Cluster, config: kube::Config) -> Self {
        let client = Client::builder("user").config(config).connect().await.unwrap();
        Self { client, namespace: cluster.namespace("copier").await.unwrap() }
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub async fn write(&self, name: &str, text: &str) {
        self.client.patch::<ConfigMap>(self.key(name), Patch::apply(json!({"data": {"text": text}}))).await.unwrap();
    }

    pub async fn copy_of(&self, name: &str) -> Option<String> {
        let copy = self.client.get::<Secret>(self.key(name)).await.unwrap()?;
        Some(String::from_utf8(copy.data.as_ref().unwrap()["text"].0.clone()).unwrap())
    }

    pub async fn await_copy(&self, name: &str, text: &str) {
        eventually(&format!("{name} to say {text}"), async || self.copy_of(name).await.filter(|it| it == text)).await;
    }
}
