//! An operator that applies manifests of any kind, in its own cluster or in others.
//!
//! It has no mapping function. A ResourceSet runs again when a source that it read appears or changes, a namespace
//! enters or leaves its selector, a kind that it lacked is installed, or one of its clusters goes down or comes up.
//!
//! Whoever may make a ResourceSet can copy manifests out of any Secret and do anything in any of the clusters, so give
//! that right to administrators alone.

mod manifests;
mod resource_set;
mod target;

pub use resource_set::{ClusterSecret, ResourceSet, ResourceSetSpec, ResourceSetStatus, Source, SourceKind};

use evenkeel::prelude::*;
use futures_util::future::join_all;
use k8s_openapi::api::{
    core::v1::{ConfigMap, LimitRange, Namespace, ResourceQuota, Secret, ServiceAccount},
    networking::v1::NetworkPolicy,
    rbac::v1::{ClusterRole, Role},
};
use manifests::Manifests;
use std::collections::BTreeSet;
use target::{Fault, Outcome, Target};

async fn reconcile(set: Arc<ResourceSet>, cx: Context<ResourceSet>) -> Result<Action, Failure> {
    // Without every manifest it cannot tell what is no longer wanted, so it then touches nothing.
    let mut manifests = Manifests::default();
    for source in &set.spec.sources {
        let read = match files_of(source, &cx).await? {
            Some(files) => manifests.add(source, &files).map_err(|fault| ("Malformed", fault)),
            None => Err(("SourceMissing", format!("{source} does not exist"))),
        };
        if let Err((reason, message)) = read {
            cx.set_status(ResourceSetStatus::of(&set, reason, message)).await?;
            return Ok(Action::done());
        }
    }

    // All at once, so that a cluster that is slow holds up no other.
    let targets = Target::all_of(&set.spec);
    let outcomes = join_all(targets.iter().map(|target| target.apply(&manifests, &set.spec, &cx))).await;
    let mut faults: Vec<Fault> = outcomes.iter().filter_map(|outcome| outcome.first_fault.clone()).collect();
    if !has_a_kind_that_nobody_serves(&outcomes)
        && let Err(error) = cx.prune_all().await
    {
        faults.push(Fault { reason: "NotPruned", message: error.to_string() });
    }

    let status = match faults.first() {
        Some(fault) => ResourceSetStatus::of(&set, fault.reason, fault.message.clone()),
        None => ResourceSetStatus::of(&set, "Applied", format!("{} in each namespace", manifests.iter().count())),
    };
    let namespaces: BTreeSet<String> = outcomes.into_iter().flat_map(|outcome| outcome.namespaces).collect();
    cx.set_status(ResourceSetStatus { namespaces: namespaces.into_iter().collect(), ..status }).await?;
    faults.into_iter().next().map_or(Ok(Action::done()), |fault| Err(fault.message.into()))
}

/// It may be misspelt, which must not cost the object that was meant.
fn has_a_kind_that_nobody_serves(outcomes: &[Outcome]) -> bool {
    let unserved = outcomes.iter().filter_map(|outcome| outcome.unserved.clone());
    unserved.reduce(|these, those| &these & &those).is_some_and(|everywhere| !everywhere.is_empty())
}

/// Each key of the source, with its value.
async fn files_of(source: &Source, cx: &Context<ResourceSet>) -> Result<Option<Vec<(String, Vec<u8>)>>, Failure> {
    let key = Key::new(&source.namespace, &source.name);
    Ok(match source.kind {
        SourceKind::ConfigMap => cx.get::<ConfigMap>(key).await?.map(|map| {
            map.data.iter().flatten().map(|(name, text)| (name.clone(), text.clone().into_bytes())).collect()
        }),
        SourceKind::Secret => cx
            .get::<Secret>(key)
            .await?
            .map(|secret| secret.data.iter().flatten().map(|(name, bytes)| (name.clone(), bytes.0.clone())).collect()),
    })
}

/// The whole program.
pub fn operator() -> Operator {
    let sets = Controller::new("resource-set", reconcile)
        .cache(Watch::<Namespace>::new().metadata_only())
        // Most Secrets are none of its business. The body of one that it reads is fetched on demand.
        .cache(Watch::<Secret>::new().metadata_only())
        .uses(Access::any_kind())
        .uses(Access::<Role>::escalate())
        .uses(Access::<Role>::bind())
        .uses(Access::<ClusterRole>::escalate())
        .uses(Access::<ClusterRole>::bind())
        // A set from before `any_kind` records no kinds, and may have children of these.
        .owns::<ConfigMap>()
        .owns::<LimitRange>()
        .owns::<NetworkPolicy>()
        .owns::<ResourceQuota>()
        .owns::<Secret>()
        .owns::<ServiceAccount>();
    Operator::new("resource-set").crd::<ResourceSet>().controller(sets)
}
