//! The site operator on a real control plane, as the ServiceAccount of its own manifests.

mod kubeconfigs;
mod process;
mod program;
mod sites;
mod soak;
mod support;
