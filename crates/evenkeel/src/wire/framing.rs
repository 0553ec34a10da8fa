//! Splitting a list into its items as it arrives, so that no page is ever held whole.

use super::buffer::{Buffer, LARGEST_OBJECT};
use crate::model::Result;
use evenkeel_core::object::{
    Encoding,
    head::{Scan, member, scan_first_json, text},
    malformed,
};
use evenkeel_protobuf::{Fields, Wire, varint};
use serde::Deserialize;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct ListMetadata {
    #[serde(rename = "resourceVersion")]
    pub version: String,
    #[serde(rename = "continue")]
    pub token: String,
    #[serde(rename = "remainingItemCount")]
    pub remaining: Option<i64>,
}

/// One object as the server sent it.
pub(crate) struct Item<'a> {
    pub bytes: &'a [u8],
    pub encoding: Encoding,
    /// Its head, if that was read on the way to its end.
    pub scan: Option<Scan>,
}

impl<'a> Item<'a> {
    pub fn new(bytes: &'a [u8], encoding: Encoding) -> Self {
        Self { bytes, encoding, scan: None }
    }
}

pub(super) struct Items {
    buffer: Buffer,
    parser: Parser,
    has_ended: bool,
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
        Self { buffer: Buffer::default(), parser, has_ended: false }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<()> {
        self.buffer.push(chunk)
    }

    /// Notes that no more will come. The last items may be held back until then.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn next(&mut self) -> Result<Option<Item<'_>>> {
        Ok(match &mut self.parser {
            Parser::Json(list) => list.seek(&mut self.buffer, self.has_ended)?.map(|(scan, length)| Item {
                bytes: self.buffer.take(length),
                encoding: Encoding::Json,
                scan: Some(scan),
            }),
            Parser::Protobuf(list) => {
                list.seek(&mut self.buffer)?.map(|length| Item::new(self.buffer.take(length), Encoding::Protobuf))
            }
        })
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
    /// An item is parsed once this much has arrived, so that few attempts are wasted on a part of one.
    enough: usize,
    depth: usize,
    in_array: bool,
    in_string: bool,
    after_backslash: bool,
}

impl JsonList {
    /// Moves the buffer to the next whole item, and returns its head and its length.
    fn seek(&mut self, buffer: &mut Buffer, has_ended: bool) -> Result<Option<(Scan, usize)>> {
        while let Some(&byte) = buffer.rest().first() {
            let among_items = self.in_array && self.depth == 2 && !self.in_string;
            if among_items && byte == b'{' {
                return self.item(buffer.rest(), has_ended);
            }
            buffer.take(1);
            if !(among_items && (byte == b',' || byte.is_ascii_whitespace())) {
                self.pass(byte)?;
            }
        }
        Ok(None)
    }

    fn item(&mut self, bytes: &[u8], has_ended: bool) -> Result<Option<(Scan, usize)>> {
        if bytes.len() < self.enough && !has_ended {
            return Ok(None);
        }
        let found = scan_first_json(bytes)?;
        self.enough = LARGEST_OBJECT.min(2 * found.as_ref().map_or(bytes.len(), |(_, length)| *length));
        Ok(found)
    }

    /// Adds a byte to the outline.
    fn pass(&mut self, byte: u8) -> Result<()> {
        if self.outline.len() >= LARGEST_OBJECT {
            return Err(malformed("it is not a list"));
        }
        self.outline.push(byte);
        match byte {
            _ if std::mem::take(&mut self.after_backslash) => {}
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.after_backslash = byte == b'\\',
            b'{' | b'[' => {
                self.depth += 1;
                self.in_array |= self.depth == 2 && byte == b'[';
            }
            b'}' | b']' => {
                self.depth = self.depth.checked_sub(1).ok_or_else(|| malformed("its brackets do not match"))?;
                self.in_array &= self.depth >= 2;
            }
            _ => {}
        }
        Ok(())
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
                    remaining: Fields::new(metadata).find_map(|field| match field {
                        Ok((4, Wire::Varint(count))) => Some(count as i64),
                        _ => None,
                    }),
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
        for chunk in bytes.chunks(chunk).map(Some).chain([None]) {
            match chunk {
                Some(chunk) => items.push(chunk)?,
                None => items.end(),
            }
            while let Some(item) = items.next()? {
                found.push(item.bytes.to_vec());
            }
        }
        Ok((found, items.finish()?))
    }

    const JSON: &[u8] = br#"{"items":[{"a":"}\"\\","metadata":{}}, {"metadata":{},"b":[{},[],-1.5e+3,true,"\u00e9"]}],
        "metadata":{"continue":"t,\"[","remainingItemCount":9,"resourceVersion":"7"}}"#;
    const PROTOBUF: &[u8] = b"k8s\0\x0a\x01x\x12\x14\x0a\x0b\x12\x017\x1a\x04t,\"[\x20\x09\x12\x01a\x12\x02bc";

    #[test]
    fn a_list_splits_the_same_however_it_is_chunked() {
        let json: [&[u8]; 2] =
            [br#"{"a":"}\"\\","metadata":{}}"#, br#"{"metadata":{},"b":[{},[],-1.5e+3,true,"\u00e9"]}"#];
        for (encoding, bytes, expected) in [(Encoding::Json, JSON, json), (Encoding::Protobuf, PROTOBUF, [b"a", b"bc"])]
        {
            for chunk in 1..=bytes.len() {
                let (items, page) = split(encoding, bytes, chunk).unwrap();
                assert_eq!(items, expected);
                assert_eq!(page, ListMetadata { version: "7".into(), token: "t,\"[".into(), remaining: Some(9) });
            }
        }
    }

    fn chunking_never_matters(encoding: Encoding, sample: &[u8]) {
        let split = |bytes: &[u8], chunk| split(encoding, bytes, chunk).ok();
        evenkeel_core::testing::seeds::fuzz(&[sample], |bytes| assert_eq!(split(bytes, 3), split(bytes, usize::MAX)));
    }

    #[test]
    fn fuzzing_lists_in_json() {
        chunking_never_matters(Encoding::Json, JSON);
    }

    #[test]
    fn fuzzing_lists_in_protobuf() {
        chunking_never_matters(Encoding::Protobuf, PROTOBUF);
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
