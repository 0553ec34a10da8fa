//! Loopback ports that stay ours while a server is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use crate::error::{Context, Result};

/// A reserved TCP port.
///
/// It lies below the range that kernels give to outgoing connections, so none takes it during a restart. Holding the
/// UDP port of the same number keeps other clusters off it, in any process.
pub(super) struct Port {
    pub(super) number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub(super) fn reserve() -> Result<Self> {
        let attempt = || {
            let number = fastrand::u16(12_000..30_000);
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).map(|_| Self { number, _claim: claim })
        };
        (0..200).fold(attempt(), |found, _| found.or_else(|_| attempt())).or_cannot("find a free port on 127.0.0.1")
    }
}
