//! Carries a simulated server's calls to webhooks.

use super::World;
use crate::simulated::{Call, Reply};

/// Makes one call, for a request or for a watch. No webhook listens in a simulation, so each one fails.
pub(super) async fn call(world: &World, call: &Call) -> Reply {
    world.travel().await;
    Err(format!("nobody listens at {} in this simulation", call.url))
}
