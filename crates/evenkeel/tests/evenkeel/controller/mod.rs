//! Controllers: what wakes them, what they write, and how they queue. F is another writer.

mod bounds;
mod echoes;
mod finalizers;
mod misuse;
mod owning;
pub mod puppet;
mod queue;
mod skipping;
mod stale;
mod views;
mod wakes;
