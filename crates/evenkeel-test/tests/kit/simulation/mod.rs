//! Whole operators on one thread and virtual time.

mod clusters;
mod copier;
mod failures;
mod replay;
