//! Leader election on a Lease, and the fence that it opens and closes.

mod candidate;
mod fence;
mod hand_over;
mod lease;
#[cfg(test)]
mod simulation;
mod timings;
mod trouble;

pub use {
    candidate::{Answer, Candidate, Move, Notice},
    fence::Fence,
    hand_over::Positions,
    lease::{Lease, Write},
    timings::Timings,
    trouble::Trouble,
};
