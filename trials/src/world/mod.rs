//! All that is around the operator: the cluster, other writers, the network and the processes' machines.

mod cluster;
mod meddler;
mod network;
mod pages;
mod process;
mod streams;
mod whole;

pub use whole::World;
