//! What one run has seen and written. Its writes take their conditions from here, and the tracker its proofs.

mod entries;
mod interest;
mod listing;
mod primary_change;
mod report;
mod seen;
mod status;
#[cfg(test)]
mod tests;

pub use {
    entries::Journal,
    interest::{Aspect, Interest, Subject, Viewer},
    primary_change::{PrimaryChange, primary_change},
    report::{Claim, Effect, Report},
    seen::{Look, Sight},
    status::StatusSoFar,
};
