//! The `evenkeel` crate.
