//! An operator that runs a replicated store, and never takes down two of its members at once.
//!
//! It keeps no record of how far a rollout has got. Each run looks at the members and takes at most one step. That is
//! safe because a read always reflects the operator's own evictions and scaling, however far a watch lags.

mod archive;
mod children;
mod database;
mod directory;
mod members;
mod reconcile;

pub use archive::{Archive, Snapshot};
pub use children::LABEL;
pub use database::{Backup, Database, DatabaseSpec, DatabaseStatus};
pub use directory::Directory;
pub use members::ROLE;

use evenkeel::prelude::*;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Pod, Secret, Service},
    policy::v1::PodDisruptionBudget,
};

/// It may evict a Pod, but can neither delete nor change one. It caches only the Pods and Secrets with its label.
pub fn controller<A: Archive>(archive: A) -> Controller<Database, A> {
    Controller::with_state("database", archive, reconcile::reconcile)
        .owns::<Service>()
        .owns::<PodDisruptionBudget>()
        .owns::<StatefulSet>()
        .uses(Access::<StatefulSet>::scale())
        .cache(Watch::<Pod>::new().labels(LABEL))
        .uses(Access::<Pod>::evict())
        .cache(Watch::<Secret>::new().labels(LABEL))
        .uses(Access::<Secret>::own().by_label())
        .paused_when(|database| database.spec.paused)
}

/// The program without its [`controller`], which needs to be told where backups go.
pub fn operator() -> Operator {
    Operator::new("database-operator").crd::<Database>()
}
