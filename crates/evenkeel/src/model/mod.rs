//! The vocabulary of every other module. Most of it is the core's.

pub(crate) mod amount;
pub(crate) mod call;
pub(crate) mod upstream;

pub(crate) use call::Call;
pub(crate) use evenkeel_core::model::*;
