//! The little that evenkeel needs to know of every object, read without decoding the rest.

use super::{malformed, outline::Outline};
use crate::model::{CacheSpec, Error, HashSet, Key, Kind, Result, Selector, Version, digest, kind::split_api_version};
use evenkeel_protobuf::{Fields, Wire};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::{borrow::Cow, collections::BTreeMap, ops::Range, sync::Arc};

/// An object's identity, labels and controller.
#[derive(Debug)]
pub struct Head {
    pub key: Key,
    pub version: Version,
    pub terminating: bool,
    /// Nearly every UID is a UUID, which then needs no allocation. Any other is in `text`, and this is `None`.
    uid: Option<[u8; 36]>,
    /// An unusual UID, the controller's group, kind, name and UID, and then each label's key and value. Each ends with
    /// a NUL. Siblings have the same, and share it.
    text: Arc<str>,
}

/// The texts of one watch's heads.
#[derive(Default)]
pub struct Texts {
    known: HashSet<Arc<str>>,
    sweep_at: usize,
}

impl Texts {
    pub fn share(&mut self, head: &mut Head) {
        if let Some(known) = self.known.get(&head.text) {
            head.text = known.clone();
            return;
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|text| Arc::strong_count(text) > 1);
            self.sweep_at = 64 + self.known.len() * 5 / 4;
        }
        self.known.insert(head.text.clone());
    }
}

/// An object's controlling owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

impl Owner<'_> {
    /// Owners match on group and kind, never on version.
    pub fn is_a(&self, kind: &Kind) -> bool {
        self.kind == kind.name() && self.group == kind.group()
    }
}

impl Head {
    pub fn uid(&self) -> &str {
        match &self.uid {
            Some(bytes) => str::from_utf8(bytes).unwrap_or_default(),
            None => self.text.split('\0').next().unwrap_or_default(),
        }
    }

    pub fn controller(&self) -> Option<Owner<'_>> {
        let mut parts = self.text.split('\0').skip(1);
        let owner = Owner { group: parts.next()?, kind: parts.next()?, name: parts.next()?, uid: parts.next()? };
        Some(owner).filter(|owner| !owner.uid.is_empty())
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.text.split('\0').skip(5);
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    pub fn matches(&self, selector: &Selector) -> bool {
        selector.matches(|wanted| self.label(wanted))
    }

    pub fn label(&self, wanted: &str) -> Option<&str> {
        self.labels().find(|(key, _)| *key == wanted).map(|(_, value)| value)
    }

    /// Whether a cache takes it, as far as its head can tell.
    pub fn is_admitted_by(&self, spec: &CacheSpec) -> bool {
        spec.admits(&self.key, |wanted| self.label(wanted))
    }

    /// The server has sent it under a feed's selectors, but it matches none of that feed's alternatives.
    pub fn is_surplus_to(&self, feed: &CacheSpec) -> bool {
        !feed.alternatives.is_empty() && !self.is_admitted_by(feed)
    }

    pub fn is_controlled_by(&self, uid: &str) -> bool {
        self.controller().is_some_and(|owner| owner.uid == uid)
    }

    pub fn bytes(&self) -> usize {
        self.key.bytes() + self.text.len() / Arc::strong_count(&self.text).saturating_sub(1).max(1)
    }
}

/// A head, with what the store needs in order to pack the object.
pub struct Scan {
    pub head: Head,
    /// Equal for objects that were made from one template, and so are nearly the same.
    pub family: Option<u64>,
    /// Where a JSON object's `managedFields` are.
    pub managed_fields: Range<usize>,
    /// Where the UID stands, unless it is written with escapes.
    pub uid_at: Option<usize>,
    /// Whether a JSON object says what kind it is. The items of a built-in list do not.
    pub typed: bool,
}

#[derive(Default)]
struct Parts<'a> {
    namespace: &'a str,
    name: &'a str,
    generate_name: &'a str,
    uid: &'a str,
    version: &'a str,
    terminating: bool,
    controller: Owner<'a>,
    labels: Vec<(&'a str, &'a str)>,
}

