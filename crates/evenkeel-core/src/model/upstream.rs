//! This crate's only door to the types of `kube` and `k8s-openapi`. `evenkeel` has one like it.

pub use k8s_openapi::{self, api, apimachinery::pkg::apis::meta::v1 as meta, jiff};
pub use kube_core;
