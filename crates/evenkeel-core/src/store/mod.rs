//! What one watch has delivered and what this process has learned ahead of it, and ways to look things up in that.

mod catalog;
mod contents;
pub mod index;
pub mod query;
mod restore;
mod step;
mod table;
#[cfg(test)]
mod tests;

pub use {
    contents::{Fact, Store},
    query::{Lookup, Query},
    restore::{Evidence, Mark},
    step::Step,
    table::Table,
};
