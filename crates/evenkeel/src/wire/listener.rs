//! Where a server's connections come from: a socket, or in a simulation a port in memory.

use super::memory;
use crate::env;
use std::{io, net::SocketAddr};
use tokio::{
    io::DuplexStream,
    net::{TcpListener, TcpStream},
};
use tokio_util::either::Either;

pub(super) enum Listener {
    Socket(TcpListener),
    Memory(memory::Listener),
}

impl Listener {
    /// Also gives the address, with the port that was chosen for 0.
    pub fn bind(address: SocketAddr) -> io::Result<(Self, SocketAddr)> {
        if env::is_simulated() {
            let listener = memory::Listener::bind(address.port())?;
            let address = SocketAddr::new(address.ip(), listener.port);
            return Ok((Self::Memory(listener), address));
        }
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok((Self::Socket(TcpListener::from_std(listener)?), address))
    }

    /// Cancel safe.
    pub async fn accept(&mut self) -> io::Result<Either<TcpStream, DuplexStream>> {
        match self {
            Self::Socket(listener) => {
                let (stream, _) = listener.accept().await?;
                let _ = stream.set_nodelay(true);
                Ok(Either::Left(stream))
            }
            Self::Memory(listener) => Ok(Either::Right(listener.accept().await)),
        }
    }
}
