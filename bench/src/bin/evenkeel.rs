//! evenkeel, on its defaults.

use anyhow::{Context as _, Result};
use bench::{
    Job, Task,
    cache::{self, Cache, Marked},
    kinds::{Site, Widget},
    operator,
};
use evenkeel::{Client, Object, Options, prelude::*};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Secret, Service},
};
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
        Job::Sites => operate(&task, Controller::new("site", converge).owns::<Deployment>().owns::<Service>()).await,
        Job::Readers => operate(&task, Controller::new("reader", read)).await,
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

    async fn secret_size(&self, key: &Key) -> Result<usize> {
        Ok(cache::size(&*self.0.get::<Secret>(key).await?.context("the Secret is missing")?))
    }
}

async fn operate(task: &Task, controller: Controller<Site>) -> Result<()> {
    let options = Options::default().kubeconfig(&task.kubeconfig).namespaces([&task.namespace]);
    let handle = Operator::new("bench").controller(controller.reads::<ConfigMap>()).start(options).await?;
    handle.ready().await?;
    operator::serve().await
}

async fn converge(site: Arc<Site>, cx: Context<Site>) -> Result<Action, Failure> {
    operator::started(&site);
    let Some(content) = cx.get::<ConfigMap>(&site.spec.content).await? else { return Ok(Action::done()) };
    let deployment = cx.own(site.deployment(&content)?).await?;
    cx.own(site.service()?).await?;
    cx.set_status(site.status_from(&deployment)).await?;
    Ok(Action::done())
}

async fn read(site: Arc<Site>, cx: Context<Site>) -> Result<Action, Failure> {
    operator::started(&site);
    std::hint::black_box(cx.get::<ConfigMap>(&site.spec.content).await?);
    Ok(Action::done())
}
