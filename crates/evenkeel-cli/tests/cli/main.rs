//! The `evenkeel` command, run as its users run it.

mod cluster;
mod demo;
mod support;
