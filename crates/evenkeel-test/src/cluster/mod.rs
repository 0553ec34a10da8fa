//! A cluster for a test: a real control plane on loopback, or a simulated one.

mod handle;
mod identity;
mod install;
mod load;
mod objects;
mod real;
mod rest;
mod simulated;
mod storage;
mod unique;

pub use handle::{Cluster, ClusterBuilder};
pub use identity::Identity;
pub use storage::Backup;
