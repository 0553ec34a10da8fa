//! The wrapping of a response body, and of the object in a watch event.

use crate::Error;
use crate::wire::{bytes_or_empty, slots};

/// An object with its type, as found behind `k8s\0` in a `runtime.Unknown`.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `Deployment`.
    pub kind: &'a str,
    /// The bare message.
    pub object: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Strips the prefix and the envelope.
    ///
    /// # Errors
    ///
    /// If either is missing or corrupt, or the object is not plain protobuf.
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        let bytes = bytes.strip_prefix(b"k8s\0").ok_or_else(|| Error::new("the protobuf prefix is missing"))?;
        let [Some(type_meta), Some(object), encoding, content_type] = slots(bytes)? else {
            return Err(Error::new("the envelope lacks its type or its object"));
        };
        let is_protobuf = matches!(bytes_or_empty(content_type)?, b"" | b"application/vnd.kubernetes.protobuf");
        if !is_protobuf || !bytes_or_empty(encoding)?.is_empty() {
            return Err(Error::unsupported("the envelope holds another encoding"));
        }
        let [api_version, kind] = slots(type_meta.bytes()?)?;
        let text = |slot| str::from_utf8(bytes_or_empty(slot)?).map_err(|_| Error::new("the type is not UTF-8"));
        Ok(Self { api_version: text(api_version)?, kind: text(kind)?, object: object.bytes()? })
    }
}

/// Leaves the object out, since it may be a Secret.
impl std::fmt::Debug for Envelope<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut out = f.debug_struct("Envelope");
        out.field("api_version", &self.api_version).field("kind", &self.kind).finish_non_exhaustive()
    }
}
