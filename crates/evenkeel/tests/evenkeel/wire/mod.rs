//! Connections, the requests in flight, and the thread for watches.

mod http2;
mod in_flight;
#[cfg(target_os = "linux")]
pub mod process;
mod relay;
mod two_servers;
