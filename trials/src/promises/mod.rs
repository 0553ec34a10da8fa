//! The promises of the manual, as checks of a history. None of them looks inside evenkeel.

mod conditions;
mod reads;
mod rest;
mod runs;
mod sightings;

use crate::model::{history::History, plan::Plan};
pub use rest::check as check_rest;

/// The promises that hold at every moment. An error names the one that was broken, and says how.
pub fn check_history(history: &History, plan: &Plan) -> Result<(), String> {
    reads::check(history, plan)?;
    conditions::check(history, plan)?;
    runs::check(history, plan)
}
