//! Pods whose Workflow went before their start was on record. No run is left that would release them.

use crate::{
    Workflow,
    run::{FINALIZER, persist, release},
};
use evenkeel::{Client, Error, Handle, prelude::*};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;

pub async fn release_all(operator: Handle) -> Result<(), Failure> {
    let client = operator.client();
    // A dead operator's Pod can arrive late, and its Workflow can go at any time, so one look at the start is too few.
    let (mut pods, mut workflows) = (client.changes::<Pod>(), client.changes::<Workflow>());
    let all = async || persist(|| client.list::<Pod>().skip_undecodable()).await.map(Vec::from_iter);
    let mut suspects = all().await?;
    loop {
        for pod in suspects.drain(..).filter(|pod| pod.finalizers().iter().any(|name| name == FINALIZER)) {
            if let Err(error) = release_if_orphaned(client, &pod).await {
                tracing::warn!(pod = %Key::of(&*pod), "it keeps its finalizer: {error}");
            }
        }
        tokio::select! {
            Some(change) = pods.next() => match change?.after() {
                Ok(pod) => suspects.extend(pod),
                Err(error) => tracing::warn!("{error}"),
            },
            Some(change) = workflows.next() => {
                if !matches!(change?.after(), Ok(Some(_))) {
                    suspects = all().await?;
                }
            }
        }
    }
}

async fn release_if_orphaned(client: &Client, pod: &Pod) -> Result<(), Error> {
    // A deletion that orphans its dependents takes the reference away.
    if let Some(owner) = pod.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        let key = Key::new(pod.namespace().unwrap_or_default(), &owner.name);
        let is_owner =
            |found: Option<Arc<Workflow>>| found.is_some_and(|found| found.uid().as_ref() == Some(&owner.uid));
        // The cache may not have seen the Workflow yet, so only the source can say that it has gone.
        if is_owner(persist(|| client.get(&key)).await?)
            || is_owner(persist(|| client.get(&key).freshness(Freshness::Latest)).await?)
        {
            return Ok(());
        }
    }
    release(client, &Key::of(pod)).await
}
