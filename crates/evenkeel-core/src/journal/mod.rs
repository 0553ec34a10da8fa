//! What one run has seen and written. Its writes take their conditions from here, and the tracker its proofs.

mod entries;
mod interest;
mod report;
mod seen;
mod status;

pub use {
    entries::Journal,
    interest::{Interest, Subject},
    report::{Claim, Effect, Report},
    seen::Sight,
    status::StatusSoFar,
};
