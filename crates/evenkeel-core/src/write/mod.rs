//! The one path of every write: its conditions, its resends, its proof, and its place among the writes to its key.
//!
//! A [`Writer`] decides, as plain async functions that wait for nothing but their [`Host`]. The host carries each
//! request to the server and each lesson to the caches.

mod apply;
mod basis;
mod cleanups;
mod create;
mod delete;
mod edit;
mod finalizer;
#[cfg(test)]
mod fuzzing;
mod host;
mod intent;
mod labelled;
mod leftovers;
mod managed;
mod notes;
mod nulls;
mod order;
mod own;
mod patch;
mod preconditions;
mod rebuild;
mod recreate;
mod repair;
mod status;
mod subresources;
mod typed;
mod whereabouts;
mod writer;

pub use {
    cleanups::Cleanups,
    delete::{Deleted, Propagation},
    edit::Edit,
    finalizer::Duty,
    host::{Cached, Host, Outgoing, Reply, Sent, Verb},
    intent::Intent,
    labelled::{Marks, OWNER_LABEL, labelled_for},
    leftovers::Intentions,
    notes::Notes,
    nulls::schema_of,
    order::{Place, WriteOrder},
    own::{Child, can_refer, is_child, is_unwanted},
    patch::PatchBody,
    preconditions::Preconditions,
    recreate::says_immutable,
    status::StatusCall,
    subresources::{BUDGET_CAUSE, Eviction},
    typed::{QuantityPaths, to_json, to_sparse_json},
    whereabouts::{CHILDREN_PREFIX, ChildScope, child_scopes, children_finalizer},
    writer::{WriteOptions, Writer},
};
pub(crate) use {managed::Owned, recreate::nameless, repair::all_fields, writer::is_gone};
