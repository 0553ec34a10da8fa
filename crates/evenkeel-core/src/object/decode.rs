//! Decoding one object, and cutting one down to its metadata.

use super::{Encoding, head::member, malformed};
use crate::model::{Error, ErrorKind, Key, Kind, Result, error::clip, kind::type_name, panic::contain};
use evenkeel_protobuf::{Fields, Message, Options, Wire};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use std::{borrow::Cow, collections::BTreeMap, ops::Range};

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const METADATA_TYPE: (&str, &str) = ("meta.k8s.io/v1", "PartialObjectMetadata");

/// How an object's bytes are to be read.
#[derive(Clone, Debug)]
pub enum Format {
    Json { managed_fields: Range<u32> },
    Protobuf(Message),
}

/// The protobuf schema of what a request for this kind returns, if we have it.
pub fn message(kind: &Kind, metadata_only: bool) -> Option<Message> {
    let (api_version, name) = if metadata_only { METADATA_TYPE } else { (kind.api_version(), kind.name()) };
    Message::find(api_version, name)
}

/// Whether the kind is one of Kubernetes' own, as far as our tables know.
pub fn is_built_in(kind: &Kind) -> bool {
    message(kind, false).is_some()
}

/// How much of an object is decoded.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Everything,
    /// `managedFields` is most of the cost.
    WithoutManagedFields,
    /// Nor the body, which `PartialObjectMeta` would build only to throw away, and fail on if it is deep.
    Metadata,
    MetadataWithManagedFields,
}

/// A `Deserialize` that panics has failed like any other.
pub fn decode<T: DeserializeOwned>(
    bytes: &[u8],
    format: &Format,
    (kind, key): (&Kind, &Key),
    extent: Extent,
) -> Result<T> {
    let fault = match contain(|| deserialize(bytes, format, kind, extent)) {
        Ok(Ok(object)) => return Ok(object),
        Ok(Err(fault)) => fault,
        Err(_) if kind.is_core("secrets") => "its `Deserialize` panicked".into(),
        Err(panic) => format!("its `Deserialize` panicked: {panic}"),
    };
    let (name, fault) = (type_name::<T>(), clip(fault, 500));
    let message = format!("{kind} {key} does not decode as `{name}`: {fault}; mend the object or the type");
    Err(Error::new(ErrorKind::Undecodable, message))
}

fn deserialize<T: DeserializeOwned>(bytes: &[u8], format: &Format, kind: &Kind, extent: Extent) -> Result<T, String> {
    let managed_fields = matches!(extent, Extent::Everything | Extent::MetadataWithManagedFields);
    let metadata_only = matches!(extent, Extent::Metadata | Extent::MetadataWithManagedFields);
    match format {
        Format::Protobuf(message) => {
            let options = Options { api_version: kind.api_version(), kind: kind.name(), managed_fields, metadata_only };
            T::deserialize(message.deserializer(bytes, options)).map_err(|error| error.to_string())
        }
        Format::Json { managed_fields: place } => {
            let bytes = match managed_fields || place.is_empty() {
                true => Cow::Borrowed(bytes),
                false => Cow::Owned([&bytes[..place.start as usize], b"null", &bytes[place.end as usize..]].concat()),
            };
            let bytes = metadata_only.then(|| without_body(&bytes)).flatten().map_or(bytes, Cow::Owned);
            serde_json::from_slice(&bytes).map_err(|_| json_fault::<T>(&bytes, kind))
        }
    }
}

fn without_body(object: &[u8]) -> Option<Vec<u8>> {
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_slice(object).ok()?;
    members.retain(|name, _| ["apiVersion", "kind", "metadata"].contains(&name.as_str()));
    serde_json::to_vec(&members).ok()
}

/// Decodes once more, slowly, to learn the path.
pub fn json_fault<T: DeserializeOwned>(bytes: &[u8], kind: &Kind) -> String {
    match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes)) {
        // serde quotes the value that it refuses.
        Err(error) if kind.is_core("secrets") => format!("{} does not fit", error.path()),
        Err(error) => format!("{}: {}", clip(error.path().to_string(), 200), error.inner()),
        Ok(_) => "there is text after the object".into(),
    }
}

/// Puts in the type fields, which the items of a built-in list lack, in the order in which a watch sends them.
pub fn with_type(object: &[u8], kind: &Kind) -> Vec<u8> {
    let (name, api_version) = (serde_json::Value::from(kind.name()), serde_json::Value::from(kind.api_version()));
    [format!(r#"{{"kind":{name},"apiVersion":{api_version},"#).as_bytes(), object.get(1..).unwrap_or_default()].concat()
}

pub fn has_last_applied(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, LAST_APPLIED.as_bytes()).is_some()
}

/// The object's metadata alone, without the annotation in which kubectl keeps a copy of the body.
pub fn metadata_alone(bytes: &[u8], encoding: Encoding) -> Result<Vec<u8>> {
    match encoding {
        Encoding::Json => json_metadata(bytes).map_err(|_| malformed("an object has no metadata")),
        Encoding::Protobuf => protobuf_metadata(bytes),
    }
}

fn json_metadata(bytes: &[u8]) -> serde_json::Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: BTreeMap<String, &'a RawValue>,
    }
    let Object { metadata } = serde_json::from_slice(bytes)?;
    let annotations: Option<BTreeMap<String, &RawValue>> =
        serde_json::from_str(metadata.get("annotations").map_or("null", |raw| raw.get()))?;
    let mut annotations = annotations.unwrap_or_default();
    annotations.remove(LAST_APPLIED);
    let kept = serde_json::value::to_raw_value(&annotations)?;
    let mut metadata = metadata;
    if annotations.is_empty() {
        metadata.remove("annotations")
    } else {
        metadata.insert("annotations".into(), &kept)
    };
    let ((api_version, kind), metadata) = (METADATA_TYPE, serde_json::to_string(&metadata)?);
    Ok(format!(r#"{{"kind":"{kind}","apiVersion":"{api_version}","metadata":{metadata}}}"#).into_bytes())
}

fn protobuf_metadata(bytes: &[u8]) -> Result<Vec<u8>> {
    const ANNOTATIONS: u32 = 12;
    const METADATA_TAG: u8 = 0x0a;
    let (mut kept, mut fields) = (Vec::new(), Fields::new(member(bytes, 1)?));
    loop {
        let before = fields.rest();
        match fields.next().transpose().map_err(malformed)? {
            Some((ANNOTATIONS, Wire::Bytes(entry))) if member(entry, 1)? == LAST_APPLIED.as_bytes() => {}
            Some(_) => kept.extend_from_slice(&before[..before.len() - fields.rest().len()]),
            None => break,
        }
    }
    let (mut object, mut length) = (vec![METADATA_TAG], kept.len());
    while length >= 0x80 {
        object.push(length as u8 | 0x80);
        length >>= 7;
    }
    object.push(length as u8);
    object.append(&mut kept);
    Ok(object)
}
