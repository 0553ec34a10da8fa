//! One connection to one cluster, with its caches and the watches that feed them.
//!
//! A [`feed::Feed`] is one watch, shared by whoever needs it and stopped with the last of them. [`driver`] carries its
//! reflector's orders to the server. A [`Cache`] is one reader's choice of feeds, one for each namespace. A
//! [`remote::RemoteLink`] keeps the connection to another cluster.

#[cfg(test)]
mod backoff_tests;
pub(crate) mod cache;
pub(crate) mod connection;
mod cooling;
pub(crate) mod decoder;
pub(crate) mod discovery;
mod driver;
pub(crate) mod feed;
pub(crate) mod index;
mod intake;
mod registry;
pub(crate) mod remote;
pub(crate) mod server;
mod shared_feed;
mod source;
pub(crate) mod status;
pub(crate) mod view;
pub(crate) mod waiter;
pub(crate) mod watch;

pub(crate) use {cache::Cache, connection::Connection, feed::Listener};
