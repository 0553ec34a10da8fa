//! The site operator on a real control plane, as the ServiceAccount of its own manifests.

mod program;
mod sites;
mod support;
