//! Which replica runs which primaries.
//!
//! The replicas that shard hold the operator's one Lease together, under a fixed name, and keep a table on it.
//! Each write is on condition of the version that it was planned from, so the table never gives a bucket to two.

mod fences;
mod holdings;
mod member;
#[cfg(test)]
mod simulation;
mod table;
#[cfg(test)]
mod tests;

pub use {
    fences::Fences,
    member::{Member, Notice},
    table::Terms,
};
