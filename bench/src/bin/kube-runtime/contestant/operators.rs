//! The operators, as a first draft and as an expert would have them.

use super::{Watched, reflect};
use anyhow::Result;
use bench::{Task, kinds::Site, operator};
use futures_util::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{
    Controller, WatchStreamExt,
    controller::{self, Action},
    predicates,
    reflector::{ObjectRef, Store},
    watcher,
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

const APPLIED: &str = "bench.evenkeel.dev/applied";

type Mapper = Box<dyn Fn(ConfigMap) -> Vec<ObjectRef<Site>> + Send + Sync>;

trait Namespaced: Watched + Resource<Scope = NamespaceResourceScope> + Serialize {}
impl<K: Watched + Resource<Scope = NamespaceResourceScope> + Serialize> Namespaced for K {}

struct Place {
    client: Client,
    namespace: String,
}

impl Place {
    fn new(task: &Task, client: Client) -> Self {
        Self { client, namespace: task.namespace.clone() }
    }

    fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn apply<K: Namespaced>(&self, site: &Site, mut child: K) -> kube::Result<K> {
        child.owner_references_mut().extend(site.controller_owner_ref(&()));
        self.api().patch(&child.name_any(), &PatchParams::apply("bench").force(), &Patch::Apply(&child)).await
    }

    /// Skips the write if the cached child was made from the same intent. Unlike evenkeel, this repairs no drift.
    async fn apply_if_new<K: Namespaced>(&self, site: &Site, mut child: K, cached: &Store<K>) -> kube::Result<Arc<K>> {
        let intent = serde_json::to_vec(&child).map_err(kube::Error::SerdeError)?;
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(intent).to_string();
        if let Some(present) = cached.get(&self.key(&child.name_any()))
            && present.annotations().get(APPLIED) == Some(&hash)
        {
            return Ok(present);
        }
        child.annotations_mut().insert(APPLIED.into(), hash);
        self.apply(site, child).await.map(Arc::new)
    }

    async fn set_status(&self, site: &Site, deployment: &Deployment) -> kube::Result<Site> {
        let body =
            json!({ "apiVersion": Site::api_version(&()), "kind": "Site", "status": site.status_from(deployment) });
        self.api().patch_status(&site.name_any(), &PatchParams::apply("bench").force(), &Patch::Apply(body)).await
    }

    fn key<K: Watched>(&self, name: &str) -> ObjectRef<K> {
        ObjectRef::new(name).within(&self.namespace)
    }
}

fn retry<E, C>(_: Arc<Site>, _: &E, _: Arc<C>) -> Action {
    Action::requeue(Duration::from_secs(1))
}

async fn serve(results: impl Stream<Item: Send> + Send + 'static) -> Result<()> {
    tokio::spawn(results.for_each(async |_| ()));
    operator::serve().await
}

/// Finds a ConfigMap's Sites by looking at them all.
fn scan(sites: Store<Site>) -> Mapper {
    Box::new(move |map| {
        let name = map.name_any();
        sites.state_filter(|site| site.spec.content == name).iter().map(|site| ObjectRef::from_obj(&**site)).collect()
    })
}

/// A controller of Sites, and the way from a ConfigMap to those that name it.
fn primaries(task: &Task, place: &Place) -> (Controller<Site>, Mapper) {
    if !task.has("careful") {
        let controller = Controller::new(place.api(), watcher::Config::default());
        let mapper = scan(controller.store());
        return (controller, mapper);
    }
    let index = Arc::new(Mutex::new(HashMap::<String, HashSet<ObjectRef<Site>>>::new()));
    let ((store, events), filled) = (reflect(task, place.api::<Site>()), index.clone());
    let sites = events.applied_objects().predicate_filter(predicates::generation, Default::default());
    let sites = sites.inspect_ok(move |site| {
        filled.lock().entry(site.spec.content.clone()).or_default().insert(ObjectRef::from_obj(site));
    });
    let mapper = move |map: ConfigMap| index.lock().get(&map.name_any()).into_iter().flatten().cloned().collect();
    (Controller::for_stream(sites, store), Box::new(mapper))
}

/// Reads live and applies on every run.
pub async fn plain_sites(task: &Task, client: Client) -> Result<()> {
    async fn reconcile(site: Arc<Site>, place: Arc<Place>) -> kube::Result<Action> {
        operator::started(&site);
        let Some(content) = place.api().get_opt(&site.spec.content).await? else { return Ok(Action::await_change()) };
        let deployment = place.apply(&site, site.deployment(&content).map_err(kube::Error::SerdeError)?).await?;
        place.apply(&site, site.service().map_err(kube::Error::SerdeError)?).await?;
        place.set_status(&site, &deployment).await?;
        Ok(Action::await_change())
    }
    let place = Place::new(task, client);
    let (controller, mapper) = primaries(task, &place);
    let controller = controller
        .owns(place.api::<Deployment>(), watcher::Config::default())
        .owns(place.api::<Service>(), watcher::Config::default())
        .watches(place.api::<ConfigMap>(), watcher::Config::default(), mapper);
    serve(controller.run(reconcile, retry, Arc::new(place))).await
}

/// Reads from stores and writes only what is new. The debounce merges a Site's triggers, and lets its stores catch up.
pub async fn careful_sites(task: &Task, client: Client) -> Result<()> {
    type State = (Place, Store<ConfigMap>, Store<Deployment>, Store<Service>);
    async fn reconcile(site: Arc<Site>, state: Arc<State>) -> kube::Result<Action> {
        operator::started(&site);
        let (place, maps, deployments, services) = &*state;
        // A store fails only at shutdown.
        let _ = tokio::join!(maps.wait_until_ready(), deployments.wait_until_ready(), services.wait_until_ready());
        let Some(content) = maps.get(&place.key(&site.spec.content)) else { return Ok(Action::await_change()) };
        let deployment = site.deployment(&content).map_err(kube::Error::SerdeError)?;
        let deployment = place.apply_if_new(&site, deployment, deployments).await?;
        place.apply_if_new(&site, site.service().map_err(kube::Error::SerdeError)?, services).await?;
        if site.status != Some(site.status_from(&deployment)) {
            place.set_status(&site, &deployment).await?;
        }
        Ok(Action::await_change())
    }
    let place = Place::new(task, client);
    let (maps, map_events) = reflect(task, place.api::<ConfigMap>());
    let (deployments, deployment_events) = reflect(task, place.api::<Deployment>());
    let (services, service_events) = reflect(task, place.api::<Service>());
    let (controller, mapper) = primaries(task, &place);
    let controller = controller
        .with_config(controller::Config::default().concurrency(16).debounce(Duration::from_secs(1)))
        .owns_stream(deployment_events.touched_objects())
        .owns_stream(service_events.touched_objects())
        .watches_stream(map_events.touched_objects(), mapper);
    serve(controller.run(reconcile, retry, Arc::new((place, maps, deployments, services)))).await
}

/// Reads each Site's ConfigMap from a store. There is no debounce, since this one is timed.
pub async fn readers(task: &Task, client: Client) -> Result<()> {
    async fn reconcile(site: Arc<Site>, state: Arc<(Place, Store<ConfigMap>)>) -> Result<Action, Infallible> {
        operator::started(&site);
        std::hint::black_box(state.1.get(&state.0.key(&site.spec.content)));
        Ok(Action::await_change())
    }
    let place = Place::new(task, client);
    let (maps, events) = reflect(task, place.api::<ConfigMap>());
    let (controller, mapper) = primaries(task, &place);
    serve(controller.watches_stream(events.touched_objects(), mapper).run(reconcile, retry, Arc::new((place, maps))))
        .await
}