impl Parts<'_> {
    fn into_scan(self, object: &[u8]) -> Scan {
        let Owner { group, kind, name, uid } = self.controller;
        let usual_uid = self.uid.as_bytes().try_into().ok();
        let fixed = [if usual_uid.is_some() { "" } else { self.uid }, group, kind, name, uid];
        let parts = || fixed.into_iter().chain(self.labels.iter().flat_map(|(key, value)| [*key, *value]));
        let mut text = String::with_capacity(parts().map(|part| part.len() + 1).sum());
        for part in parts() {
            // The server does not check an owner's name.
            if part.contains('\0') {
                text.push_str(&part.replace('\0', "\u{fffd}"))
            } else {
                text.push_str(part)
            }
            text.push('\0');
        }
        let family = [self.generate_name, uid].into_iter().find(|template| !template.is_empty());
        Scan {
            head: Head {
                key: Key::from_parts(self.namespace, self.name),
                version: Version::parse(self.version),
                terminating: self.terminating,
                uid: usual_uid,
                text: text.into(),
            },
            family: family.map(|template| digest((self.namespace, template))),
            managed_fields: 0..0,
            uid_at: self.uid.as_ptr().addr().checked_sub(object.as_ptr().addr()).filter(|at| *at < object.len()),
            typed: true,
        }
    }
}

/// Borrows unless the string has escapes.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct JsonObject<'a> {
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: JsonMetadata<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct JsonMetadata<'a> {
    namespace: Text<'a>,
    name: Text<'a>,
    generate_name: Text<'a>,
    uid: Text<'a>,
    resource_version: Text<'a>,
    deletion_timestamp: Option<&'a RawValue>,
    labels: Option<BTreeMap<Text<'a>, Text<'a>>>,
    owner_references: Option<Vec<JsonOwner<'a>>>,
    managed_fields: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct JsonOwner<'a> {
    api_version: Text<'a>,
    kind: Text<'a>,
    name: Text<'a>,
    uid: Text<'a>,
    controller: Option<bool>,
}

/// serde_json skips what it is not asked for without recursion, so no depth is too great.
pub fn scan_json(bytes: &[u8]) -> Result<Scan> {
    match scan_outline(bytes) {
        Some((scan, length)) if bytes[length..].iter().all(|byte| b" \t\r\n".contains(byte)) => Ok(scan),
        _ => serde_json::from_slice(bytes).map(|object| json_scan(object, bytes)).map_err(no_metadata),
    }
}

/// Scans the object that `bytes` begins with, and gives its length. `None` if more bytes may complete it.
pub fn scan_first_json(bytes: &[u8]) -> Result<Option<(Scan, usize)>> {
    scan_outline(bytes).map_or_else(|| scan_slowly(bytes), |found| Ok(Some(found)))
}

/// Shows serde_json only the little that it must read.
fn scan_outline(bytes: &[u8]) -> Option<(Scan, usize)> {
    let Outline { length, kind, metadata, managed_fields } = Outline::of(bytes)?;
    let (metadata, typed) = (metadata?, str::from_utf8(kind.map_or(b"null", |kind| &bytes[kind])).ok()? != "null");
    let managed_fields = managed_fields.filter(|place| &bytes[place.clone()] != b"null").unwrap_or_default();
    str::from_utf8(&bytes[managed_fields.clone()]).ok()?;
    let (before, after) = match managed_fields.is_empty() {
        true => (metadata, 0..0),
        false => (metadata.start..managed_fields.start, managed_fields.end..metadata.end),
    };
    let filler: &[u8] = if after.is_empty() { b"" } else { b"null" };
    let slim = [&bytes[before.clone()], filler, &bytes[after.clone()]].concat();
    let mut scan = json_scan(JsonObject { kind: None, metadata: serde_json::from_slice(&slim).ok()? }, &slim);
    if let Some(at) = &mut scan.uid_at {
        *at += if *at < before.len() { before.start } else { after.start - before.len() - filler.len() };
    }
    Some((Scan { managed_fields, typed, ..scan }, length))
}

