//! The site operator on real and simulated clusters, as the ServiceAccount of its own manifests.

mod kubeconfigs;
mod process;
mod program;
mod real;
mod replicas;
mod rig;
mod shards;
mod simulated;
mod sites;
mod soak;
mod support;
