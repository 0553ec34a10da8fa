//! What this process knows of the cluster: the store and its overlay, indexes, and the loop that feeds them.
//!
//! [`store`] is the state machine. [`shared`] puts a lock, indexes and listeners around it, [`source`] feeds it from
//! a watch, and [`live`] from the answers to this process's own requests.

mod delta;
pub(crate) mod feeder;
pub(crate) mod health;
pub(crate) mod index;
pub(crate) mod live;
pub(crate) mod memo;
pub(crate) mod pack;
pub(crate) mod record;
pub(crate) mod shared;
pub(crate) mod source;
pub(crate) mod store;
pub(crate) mod table;
pub(crate) mod watch;

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod store_tests;

pub(crate) use {
    index::{Lookup, Query},
    record::Record,
    shared::{Cache, Listener},
    store::Step,
};
