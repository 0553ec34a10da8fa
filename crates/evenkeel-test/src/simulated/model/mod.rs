//! The vocabulary of requests and answers. Nothing here has state.

pub mod failure;
pub mod json;
pub mod names;
pub mod request;
pub mod selector;
pub mod shared;
pub mod time;
pub mod webhook;
