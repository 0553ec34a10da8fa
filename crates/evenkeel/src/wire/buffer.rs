use crate::model::Error;
use evenkeel_core::object::malformed;

/// The most that one object or one unpaged response may take. etcd stores 1.5 MiB by default, and JSON's escapes
/// can make that six times as long.
pub(super) const LARGEST_OBJECT: usize = 64 << 20;

/// Bytes that arrive in chunks and are consumed from the front.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        // What is left is moved to the front only if it is little, or in place of growing.
        if self.rest().len() <= self.consumed / 4 || self.bytes.len() + chunk.len() > self.bytes.capacity() {
            self.bytes.drain(..std::mem::take(&mut self.consumed));
        }
        if self.rest().len() > LARGEST_OBJECT {
            return Err(malformed(format_args!("an object is over the limit of {} MiB", LARGEST_OBJECT >> 20)));
        }
        // A watch lives long, and should not keep the room that its largest event needed.
        if self.bytes.is_empty() && self.bytes.capacity() > 1 << 20 {
            self.bytes = Vec::new();
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// Consumes `length` bytes, which the caller has seen in [`Buffer::rest`].
    pub fn take(&mut self, length: usize) -> &[u8] {
        self.consumed += length;
        &self.bytes[self.consumed - length..self.consumed]
    }
}
