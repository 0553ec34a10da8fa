//! Splitting a list into its items as it arrives, so that no page is ever held whole.

use super::{
    Buffer, Encoding, LARGEST_OBJECT,
    head::{member, text},
    malformed,
    request::Request,
    transport::Transport,
};
use crate::model::{Freshness, Result, Version};
use evenkeel_protobuf::varint;
use serde::Deserialize;
use std::time::{Duration, Instant};

/// Nothing is known of the objects' size before the first page.
const FIRST_PAGE: usize = 500;
/// Later pages aim at this many bytes: few round trips, and no great strain on a server that builds a page in memory.
const PAGE_BYTES: usize = 32 << 20;
const LARGEST_PAGE: usize = 10_000;
/// The server cuts a list off after 60 s, so on a slow link a page aims at this long instead.
const PAGE_TIME: Duration = Duration::from_secs(10);

/// Hands each item of a list to `each`, page by page, and returns the list's version.
///
/// After an error the items are only a part of the list, and must be thrown away.
pub(crate) async fn list(
    transport: &Transport,
    request: &Request,
    freshness: &Freshness,
    mut each: impl FnMut(&[u8], Encoding) -> Result<()>,
) -> Result<Version> {
    let mut next = request.clone().list_freshness(freshness).param("limit", FIRST_PAGE);
    loop {
        let (mut count, mut bytes, asked) = (0, 0, Instant::now());
        let page = page(transport, &next, |item, encoding| {
            (count, bytes) = (count + 1, bytes + item.len());
            each(item, encoding)
        })
        .await?;
        if page.token.is_empty() {
            return Ok(Version::parse(&page.version));
        }
        next = request.clone().param("limit", next_limit(count, bytes, asked.elapsed())).param("continue", &page.token);
    }
}

fn next_limit(count: usize, bytes: usize, took: Duration) -> usize {
    let by_size = PAGE_BYTES / (bytes / count.max(1)).max(1);
    // A page that was slow with few items waited for the server, and smaller ones would not help.
    let by_time = (count as f64 * PAGE_TIME.div_duration_f64(took)) as usize;
    by_size.min(by_time.max(FIRST_PAGE)).clamp(1, LARGEST_PAGE)
}

/// The version of the resource now, for the price of one object.
pub(crate) async fn latest_version(transport: &Transport, request: Request) -> Result<Version> {
    Ok(Version::parse(&page(transport, &request.param("limit", 1), |_, _| Ok(())).await?.version))
}

async fn page(
    transport: &Transport,
    request: &Request,
    mut each: impl FnMut(&[u8], Encoding) -> Result<()>,
) -> Result<Page> {
    let mut stream = transport.open(request).await?;
    let mut items = Items::new(stream.encoding);
    let read = async {
        while let Some(chunk) = stream.chunk().await? {
            items.push(&chunk)?;
            while let Some(item) = items.next()? {
                each(item, stream.encoding)?;
            }
            // A fast server must not keep this thread from its other tasks.
            tokio::task::coop::consume_budget().await;
        }
        items.finish()
    };
    read.await.map_err(|error| error.during(request))
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Page {
    #[serde(rename = "resourceVersion")]
    version: String,
    #[serde(rename = "continue")]
    token: String,
}

struct Items {
    buffer: Buffer,
    parser: Parser,
}

enum Parser {
    Json(JsonList),
    Protobuf(ProtobufList),
}

impl Items {
    fn new(encoding: Encoding) -> Self {
        let parser = match encoding {
            Encoding::Json => Parser::Json(JsonList::default()),
            Encoding::Protobuf => Parser::Protobuf(ProtobufList::default()),
        };
        Self { buffer: Buffer::default(), parser }
    }

    fn push(&mut self, chunk: &[u8]) -> Result<()> {
        self.buffer.push(chunk)
    }

    fn next(&mut self) -> Result<Option<&[u8]>> {
        let length = match &mut self.parser {
            Parser::Json(list) => list.seek(&mut self.buffer)?,
            Parser::Protobuf(list) => list.seek(&mut self.buffer)?,
        };
        Ok(length.map(|length| self.buffer.take(length)))
    }

    /// Fails unless the list was whole: a short one would read as deletions.
    fn finish(self) -> Result<Page> {
        #[derive(Deserialize)]
        struct Outline {
            metadata: Page,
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
    page: Page,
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
                self.page =
                    Page { version: text(member(metadata, 2)?)?.into(), token: text(member(metadata, 3)?)?.into() };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(encoding: Encoding, bytes: &[u8], chunk: usize) -> Result<(Vec<Vec<u8>>, Page)> {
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
                assert_eq!(page, Page { version: "7".into(), token: "t,\"[".into() });
            }
        }
    }

    #[test]
    fn fuzzing_never_panics_and_chunking_never_matters() {
        for (encoding, sample) in [(Encoding::Json, JSON), (Encoding::Protobuf, PROTOBUF)] {
            let split = |bytes: &[u8], chunk| split(encoding, bytes, chunk).ok();
            crate::model::seeds::fuzz(&[sample], |bytes| assert_eq!(split(bytes, 3), split(bytes, usize::MAX)));
        }
    }

    #[test]
    fn a_page_is_as_large_as_its_bytes_and_the_link_allow() {
        let limit = |count, bytes, seconds| next_limit(count, bytes, Duration::from_secs_f64(seconds));
        assert_eq!([limit(500, 500, 0.1), limit(500, 500 << 20, 0.1)], [10_000, 32]);
        assert_eq!([limit(500, 4 << 20, 0.1), limit(500, 4 << 20, 5.0), limit(500, 4 << 20, 50.0)], [4000, 1000, 500]);
        assert_eq!(limit(0, 0, 0.0), 500);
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
