//! The vocabulary of every other module: keys, kinds, versions, selectors, errors and counters.

pub(crate) mod backoff;
pub(crate) mod call;
pub(crate) mod error;
pub(crate) mod fields;
#[cfg(test)]
mod fuzzing;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod kind;
pub(crate) mod labels;
pub(crate) mod metrics;
pub(crate) mod panic;
pub(crate) mod quantity;
#[cfg(test)]
pub(crate) mod seeds;
pub(crate) mod upstream;
pub(crate) mod version;

pub(crate) use foldhash::{HashMap, HashSet};
pub(crate) use {
    call::Call,
    error::{Error, ErrorKind, Result},
    key::Key,
    kind::{Kind, Object},
    labels::{Labels, Selector},
    version::{Freshness, Version},
};

/// A hash that is stable within this process and unknown outside it.
pub(crate) fn digest(value: impl std::hash::Hash) -> u64 {
    static STATE: std::sync::LazyLock<foldhash::quality::RandomState> = std::sync::LazyLock::new(Default::default);
    std::hash::BuildHasher::hash_one(&*STATE, value)
}
