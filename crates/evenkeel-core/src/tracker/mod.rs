//! Whom a change concerns.
//!
//! Its inputs come in one order: a run's question is sent before its read, and a step while the store is still
//! locked. So a step that comes before a question is in the answer, and one that comes after may not be.
//!
//! A step that arrives during a run is judged when the run ends, once the run's responses have shown which steps were
//! its own. So it does not matter whether an echo comes before its response or after.

mod exclusions;
mod interests;
mod news;
mod subscriptions;
mod trails;

pub use {
    interests::Interests,
    news::News,
    subscriptions::{Route, Subscriptions},
    trails::Judgement,
};
