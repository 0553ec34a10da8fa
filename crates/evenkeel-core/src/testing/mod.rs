//! What the simulations, the fuzzing and the unit tests share.

pub mod fixtures;
pub mod seeds;