fn scan_slowly(bytes: &[u8]) -> Result<Option<(Scan, usize)>> {
    let mut objects = serde_json::Deserializer::from_slice(bytes).into_iter();
    match objects.next() {
        Some(Ok(object)) => Ok(Some((json_scan(object, bytes), objects.byte_offset()))),
        // A number that is cut short is called invalid.
        Some(Err(error)) if !error.is_eof() && !matches!(bytes.last(), Some(b'-' | b'+' | b'.' | b'e' | b'E')) => {
            Err(no_metadata(error))
        }
        _ => Ok(None),
    }
}

fn no_metadata(error: serde_json::Error) -> Error {
    malformed(format_args!("no object's metadata at column {}", error.column()))
}

fn json_scan(JsonObject { kind, metadata }: JsonObject<'_>, bytes: &[u8]) -> Scan {
    let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    let parts = Parts {
        namespace: &metadata.namespace.0,
        name: &metadata.name.0,
        generate_name: &metadata.generate_name.0,
        uid: &metadata.uid.0,
        version: &metadata.resource_version.0,
        terminating: metadata.deletion_timestamp.is_some(),
        controller: controller.map_or_else(Owner::default, |owner| Owner {
            group: split_api_version(&owner.api_version.0).0,
            kind: &owner.kind.0,
            name: &owner.name.0,
            uid: &owner.uid.0,
        }),
        labels: metadata.labels.iter().flatten().map(|(key, value)| (&*key.0, &*value.0)).collect(),
    };
    let managed_fields = metadata.managed_fields.map_or(0..0, |raw| {
        let start = raw.get().as_ptr().addr() - bytes.as_ptr().addr();
        start..start + raw.get().len()
    });
    Scan { managed_fields, typed: kind.is_some(), ..parts.into_scan(bytes) }
}

/// The numbers are those of `ObjectMeta` and `OwnerReference`, which never change.
pub fn scan_protobuf(bytes: &[u8]) -> Result<Scan> {
    let mut parts = Parts::default();
    for field in Fields::new(member(bytes, 1)?) {
        let (number, Wire::Bytes(value)) = field.map_err(malformed)? else { continue };
        match number {
            1 => parts.name = text(value)?,
            2 => parts.generate_name = text(value)?,
            3 => parts.namespace = text(value)?,
            5 => parts.uid = text(value)?,
            6 => parts.version = text(value)?,
            9 => parts.terminating = true,
            11 => parts.labels.push((text(member(value, 1)?)?, text(member(value, 2)?)?)),
            13 if Fields::new(value).any(|field| matches!(field, Ok((6, Wire::Varint(1))))) => {
                let part = |number| text(member(value, number)?);
                parts.controller =
                    Owner { group: split_api_version(part(5)?).0, kind: part(1)?, name: part(3)?, uid: part(4)? };
            }
            _ => {}
        }
    }
    Ok(parts.into_scan(bytes))
}

/// The first length-delimited field with this number. A missing one is empty.
pub fn member(message: &[u8], wanted: u32) -> Result<&[u8]> {
    for field in Fields::new(message) {
        if let (number, Wire::Bytes(value)) = field.map_err(malformed)?
            && number == wanted
        {
            return Ok(value);
        }
    }
    Ok(&[])
}

pub fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(malformed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeds::fuzz;

    #[test]
    fn fuzzing_the_quick_scan_accepts_only_what_serde_json_does_and_finds_the_same() {
        let samples: [&[u8]; 2] = [
            br#"{"kind":"K","metadata":{"labels":{"k":"v"},"managedFields":[{"a\"":{}}],"name":"a","uid":"u"},"n":[-0.5e+3,10]}"#,
            br#"{"metadata":{"uid":"u","managedFields":[]},"spec":{"a":[true,false,null,{},[[1]]],"b":"a rather long \u00e9\n"}}"#,
        ];
        assert!(samples.iter().all(|sample| scan_outline(sample).is_some()));
        let facts = |(scan, length): (Scan, usize)| {
            (format!("{:?}", scan.head), scan.family, scan.managed_fields, scan.uid_at, scan.typed, length)
        };
        fuzz(&samples, |bytes| {
            if let Some(quick) = scan_outline(bytes) {
                assert_eq!(
                    Some(facts(quick)),
                    scan_slowly(bytes).ok().flatten().map(facts),
                    "{}",
                    bytes.escape_ascii()
                );
            }
        });
    }
}
