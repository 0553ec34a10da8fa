//! Talking to the API server: requests, deadlines, retries, framing, JSON and protobuf.

pub(crate) mod background;
mod buffered;
pub(crate) mod config;
mod credentials;
pub(crate) mod decode;
pub(crate) mod events;
#[cfg(test)]
mod fuzzing;
pub(crate) mod head;
pub(crate) mod http;
pub(crate) mod items;
pub(crate) mod kube_client;
pub(crate) mod link;
mod plugin;
mod pool;
mod proxy;
pub(crate) mod request;
#[cfg(feature = "servers")]
pub(crate) mod response;
#[cfg(feature = "servers")]
pub(crate) mod server;
pub(crate) mod status;
pub(crate) mod transport;

use crate::model::{Error, ErrorKind};

/// How a response is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Json,
    Protobuf,
}

/// The most that one object or one unpaged response may take. etcd stores 1.5 MiB by default, and JSON's escapes
/// can make that six times as long.
pub(crate) const LARGEST_OBJECT: usize = 64 << 20;

pub(crate) fn malformed(fault: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the response is malformed ({fault}); check any proxy in between"))
}

/// Bytes that arrive in chunks and are consumed from the front.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        if self.bytes.len() > LARGEST_OBJECT {
            return Err(malformed(format_args!("an object is over the limit of {} MiB", LARGEST_OBJECT >> 20)));
        }
        // A watch lives long, and should not keep the room that its largest event needed.
        if self.bytes.is_empty() && self.bytes.capacity() > 1 << 20 {
            self.bytes = Vec::new();
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    fn rest(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// Consumes `length` bytes, which the caller has seen in [`Buffer::rest`].
    fn take(&mut self, length: usize) -> &[u8] {
        self.consumed += length;
        &self.bytes[self.consumed - length..self.consumed]
    }
}
