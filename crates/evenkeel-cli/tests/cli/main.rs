//! The `evenkeel` command, run as its users run it.

// They find left-over processes through /proc.
#![cfg(target_os = "linux")]

mod cluster;
mod demo;
mod new;
mod support;
