//! The unmodified runtime, under generated reconcilers, other writers and faults, on virtual time and one seed.
//!
//! A day is a few storms, each followed by a calm. All that the reconcilers are shown and all that the cluster stores
//! goes into a history, and the promises of the manual are checked against that alone. See
//! `docs/maintainers/trials.md`.

// Each module uses only those above it.
mod model;

mod operator;

mod world;

mod promises;

mod day;

pub use day::{Outcome, live};
