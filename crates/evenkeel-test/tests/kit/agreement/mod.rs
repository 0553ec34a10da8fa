//! The simulated server against the real one. `docs/maintainers/simulated-server.md` gives the method.

mod alone;
mod bodies;
mod compare;
mod garbage;
mod generated;
mod request;
mod scripted;
mod steps;
mod twins;
mod webhooks;
