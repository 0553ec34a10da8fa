//! The one path of every write: its conditions, its resends, its proof, and its place among the writes to its key.
//!
//! A [`Writer`] decides, as plain async functions that wait for nothing but their [`Host`]. The host carries each
//! request to the server and each lesson to the caches.

mod apply;
mod basis;
mod conditions;
mod create;
mod delete;
mod edit;
mod finalizer;
mod host;
mod intent;
mod managed;
mod nulls;
mod order;
mod own;
mod patch;
mod repair;
mod status;
mod typed;
mod writer;

pub use {
    conditions::Conditions,
    delete::{Deleted, Propagation},
    edit::Edit,
    finalizer::Cleanups,
    host::{Cached, Host, Notes, Outgoing, Reply, Sent, Verb},
    intent::Intent,
    nulls::schema_of,
    order::{Place, WriteOrder},
    own::{Child, is_applied_by},
    patch::PatchBody,
    status::StatusCall,
    typed::{QuantityPaths, to_json, to_sparse_json},
    writer::{WriteOptions, Writer},
};
