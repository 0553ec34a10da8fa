//! Taking a cluster from one release of an operator to the next.

#[cfg(feature = "cli")]
pub(super) mod check;
pub(super) mod install;
#[cfg(feature = "cli")]
pub(super) mod migrate;
mod plan;
mod progress;
pub(crate) mod report;
mod usage;
