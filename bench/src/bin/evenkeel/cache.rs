//! evenkeel's cache alone, on its defaults.

use anyhow::{Context as _, Result, bail};
use bench::{
    Job, Task,
    cache::{self, Cache, Marked},
    kinds::Widget,
};
use evenkeel::{Client, Object, prelude::*};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::core::PartialObjectMeta;
use std::marker::PhantomData;

#[tokio::main]
async fn main() -> Result<()> {
    let task = Task::given()?;
    match task.job {
        Job::Pods => hold::<Pod>(&task).await,
        Job::PodMetadata => hold::<PartialObjectMeta<Pod>>(&task).await,
        Job::Widgets => hold::<Widget>(&task).await,
        Job::Secrets => hold::<Secret>(&task).await,
        Job::SecretMetadata => hold::<PartialObjectMeta<Secret>>(&task).await,
        _ => bail!("that is a job for an operator"),
    }
}

async fn hold<K: Object + Marked>(task: &Task) -> Result<()> {
    let client = Client::builder("bench").kubeconfig(&task.kubeconfig).cache(Watch::<K>::new()).connect().await?;
    cache::serve(Held::<K>(client, PhantomData)).await
}

struct Held<K>(Client, PhantomData<K>);

impl<K: Object + Marked> Cache for Held<K> {
    type Key = Key;
    type Object = K;

    fn key(namespace: &str, name: &str) -> Key {
        Key::new(namespace, name)
    }

    fn count(&self) -> usize {
        self.0.caches().iter().map(|cache| cache.objects()).sum()
    }

    async fn get(&self, key: &Key) -> Result<Option<Arc<K>>> {
        Ok(self.0.get(key).await?)
    }

    async fn list(&self) -> Result<u64> {
        Ok(cache::digest(self.0.list::<K>().await?))
    }

    fn bytes(&self) -> Result<usize> {
        Ok(self.0.caches().iter().map(|cache| cache.bytes()).sum())
    }

    async fn secret_size(&self, key: &Key) -> Result<usize> {
        Ok(cache::size(&*self.0.get::<Secret>(key).await?.context("the Secret is missing")?))
    }
}
