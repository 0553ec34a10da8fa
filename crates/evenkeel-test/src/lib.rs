//! The `evenkeel-test` crate.
