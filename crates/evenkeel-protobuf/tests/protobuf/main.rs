//! The integration tests, in one binary.

mod build;
mod errors;
mod fixtures;
mod hostile;
mod server;
mod types;
mod values;
mod wire;
