//! Unit tests that span the modules.

mod limits;
