//! The decisions of evenkeel, with no I/O, no clock and no randomness of their own.
//!
//! Each input comes as an argument: the time, a seeded generator, the answer to a request. So a simulation drives the
//! very code that runs. This crate is evenkeel's inside, and promises nothing beyond what evenkeel re-exports.

#![allow(missing_docs, reason = "items are public for evenkeel alone, which checks the docs of those it re-exports")]

// Each module uses only those above it.
pub mod model;

pub mod object;

pub mod store;

pub mod reflector;

pub mod journal;

pub mod write;

pub mod plan;

pub mod crd;

pub mod tracker;

pub mod scheduler;

pub mod long_work;

pub mod demand;

pub mod reach;

pub mod recorder;

pub mod election;

pub mod sharding;

pub mod traffic;

#[cfg(any(test, feature = "testing"))]
pub mod testing;
