//! Calling a reconciler when the core's scheduler says so.
//!
//! [`declare`] is what a user writes, and [`checked`] what that comes to. A [`runner`] makes one run, and the [`driver`]
//! carries the scheduler's messages.

pub(crate) mod access;
pub(crate) mod background;
pub(crate) mod checked;
pub mod conditions;
pub(crate) mod context;
pub(crate) mod declare;
pub(crate) mod driver;
mod inbox;
pub(crate) mod inspector;
mod labelled;
mod logic;
pub(crate) mod meters;
pub(crate) mod needs;
mod notices;
pub(crate) mod outcome;
mod recorder;
mod relay;
pub(crate) mod run_once;
pub(crate) mod runner;
pub(crate) mod tenancy;
pub(crate) mod trigger;
