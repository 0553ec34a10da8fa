//! Leader election on a Lease, and the fence that it opens and closes.

mod candidate;
mod fence;
mod lease;
#[cfg(test)]
mod simulation;
mod timings;

pub use {
    candidate::{Answer, Candidate, Move, Notice},
    fence::Fence,
    lease::{Lease, Write},
    timings::Timings,
};
