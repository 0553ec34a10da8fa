//! What a run would do, if its writes were stored.
//!
//! Each write is tried on the server as a dry run, and its answer goes into the run's [`Draft`], which the run's reads
//! show in place of the cluster's objects. At the end the draft tells what would change.

mod changes;
mod compose;
mod draft;
mod fields;
#[cfg(test)]
mod fuzzing;
mod restarts;
mod secrets;
mod trial;

pub use {
    changes::{ObjectChange, Outcome},
    draft::{Act, Draft, Subject},
    fields::{FieldChange, Shown},
    trial::{DryRuns, Trial},
};
