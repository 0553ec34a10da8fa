//! An operator that follows generated scripts, through the public API alone.

mod calls;
mod declare;
mod runs;
mod stage;

pub use {
    declare::{LEASE, operator, options},
    stage::{Actor, Stage},
};
