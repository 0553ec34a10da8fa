//! Splitting a watch into its events: lines of JSON, or protobuf frames with a 4-byte length.

use super::{buffer::Buffer, status::Refusal};
use crate::model::Result;
use evenkeel_core::object::{Encoding, head::member, malformed};
use evenkeel_protobuf::Envelope;
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventType {
    /// Added or modified: the store needs no difference.
    Put,
    Deleted,
    Bookmark,
}

pub(crate) struct Events {
    encoding: Encoding,
    buffer: Buffer,
    /// How much of the buffer is known to hold no line's end.
    scanned: usize,
}

impl Events {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, buffer: Buffer::default(), scanned: 0 }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<()> {
        self.buffer.push(chunk)
    }

    /// The next whole event and its object. An `ERROR` event is an error.
    pub fn next(&mut self) -> Result<Option<(EventType, &[u8])>> {
        let encoding = self.encoding;
        let (name, object) = match encoding {
            Encoding::Json => {
                #[derive(Deserialize)]
                struct Line<'a> {
                    r#type: &'a str,
                    #[serde(borrow)]
                    object: &'a RawValue,
                }
                let Some(line) = self.line() else { return Ok(None) };
                let line: Line = serde_json::from_slice(line).map_err(|_| malformed("a line is not a watch event"))?;
                (line.r#type.as_bytes(), line.object.get().as_bytes())
            }
            Encoding::Protobuf => {
                let Some(frame) = self.frame() else { return Ok(None) };
                (member(frame, 1)?, member(member(frame, 2)?, 1)?)
            }
        };
        let event = match name {
            b"ADDED" | b"MODIFIED" => EventType::Put,
            b"DELETED" => EventType::Deleted,
            b"BOOKMARK" => EventType::Bookmark,
            b"ERROR" => {
                return Err(Refusal {
                    code: None,
                    retry_after: None,
                    encoding,
                    body: object,
                    holds_secrets: false,
                    subject: None,
                }
                .into_error());
            }
            _ => return Err(malformed("an event has an unknown type")),
        };
        match encoding {
            Encoding::Json => Ok(Some((event, object))),
            Encoding::Protobuf => Ok(Some((event, Envelope::open(object).map_err(malformed)?.object))),
        }
    }

    fn line(&mut self) -> Option<&[u8]> {
        if self.scanned == 0 {
            self.buffer.take(self.buffer.rest().len() - self.buffer.rest().trim_ascii_start().len());
        }
        let from = std::mem::replace(&mut self.scanned, self.buffer.rest().len());
        let end = from + memchr::memchr(b'\n', &self.buffer.rest()[from..])?;
        self.scanned = 0;
        Some(self.buffer.take(end))
    }

    fn frame(&mut self) -> Option<&[u8]> {
        let (length, rest) = self.buffer.rest().split_first_chunk()?;
        let length = u32::from_be_bytes(*length) as usize;
        (rest.len() >= length).then(|| &self.buffer.take(4 + length)[4..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ErrorKind;

    #[test]
    fn events_split_the_same_however_they_are_chunked_and_an_error_event_is_an_error() {
        let stream = b"{\"type\":\"ADDED\",\"object\":{\"a\":1}}\n\n{\"type\":\"ERROR\",\"object\":{\"code\":410}}\n";
        for size in 1..stream.len() {
            let (mut events, mut seen) = (Events::new(Encoding::Json), Vec::new());
            for chunk in stream.chunks(size) {
                events.push(chunk).unwrap();
                while let Some(event) = events.next().transpose() {
                    seen.push(event.map(|(event, object)| (event, object.to_vec())).map_err(|error| error.kind()));
                }
            }
            assert_eq!(seen, [Ok((EventType::Put, b"{\"a\":1}".to_vec())), Err(ErrorKind::Expired)]);
        }
    }
}
