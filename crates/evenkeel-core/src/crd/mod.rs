//! Changing a CRD without losing data: what a change endangers, what an install keeps, and how far a migration has got.

mod definition;
mod hazard;
mod keep;
mod migration;
mod retirement;
mod schema;
#[cfg(test)]
mod tests;

pub use {
    definition::{Definition, hazards, obstacle_to_applying},
    hazard::Hazard,
    migration::{Checkpoint, MIGRATION_ANNOTATION, first_lost_field},
    retirement::Retirement,
};
