//! What a simulation has in place of a machine: a clock, a seed, and a network of hosts in memory.

mod api_server;
mod connection;
mod network;
mod webhooks;

pub(crate) use api_server::ApiServer;
pub(crate) use connection::Connection;
pub(crate) use network::{Address, World};
