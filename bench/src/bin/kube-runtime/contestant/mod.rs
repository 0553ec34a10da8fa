//! kube-runtime. Its settings are:
//!
//! | Setting | Meaning |
//! |---|---|
//! | `trim` | Drops `managedFields` and kubectl's copy of the body before the store clones the object |
//! | `stream` | Streaming lists, so that no page is held |
//! | `one-thread` | A current-thread runtime, which spares the hand-offs between threads |
//! | `careful` | Operators keep an index, filter events, and skip the writes that would change nothing |

mod operators;
mod zones;

use anyhow::{Context, Result, bail};
use bench::{
    Job, Task,
    cache::{self, Cache, Marked},
    kinds::Widget,
};
use futures_util::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Api, Client, Resource, core::PartialObjectMeta};
use kube_runtime::{
    WatchStreamExt,
    reflector::{self, ObjectRef, Store},
    watcher,
};
use serde::de::DeserializeOwned;
use std::{any::Any, fmt::Debug, sync::Arc};
use tokio::runtime::Builder;

trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

/// A program holds the code of one role alone, since code counts as memory.
pub fn main<const OPERATOR: bool>() -> Result<()> {
    let task = Task::given()?;
    let mut runtime = if task.has("one-thread") { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = runtime.enable_all().build()?;
    let client = runtime.block_on(async { anyhow::Ok(Client::try_from(bench::config(&task.kubeconfig).await?)?) })?;
    if OPERATOR { runtime.block_on(operate(&task, client)) } else { runtime.block_on(cache(&task, client)) }
}

async fn cache(task: &Task, client: Client) -> Result<()> {
    match task.job {
        Job::Pods | Job::Placements => hold::<Pod>(task, client).await,
        Job::PodMetadata => hold::<PartialObjectMeta<Pod>>(task, client).await,
        Job::Widgets => hold::<Widget>(task, client).await,
        Job::Secrets => hold::<Secret>(task, client).await,
        Job::SecretMetadata => hold::<PartialObjectMeta<Secret>>(task, client).await,
        _ => bail!("that is a job for an operator"),
    }
}

async fn operate(task: &Task, client: Client) -> Result<()> {
    match task.job {
        Job::Sites if task.has("careful") => operators::careful_sites(task, client).await,
        Job::Sites => operators::plain_sites(task, client).await,
        Job::Readers => operators::readers(task, client).await,
        Job::Zones => zones::operate(task, client).await,
        _ => bail!("that is a job for a cache"),
    }
}

/// A store, and the stream that fills it while it is polled.
fn reflect<K: Watched>(
    task: &Task,
    api: Api<K>,
) -> (Store<K>, impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + use<K>) {
    let config = watcher::Config::default();
    let config = if task.has("stream") { config.streaming_lists() } else { config };
    let (trim, (store, writer)) = (task.has("trim"), reflector::store());
    let events = watcher(api, config).default_backoff().modify(move |object| {
        if trim {
            let metadata = object.meta_mut();
            metadata.managed_fields = None;
            if let Some(annotations) = &mut metadata.annotations {
                annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
            }
        }
    });
    (store, events.reflect(writer))
}

async fn hold<K: Watched + Marked>(task: &Task, client: Client) -> Result<()> {
    let (store, events) = reflect(task, Api::<K>::all(client.clone()));
    tokio::spawn(events.for_each(async |_| ()));
    store.wait_until_ready().await?;
    cache::serve(Held { store, client }).await
}

struct Held<K: Watched> {
    store: Store<K>,
    client: Client,
}

impl<K: Watched + Marked> Cache for Held<K> {
    type Key = ObjectRef<K>;
    type Object = K;

    fn key(namespace: &str, name: &str) -> Self::Key {
        ObjectRef::new(name).within(namespace)
    }

    fn count(&self) -> usize {
        self.store.len()
    }

    async fn get(&self, key: &Self::Key) -> Result<Option<Arc<K>>> {
        Ok(self.store.get(key))
    }

    async fn list(&self) -> Result<u64> {
        Ok(cache::digest(self.store.state()))
    }

    fn view(&self) -> Result<u64> {
        let pods = (&self.store as &dyn Any).downcast_ref::<Store<Pod>>().context("only Pods have a Node")?.state();
        Ok(cache::placements(pods.iter().map(|pod| {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
            (pod.metadata.name.as_deref().unwrap_or_default(), node)
        })))
    }

    async fn secret_size(&self, key: &Self::Key) -> Result<usize> {
        let cached = self.store.get(key).context("the Secret is missing")?;
        if let Some(secret) = (&*cached as &dyn Any).downcast_ref() {
            return Ok(cache::size(secret));
        }
        let api = Api::<Secret>::namespaced(self.client.clone(), key.namespace.as_deref().unwrap_or_default());
        Ok(cache::size(&api.get(&key.name).await?))
    }
}
