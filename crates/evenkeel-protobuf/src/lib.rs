//! The `evenkeel-protobuf` crate.
