//! Applying the manifests in one cluster.

use crate::{
    ClusterSecret, ResourceSet, ResourceSetSpec,
    manifests::{Manifest, Manifests},
};
use evenkeel::{Error, ErrorKind, Kind, Remote, RemoteContext, kube::core::PartialObjectMeta, prelude::*};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use std::collections::BTreeSet;

/// `None` is the operator's own cluster.
pub struct Target<'a>(Option<&'a ClusterSecret>);

#[derive(Default)]
pub struct Outcome {
    pub namespaces: Vec<String>,
    /// The positions of the manifests whose kinds the cluster lacks. `None` if it was not reached.
    pub unserved: Option<BTreeSet<usize>>,
    /// One fault holds up no other object.
    pub first_fault: Option<Fault>,
}

#[derive(Clone)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

impl Outcome {
    fn note(&mut self, reason: &'static str, message: String) {
        self.first_fault.get_or_insert(Fault { reason, message });
    }
}

impl<'a> Target<'a> {
    pub fn all_of(spec: &'a ResourceSetSpec) -> Vec<Self> {
        match &spec.clusters {
            Some(clusters) => clusters.iter().map(|secret| Self(Some(secret))).collect(),
            None => vec![Self(None)],
        }
    }

    fn remote(&self) -> Remote {
        let Some(ClusterSecret { namespace, name }) = self.0 else { return Remote::home() };
        Remote::secret(Key::new(namespace, name), "value")
            .cache(Watch::<Namespace>::new().metadata_only())
            .cache(Watch::<Secret>::new().metadata_only())
    }

    /// `namespace` is `None` for the cluster as a whole.
    fn place(&self, namespace: Option<&str>) -> String {
        let cluster = self.0.map(|secret| format!("the cluster {}/{}", secret.namespace, secret.name));
        match (namespace, cluster) {
            (Some(namespace), Some(cluster)) => format!("{namespace} of {cluster}"),
            (Some(namespace), None) => namespace.into(),
            (None, cluster) => cluster.unwrap_or("this cluster".into()),
        }
    }

    pub async fn apply(&self, manifests: &Manifests, spec: &ResourceSetSpec, cx: &Context<ResourceSet>) -> Outcome {
        let mut outcome = Outcome::default();
        if let Err(error) = self.try_to_apply(manifests, spec, cx, &mut outcome).await {
            outcome
                .note(if error.kind() == ErrorKind::Invalid { "Malformed" } else { "Unreachable" }, error.to_string());
        }
        outcome
    }

    async fn try_to_apply(
        &self,
        manifests: &Manifests,
        spec: &ResourceSetSpec,
        cx: &Context<ResourceSet>,
        outcome: &mut Outcome,
    ) -> Result<(), Error> {
        let cluster = cx.cluster(self.remote()).await?;
        let known = self.discover(manifests, &cluster, outcome).await;
        // First, since they may be Namespaces.
        for (manifest, kind) in known.iter().filter(|(_, kind)| !kind.is_namespaced()) {
            self.own(manifest, kind, None, &cluster, outcome).await;
        }
        let selected = cluster.list::<PartialObjectMeta<Namespace>>().labels(&spec.namespace_selector).await?;
        for namespace in selected.iter().filter(|it| it.metadata.deletion_timestamp.is_none()).map(|it| it.name_any()) {
            for (manifest, kind) in known.iter().filter(|(_, kind)| kind.is_namespaced()) {
                self.own(manifest, kind, Some(&namespace), &cluster, outcome).await;
            }
            outcome.namespaces.push(namespace);
        }
        Ok(())
    }

    async fn discover<'m>(
        &self,
        manifests: &'m Manifests,
        cluster: &RemoteContext,
        outcome: &mut Outcome,
    ) -> Vec<(&'m Manifest, Kind)> {
        let (mut known, mut unserved) = (Vec::new(), BTreeSet::new());
        for (position, manifest) in manifests.iter().enumerate() {
            match cluster.discover(&manifest.types.api_version, &manifest.types.kind).await {
                Ok(kind) => known.push((manifest, kind)),
                Err(error) => {
                    let is_unserved = matches!(error.kind(), ErrorKind::UnknownKind | ErrorKind::Invalid);
                    unserved.extend(is_unserved.then_some(position));
                    outcome.note("Refused", manifest.explain(&error, &self.place(None)));
                }
            }
        }
        outcome.unserved = Some(unserved);
        known
    }

    async fn own(
        &self,
        manifest: &Manifest,
        kind: &Kind,
        namespace: Option<&str>,
        cluster: &RemoteContext,
        outcome: &mut Outcome,
    ) {
        if let Err(error) = cluster.own(manifest.placed_in(namespace)).kind(kind).await {
            outcome.note("Refused", manifest.explain(&error, &self.place(namespace)));
        }
    }
}
