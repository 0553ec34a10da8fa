//! Splitting a list into its items as it arrives, so that no page is ever held whole.

use super::buffer::{Buffer, LARGEST_OBJECT};
use crate::model::Result;
use evenkeel_core::object::{
    Encoding,
    head::{member, text},
    malformed,
};
use evenkeel_protobuf::varint;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct ListMetadata {
    #[serde(rename = "resourceVersion")]
    pub version: String,
    #[serde(rename = "continue")]
    pub token: String,
}

pub(super) struct Items {
    buffer: Buffer,
    parser: Parser,
}

enum Parser {
    Json(JsonList),
    Protobuf(ProtobufList),
}

impl Items {
    pub fn new(encoding: Encoding) -> Self {
        let parser = match encoding {
            Encoding::Json => Parser::Json(JsonList::default()),
            Encoding::Protobuf => Parser::Protobuf(ProtobufList::default()),
        };
        Self { buffer: Buffer::default(), parser }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<()> {
        self.buffer.push(chunk)
    }

    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        let length = match &mut self.parser {
            Parser::Json(list) => list.seek(&mut self.buffer)?,
            Parser::Protobuf(list) => list.seek(&mut self.buffer)?,
        };
        Ok(length.map(|length| self.buffer.take(length)))
    }

    /// Fails unless the list was whole: a short one would read as deletions.
    pub fn finish(self) -> Result<ListMetadata> {
        #[derive(Deserialize)]
        struct Outline {
            metadata: ListMetadata,
            #[serde(rename = "items", deserialize_with = "Option::deserialize")]
            _items: Option<[(); 0]>,
        }
        let page = match self.parser {
            Parser::Json(list) => serde_json::from_slice(&list.outline).ok().map(|outline: Outline| outline.metadata),
            Parser::Protobuf(list) => (list.remaining == Some(0)).then_some(list.page),
        };
        page.ok_or_else(|| malformed("it is not a whole list"))
    }
}

/// Finds the objects in the one array of a JSON list, wherever the metadata stands, without recursion.
#[derive(Default)]
struct JsonList {
    /// The list with its items taken out.
    outline: Vec<u8>,
    /// How much of the buffer has been looked at.
    scanned: usize,
    depth: usize,
    in_array: bool,
    in_string: bool,
}

impl JsonList {
    /// Moves the buffer to the next whole item, and returns its length.
    fn seek(&mut self, buffer: &mut Buffer) -> Result<Option<usize>> {
        loop {
            let in_item = self.in_array && self.depth > 2;
            if !in_item && self.scanned <= buffer.rest().len() {
                let passed = buffer.take(std::mem::take(&mut self.scanned));
                if !(self.in_array && passed == b",") {
                    self.outline.extend_from_slice(passed);
                }
                if self.outline.len() > LARGEST_OBJECT {
                    return Err(malformed("it is not a list"));
                }
            }
            let unseen = buffer.rest().get(self.scanned..).unwrap_or_default();
            let Some(&byte) = unseen.first() else { return Ok(None) };
            if self.in_string {
                let special = memchr::memchr2(b'"', b'\\', unseen);
                self.in_string = special.is_none_or(|at| unseen[at] == b'\\');
                // A backslash hides the next byte, which may not have arrived.
                self.scanned += special.map_or(unseen.len(), |at| at + 1 + usize::from(self.in_string));
                continue;
            }
            self.scanned += 1;
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => {
                    self.depth += 1;
                    self.in_array |= self.depth == 2 && byte == b'[';
                }
                b'}' | b']' => {
                    self.depth = self.depth.checked_sub(1).ok_or_else(|| malformed("its brackets do not match"))?;
                    self.in_array &= self.depth >= 2;
                    if in_item && self.depth == 2 {
                        return Ok(Some(std::mem::take(&mut self.scanned)));
                    }
                }
                _ => {}
            }
        }
    }
}

/// Walks `k8s\0`, the envelope, and the list in its field 2. The list's field 1 is its metadata, and 2 an item.
#[derive(Default)]
struct ProtobufList {
    past_prefix: bool,
    /// What is left of the list, once it has begun.
    remaining: Option<usize>,
    page: ListMetadata,
}

