//! Names that no other test has.

use std::hash::{BuildHasher, RandomState};

use crate::world::World;

/// A suffix that makes a name unique. In a simulation it follows from the seed.
pub(super) fn unique() -> String {
    let random = match World::current() {
        Some(world) => world.random().u64(..),
        // Not the thread's generator, which a test may have seeded.
        None => RandomState::new().hash_one(()),
    };
    format!("{:010x}", random >> 24)
}
