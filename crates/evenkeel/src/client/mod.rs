//! Reads, writes and waits, for programs and for runs.
//!
//! Each verb returns a builder that holds a [`scope::Scope`]. Within a run the scope has a [`run::RunState`], and that
//! is all that this module knows of controllers. Every write becomes a [`target::Target`], which hosts the core's writer.

pub(crate) mod builder;
pub(crate) mod changes;
pub(crate) mod delete;
pub(crate) mod demand;
mod detach;
pub(crate) mod elsewhere;
pub(crate) mod get;
pub(crate) mod handle;
pub(crate) mod leftovers;
pub(crate) mod lineage;
pub(crate) mod list;
mod macros;
pub(crate) mod named;
mod on_demand;
pub(crate) mod own;
pub(crate) mod patch;
pub(crate) mod permission;
pub(crate) mod persist;
mod planned;
pub(crate) mod prune;
mod read;
pub(crate) mod remote;
pub(crate) mod run;
pub(crate) mod scope;
mod selection;
pub(crate) mod state;
pub(crate) mod subresource;
pub(crate) mod target;
pub(crate) mod venue;
pub(crate) mod wait;
pub(crate) mod write;

pub(crate) use {
    handle::Client,
    macros::{opaque_debug, verbs},
};
