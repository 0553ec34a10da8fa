//! The vocabulary of every other module: keys, kinds, versions, selectors, errors and ids.

pub mod alternative;
pub mod backoff;
pub mod bucket;
pub mod destination;
pub mod error;
pub mod fields;
#[cfg(test)]
mod fuzzing;
pub mod hash;
pub mod ids;
mod joined;
pub mod json;
pub mod key;
pub mod kind;
pub mod labels;
pub mod pacer;
pub mod panic;
pub mod quantity;
pub mod rebase;
mod shape;
pub mod shard;
pub mod spec;
pub mod upstream;
pub mod version;
mod view;

pub use {
    destination::{ClusterName, Destination},
    error::{Error, ErrorKind, Result},
    hash::{HashMap, HashSet, digest},
    ids::{Address, CacheId, ClusterId, FeedId, RunId},
    key::Key,
    kind::{Kind, Object},
    labels::{Labels, Selector},
    shape::Shape,
    spec::CacheSpec,
    version::{Freshness, Version},
};
