//! Splits a watch into events, in either encoding.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Bookmark,
    /// An `ERROR` with code 410.
    Expired,
    /// Anything else, even if it is malformed.
    Other,
}

pub(super) struct Event {
    pub(super) bytes: Bytes,
    pub(super) kind: Kind,
}

pub(super) struct Splitter {
    protobuf: bool,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no newline.
    scanned: usize,
}

impl Splitter {
    /// `None` for an encoding whose framing is unknown.
    pub(super) fn new(content_type: &str) -> Option<Self> {
        let protobuf = content_type.starts_with("application/vnd.kubernetes.protobuf");
        (protobuf || content_type.starts_with("application/json")).then(|| Self {
            protobuf,
            buffer: BytesMut::new(),
            scanned: 0,
        })
    }

    /// The events that `chunk` completes.
    pub(super) fn push(&mut self, chunk: &[u8]) -> Vec<Event> {
        self.buffer.extend_from_slice(chunk);
        std::iter::from_fn(|| if self.protobuf { self.frame() } else { self.line() }).collect()
    }

    /// What the stream ended with, if that was not a whole event.
    pub(super) fn finish(self) -> Option<Event> {
        (!self.buffer.is_empty()).then(|| Event { bytes: self.buffer.freeze(), kind: Kind::Other })
    }

    fn line(&mut self) -> Option<Event> {
        let start = std::mem::replace(&mut self.scanned, self.buffer.len());
        let end = start + memchr::memchr(b'\n', &self.buffer[start..])?;
        self.scanned = 0;
        let bytes = self.buffer.split_to(end + 1).freeze();
        Some(Event { kind: json_kind(&bytes).unwrap_or(Kind::Other), bytes })
    }

    fn frame(&mut self) -> Option<Event> {
        let (length, rest) = self.buffer.split_first_chunk::<4>()?;
        let message = rest.get(..u32::from_be_bytes(*length) as usize)?;
        let (kind, length) = (protobuf_kind(message).unwrap_or(Kind::Other), 4 + message.len());
        Some(Event { bytes: self.buffer.split_to(length).freeze(), kind })
    }
}

/// An object in JSON, of which only the version is read.
#[derive(Deserialize)]
pub(crate) struct Versioned {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: Option<String>,
}

impl Versioned {
    /// `None` unless it is a number.
    pub(crate) fn version(&self) -> Option<u64> {
        self.metadata.resource_version.as_ref()?.parse().ok()
    }
}

/// The resource version of the object in an event, if it is a number.
pub(super) fn version(event: &[u8]) -> Option<u64> {
    if event.starts_with(b"{") {
        #[derive(Deserialize)]
        struct Event {
            object: Versioned,
        }
        return serde_json::from_slice::<Event>(event).ok()?.object.version();
    }
    // The object's metadata, and ObjectMeta.resourceVersion.
    str::from_utf8(field(field(protobuf_object(event.get(4..)?)?, 1)?, 6)?).ok()?.parse().ok()
}

fn json_kind(line: &[u8]) -> Option<Kind> {
    #[derive(Deserialize)]
    struct Head<'a> {
        #[serde(borrow)]
        r#type: Cow<'a, str>,
    }
    // A server writes the type first, and so most events need not be parsed.
    if [&br#"{"type":"ADDED","#[..], br#"{"type":"MODIFIED","#].iter().any(|start| line.starts_with(start)) {
        return None;
    }
    match &*serde_json::from_slice::<Head>(line).ok()?.r#type {
        "BOOKMARK" => Some(Kind::Bookmark),
        "ERROR" => {
            (serde_json::from_slice::<serde_json::Value>(line).ok()?["object"]["code"] == 410).then_some(Kind::Expired)
        }
        _ => None,
    }
}

fn protobuf_kind(event: &[u8]) -> Option<Kind> {
    match field(event, 1)? {
        b"BOOKMARK" => Some(Kind::Bookmark),
        // Status.code.
        b"ERROR" => (varint(&mut field(protobuf_object(event)?, 6)?)? == 410).then_some(Kind::Expired),
        _ => None,
    }
}

/// WatchEvent.object, RawExtension.raw, Unknown.raw.
fn protobuf_object(event: &[u8]) -> Option<&[u8]> {
    field(field(field(event, 2)?, 1)?.strip_prefix(b"k8s\0")?, 2)
}

/// The bytes of a field's value. These messages have only varints and fields with a length.
fn field(mut message: &[u8], number: u64) -> Option<&[u8]> {
    loop {
        let tag = varint(&mut message)?;
        let length = match tag & 7 {
            0 => message.iter().position(|byte| byte & 0x80 == 0)? + 1,
            2 => usize::try_from(varint(&mut message)?).ok()?,
            _ => return None,
        };
        let value = message.split_off(..length)?;
        if tag >> 3 == number {
            return Some(value);
        }
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}