impl ProtobufList {
    fn seek(&mut self, buffer: &mut Buffer) -> Result<Option<usize>> {
        if !self.past_prefix {
            if buffer.rest().len() < 4 {
                return Ok(None);
            }
            if buffer.take(4) != b"k8s\0" {
                return Err(malformed("it lacks the protobuf prefix"));
            }
            self.past_prefix = true;
        }
        loop {
            if self.remaining == Some(0) {
                buffer.take(buffer.rest().len());
                return Ok(None);
            }
            let Some((tag, tag_bytes)) = varint(buffer.rest()).map_err(malformed)? else { return Ok(None) };
            let Some((length, length_bytes)) = varint(&buffer.rest()[tag_bytes..]).map_err(malformed)? else {
                return Ok(None);
            };
            let (number, header) = (tag >> 3, tag_bytes + length_bytes);
            let length =
                usize::try_from(length).ok().filter(|_| tag & 7 == 2).ok_or_else(|| malformed("a bad field"))?;
            if number == 2 && self.remaining.is_none() {
                buffer.take(header);
                self.remaining = Some(length);
                continue;
            }
            if buffer.rest().len() - header < length {
                return Ok(None);
            }
            buffer.take(header);
            let Some(remaining) = &mut self.remaining else {
                buffer.take(length);
                continue;
            };
            *remaining =
                remaining.checked_sub(header + length).ok_or_else(|| malformed("an item overruns its list"))?;
            if number == 2 {
                return Ok(Some(length));
            }
            let metadata = buffer.take(length);
            if number == 1 {
                self.page = ListMetadata {
                    version: text(member(metadata, 2)?)?.into(),
                    token: text(member(metadata, 3)?)?.into(),
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(encoding: Encoding, bytes: &[u8], chunk: usize) -> Result<(Vec<Vec<u8>>, ListMetadata)> {
        let (mut items, mut found) = (Items::new(encoding), Vec::new());
        for chunk in bytes.chunks(chunk) {
            items.push(chunk)?;
            while let Some(item) = items.next()? {
                found.push(item.to_vec());
            }
        }
        Ok((found, items.finish()?))
    }

    const JSON: &[u8] =
        br#"{"items":[{"a":"}\"\\"},{"b":[{},[]]}],"metadata":{"continue":"t,\"[","resourceVersion":"7"}}"#;
    const PROTOBUF: &[u8] = b"k8s\0\x0a\x01x\x12\x12\x0a\x09\x12\x017\x1a\x04t,\"[\x12\x01a\x12\x02bc";

    #[test]
    fn a_list_splits_the_same_however_it_is_chunked() {
        let json: [&[u8]; 2] = [br#"{"a":"}\"\\"}"#, br#"{"b":[{},[]]}"#];
        for (encoding, bytes, expected) in [(Encoding::Json, JSON, json), (Encoding::Protobuf, PROTOBUF, [b"a", b"bc"])]
        {
            for chunk in 1..=bytes.len() {
                let (items, page) = split(encoding, bytes, chunk).unwrap();
                assert_eq!(items, expected);
                assert_eq!(page, ListMetadata { version: "7".into(), token: "t,\"[".into() });
            }
        }
    }

    #[test]
    fn fuzzing_never_panics_and_chunking_never_matters() {
        for (encoding, sample) in [(Encoding::Json, JSON), (Encoding::Protobuf, PROTOBUF)] {
            let split = |bytes: &[u8], chunk| split(encoding, bytes, chunk).ok();
            evenkeel_core::testing::seeds::fuzz(&[sample], |bytes| {
                assert_eq!(split(bytes, 3), split(bytes, usize::MAX))
            });
        }
    }

    #[test]
    fn a_list_that_is_cut_short_is_an_error() {
        for (encoding, bytes) in [(Encoding::Json, JSON), (Encoding::Protobuf, PROTOBUF)] {
            for length in 0..bytes.len() {
                assert!(split(encoding, &bytes[..length], 7).is_err(), "{encoding:?} cut at {length}");
            }
        }
        assert!(split(Encoding::Json, br#"{"kind":"Status","metadata":{}}"#, 7).is_err());
    }
}
