//! An operator whose runs read the zones of all Nodes, with the filter that an expert would add.

use super::reflect;
use anyhow::Result;
use bench::{Task, cache::placements, kinds::Site, loads::ZONE, tally};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use kube_runtime::{Controller, WatchStreamExt, controller::Action, predicates, reflector::Store, watcher};
use std::{convert::Infallible, sync::Arc};

async fn reconcile(site: Arc<Site>, nodes: Arc<Store<Node>>) -> Result<Action, Infallible> {
    let nodes = nodes.state();
    let zones = nodes
        .iter()
        .map(|node| (node.metadata.name.as_deref().unwrap_or_default(), node.labels().get(ZONE).map(String::as_str)));
    tally::ran(&*site, placements(zones));
    Ok(Action::await_change())
}

pub async fn operate(task: &Task, client: Client) -> Result<()> {
    tally::begin();
    let (nodes, events) = reflect(task, Api::<Node>::all(client.clone()));
    // Without this filter, each heartbeat would run every Site.
    let changes = events.touched_objects().predicate_filter(predicates::labels, Default::default());
    let results = Controller::new(Api::namespaced(client, &task.namespace), watcher::Config::default())
        .reconcile_all_on(changes.map(drop))
        .run(reconcile, |_, _, _| Action::await_change(), Arc::new(nodes));
    tokio::spawn(results.for_each(async |_| ()));
    tally::serve(async || Ok(())).await
}
