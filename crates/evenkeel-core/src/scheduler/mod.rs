//! When each primary of one controller runs.
//!
//! The [`Scheduler`] has one record for each primary, with its place in the queue, its run, its subscriptions, its pace
//! and its backoff. It hears of steps, of runs' questions and of their ends, and says who starts next.

mod backlog;
mod ending;
mod machine;
mod messages;
mod pace;
mod queue;
mod retries;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod workers;

pub use {
    backlog::{Admission, Backlog, Gap},
    ending::{Circumstances, Ending},
    machine::{Load, PrimaryState, Rules, Scheduler},
    messages::{Cause, Ended, Mapped, Notice, Opinion, Started},
};
