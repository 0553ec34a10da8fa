//! An API server in memory. It is a state machine with no I/O, no clock and one seed: see
//! `docs/maintainers/simulated-server.md`.
//!
//! Each module uses only those above it.
//!
//! | Module | Job |
//! |---|---|
//! | `model` | Requests, failures, selectors, names, time, and calls to webhooks |
//! | `schema` | The shapes of kinds: decoding, pruning, defaults, validation and strategic patches |
//! | `ownership` | Server-side apply and `managedFields` |
//! | `state` | The store, the kinds that are served, and the rules of their life cycle |
//! | `api` | One request, from its credentials to its answer |
//! | `controllers` | Definitions, garbage, namespaces and the expiry of Events |
//! | `server` | The interface, and the faults |

mod api;
mod controllers;
mod model;
mod ownership;
mod schema;
mod server;
mod state;

pub(crate) use api::UNCHECKED;
pub use api::watch::{Pulled, Watch};
pub use model::time::Time;
pub use model::webhook::{Call, Reply};
pub use server::{Answer, Paused, Server, Snapshot};
