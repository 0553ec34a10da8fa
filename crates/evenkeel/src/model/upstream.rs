//! The only door to `kube` and `k8s-openapi`.
//!
//! Both make breaking releases, and their types are in our API. Because every other module imports them from here, a
//! later major version can be offered behind a Cargo feature by changing this file.

pub use {::k8s_openapi, ::kube};

pub(crate) use k8s_openapi::{
    api, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1 as meta, jiff,
};
