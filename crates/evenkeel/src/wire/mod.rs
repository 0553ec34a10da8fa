//! Talking to the API server: requests, credentials, deadlines, retries and framing. And listening, for our servers.

mod buffer;
mod buffered;
pub(crate) mod config;
mod credentials;
mod dialer;
pub(crate) mod events;
pub(crate) mod framing;
#[cfg(test)]
mod fuzzing;
mod gate;
pub(crate) mod http;
mod http1;
mod http2;
pub(crate) mod kube_client;
pub(crate) mod line;
mod link;
#[cfg(feature = "servers")]
mod listener;
#[cfg(feature = "servers")]
pub(crate) mod memory;
#[cfg(test)]
pub(crate) mod mock;
pub(crate) mod outage;
pub(crate) mod pages;
mod plugin;
mod pool;
mod proxy;
mod pulse;
pub(crate) mod request;
#[cfg(feature = "servers")]
pub(crate) mod response;
#[cfg(feature = "servers")]
pub(crate) mod server;
pub(crate) mod span;
mod status;
pub(crate) mod stream;
pub(crate) mod substitute;
pub(crate) mod transport;
pub(crate) mod untrusted;
mod warnings;
mod yaml;
