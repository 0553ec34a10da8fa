//! Serving `/metrics`.
//!
//! With `--metrics-secure`, the [`server`] lets the [`guard`] decide on each caller. That has the API server make the
//! [`reviews`], and keeps the [`verdicts`] for a while.

mod guard;
mod reviews;
mod server;
mod verdicts;

pub(super) use server::MetricsServer;
