//! An operator that applies manifests in every selected namespace.
//!
//! It has no mapping function. A ResourceSet runs again when a source that it read appears or changes, or a namespace
//! enters or leaves its selector, and for nothing else.
//!
//! Whoever may make a ResourceSet can copy manifests out of any Secret, so give that right to administrators alone.

mod manifests;
mod resource_set;

pub use resource_set::{ResourceSet, ResourceSetSpec, ResourceSetStatus, Source, SourceKind};

use evenkeel::{
    kube::core::{DynamicObject, PartialObjectMeta},
    prelude::*,
};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use manifests::{Manifests, kinds};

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

    let selected = cx.list::<PartialObjectMeta<Namespace>>().labels(&set.spec.namespace_selector).await?;
    let living = selected.iter().filter(|namespace| namespace.metadata.deletion_timestamp.is_none());
    let namespaces: Vec<String> = living.map(|namespace| namespace.name_any()).collect();
    let mut first_refusal = None;
    for namespace in &namespaces {
        for manifest in manifests.iter() {
            // One refusal holds up no other object.
            if let Err(error) = cx.own(manifest.placed_in(namespace)).kind(&manifest.kind).await {
                first_refusal.get_or_insert_with(|| manifest.explain(&error, namespace));
            }
        }
    }
    for kind in kinds() {
        cx.prune::<DynamicObject>().kind(&kind).await?;
    }

    let status = match &first_refusal {
        Some(refusal) => ResourceSetStatus::of(&set, "Refused", refusal.clone()),
        None => ResourceSetStatus::of(&set, "Applied", format!("{} in each namespace", manifests.iter().count())),
    };
    cx.set_status(ResourceSetStatus { namespaces, ..status }).await?;
    first_refusal.map_or(Ok(Action::done()), |refusal| Err(refusal.into()))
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
        .cache(Watch::<Secret>::new().metadata_only());
    let sets = kinds().iter().fold(sets, |sets, kind| sets.uses(Access::<DynamicObject>::own().kind(kind)));
    Operator::new("resource-set").crd::<ResourceSet>().controller(sets)
}
