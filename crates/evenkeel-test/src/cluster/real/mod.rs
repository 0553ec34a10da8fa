//! The servers of a real cluster: processes on loopback, and their files.

mod pki;
mod plane;
mod port;
mod servers;
mod storage;

pub(super) use plane::Real;
pub(super) use servers::Settings;
