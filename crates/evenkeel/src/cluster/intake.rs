//! From the bytes of a list or a watch to packed records.

use super::feed::Feed;
use crate::{
    env,
    model::{CacheSpec, Error, ErrorKind, Kind, Result},
    wire::framing::Item,
};
use evenkeel_core::object::{
    Encoding, Record,
    decode::{self, Format},
    head::{Head, Scan, Texts, scan_json, scan_protobuf},
    malformed,
    pack::Packer,
    record::Arrival,
};
use evenkeel_core::{reflector::Answer, store::Table};
use evenkeel_protobuf::Message;
use std::{borrow::Cow, sync::Arc};

pub(super) struct Intake {
    kind: Kind,
    metadata_only: bool,
    /// `None` for a kind that is read as JSON.
    message: Option<Message>,
    fell_back: bool,
    packer: Packer,
    texts: Texts,
}

impl Intake {
    pub fn new(spec: &CacheSpec) -> Self {
        Self {
            kind: spec.kind.clone(),
            metadata_only: spec.metadata_only,
            message: decode::message(&spec.kind, spec.metadata_only),
            fell_back: false,
            packer: Packer::default(),
            texts: Texts::default(),
        }
    }

    pub fn wants_protobuf(&self) -> bool {
        self.message.is_some()
    }

    /// Whether the last error was an object that our protobuf tables cannot wholly read. Asking clears it.
    pub fn take_fallback(&mut self) -> bool {
        std::mem::take(&mut self.fell_back)
    }

    /// Reuses the feed's record if the object has not changed, so that a relist needs no second copy.
    pub fn list(&mut self, item: Item<'_>, feed: &Feed, listed: &mut Table) -> Result<()> {
        env::expect_more();
        let arrival = self.arrival(item)?;
        if arrival.scan.head.is_surplus_to(&feed.spec) {
            return Ok(());
        }
        let key = &arrival.scan.head.key;
        let known = feed.read(|mirror| mirror.store.watched(key).filter(|known| arrival.is(known)).cloned());
        known.map_or_else(|| self.pack(arrival), Ok).map(|record| listed.insert(record))
    }

    pub fn watched(&mut self, item: Item<'_>, feed: &Feed) -> Result<Answer> {
        let arrival = self.arrival(item)?;
        if arrival.scan.head.is_surplus_to(&feed.spec) {
            return Ok(Answer::Deleted(arrival.scan.head.key, arrival.scan.head.version));
        }
        self.pack(arrival).map(Answer::Put)
    }

    pub fn head(&mut self, object: &[u8], encoding: Encoding) -> Result<Head> {
        Ok(self.scan(object, encoding)?.head)
    }

    /// Protobuf can hold a name that is not UTF-8. In JSON the server has made text of it.
    fn scan(&mut self, object: &[u8], encoding: Encoding) -> Result<Scan> {
        match encoding {
            Encoding::Json => scan_json(object),
            Encoding::Protobuf => scan_protobuf(object).inspect_err(|_| self.fall_back()),
        }
    }

    fn fall_back(&mut self) {
        // Only once, so that a server that sends protobuf unasked still meets the backoff.
        self.fell_back = self.message.take().is_some();
    }

    fn arrival<'a>(&mut self, Item { bytes, encoding, scan }: Item<'a>) -> Result<Arrival<'a>> {
        let (bytes, scan) = match self.metadata_only && decode::has_last_applied(bytes) {
            true => (Cow::Owned(decode::metadata_alone(bytes, encoding)?), None),
            false => (Cow::Borrowed(bytes), scan),
        };
        match (encoding, self.message) {
            (Encoding::Json, _) => Ok(Arrival::json(scan.map_or_else(|| scan_json(&bytes), Ok)?, bytes, &self.kind)),
            (Encoding::Protobuf, Some(message)) => {
                Ok(Arrival::new(self.scan(&bytes, encoding)?, bytes, Format::Protobuf(message)))
            }
            (Encoding::Protobuf, None) => Err(malformed("it is protobuf, which was not asked for")),
        }
    }

    /// A field that a newer server sends must not be lost, and only JSON has its name.
    fn pack(&mut self, mut arrival: Arrival<'_>) -> Result<Arc<Record>> {
        if let Err(error) = arrival.check() {
            self.fall_back();
            return Err(Error::new(
                ErrorKind::Undecodable,
                format!("{} {}: {error}", self.kind, arrival.scan.head.key),
            ));
        }
        self.texts.share(&mut arrival.scan.head);
        Ok(arrival.pack(&mut self.packer))
    }
}
