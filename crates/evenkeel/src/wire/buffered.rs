//! A socket that can be read in large pieces.
//!
//! rustls asks for 4 kB at a time, so a long response would cost a system call or two for every object.

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};
use tokio::{io::BufReader, net::TcpStream};

#[derive(Clone, Copy)]
pub(super) struct SocketOptions {
    /// In bytes, and at least 1. A read that asks for as much goes straight to the socket.
    pub buffer: usize,
    /// The peer is a proxy that forwards plain HTTP, and so needs whole URLs.
    pub forwarded: bool,
}

pub(super) struct Socket {
    stream: TokioIo<BufReader<TcpStream>>,
    forwarded: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, SocketOptions { buffer, forwarded }: SocketOptions) -> Self {
        Self { stream: TokioIo::new(BufReader::with_capacity(buffer, stream)), forwarded }
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        self.stream.inner().get_ref().connected().proxy(self.forwarded)
    }
}

impl Read for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl Write for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
