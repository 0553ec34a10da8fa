//! What a day is made of, and what is written down about it.

pub mod dice;
pub mod history;
pub mod objects;
pub mod plan;
pub mod script;
