//! Deciding when to call a reconciler, and calling it.
//!
//! [`tracker`] knows whom a change concerns, [`queue`] who runs next and [`pace`] who must slow down. All three are
//! state machines. [`driver`] feeds them, and [`run`] is one run.

pub(crate) mod access;
pub mod conditions;
pub(crate) mod context;
pub(crate) mod declare;
pub(crate) mod driver;
pub(crate) mod events;
#[cfg(feature = "servers")]
pub(crate) mod history;
mod meters;
pub(crate) mod outcome;
mod pace;
pub(crate) mod plan;
mod queue;
pub(crate) mod run;
mod tracker;
pub(crate) mod trigger;

#[cfg(test)]
mod simulation;
