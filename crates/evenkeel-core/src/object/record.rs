use super::{
    Encoding,
    decode::{self, Extent, Format},
    head::{Head, Scan, scan_json},
    memo::Memo,
    pack::{Packed, Packer},
};
use crate::model::{CacheSpec, Kind, Object, Result, digest, upstream::kube_core::PartialObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{borrow::Cow, num::NonZeroU16, ops::Deref, sync::Arc};

/// One version of one object: its head, and its wire bytes, which are decoded only when somebody reads them.
pub struct Record {
    head: Head,
    body: Packed,
    /// Where the body has zeros in place of the UID, which the head holds anyway.
    uid_at: Option<NonZeroU16>,
    format: Format,
    /// Of the wire bytes. One version can name two contents, after a restore or a change to a CRD's defaults.
    digest: u64,
    memo: Memo,
}

/// An object as it arrived, with its head read.
pub struct Arrival<'a> {
    pub scan: Scan,
    bytes: Cow<'a, [u8]>,
    format: Format,
    digest: u64,
}

impl<'a> Arrival<'a> {
    pub fn json(mut scan: Scan, mut bytes: Cow<'a, [u8]>, kind: &Kind) -> Self {
        if !scan.typed {
            let typed = decode::with_type(bytes.trim_ascii_start(), kind);
            let place = &mut scan.managed_fields;
            if place.end > place.start {
                *place = place.start + typed.len() - bytes.len()..place.end + typed.len() - bytes.len();
            }
            scan.uid_at = scan.uid_at.map(|at| at + typed.len() - bytes.len());
            bytes = typed.into();
        }
        let format = Format::Json { managed_fields: scan.managed_fields.start as u32..scan.managed_fields.end as u32 };
        Self::new(scan, bytes, format)
    }

    pub fn new(scan: Scan, bytes: Cow<'a, [u8]>, format: Format) -> Self {
        Self { digest: digest(bytes.trim_ascii_end()), scan, bytes, format }
    }

    /// Fails if the object holds protobuf that could not be decoded whole.
    pub fn check(&self) -> Result<(), evenkeel_protobuf::Error> {
        if let Format::Protobuf(message) = self.format { message.check(&self.bytes) } else { Ok(()) }
    }

    pub fn is(&self, record: &Record) -> bool {
        self.digest == record.digest && self.scan.head.version == record.version
    }

    pub fn pack(self, packer: &mut Packer) -> Arc<Record> {
        let Self { scan: Scan { head, family, uid_at, .. }, mut bytes, format, digest } = self;
        let uid = head.uid().as_bytes();
        let uid_at = uid_at.filter(|at| bytes.len() <= u16::MAX.into() && bytes.get(*at..at + uid.len()) == Some(uid));
        let uid_at = uid_at.and_then(|at| NonZeroU16::new(at as u16));
        if let Some(at) = uid_at {
            bytes.to_mut()[at.get().into()..][..uid.len()].fill(0);
        }
        let body = packer.pack(&head.key, family, head.labels(), &bytes);
        Record::new(head, body, uid_at, format, digest)
    }
}

impl Record {
    fn new(head: Head, body: Packed, uid_at: Option<NonZeroU16>, format: Format, digest: u64) -> Arc<Self> {
        Arc::new(Self { head, body, uid_at, format, digest, memo: Memo::default() })
    }

    fn wire(&self) -> Cow<'_, [u8]> {
        let (mut bytes, uid) = (self.body.unpack(), self.uid().as_bytes());
        if let Some(at) = self.uid_at.map(|at| usize::from(at.get()))
            && let Some(place) = bytes.to_mut().get_mut(at..at + uid.len())
        {
            place.copy_from_slice(uid);
        }
        bytes
    }

    /// A response. It is not compressed, because the watch will soon replace it.
    pub fn from_json(bytes: Vec<u8>, kind: &Kind) -> Result<Arc<Self>> {
        let Arrival { scan, bytes, format, digest } = Arrival::json(scan_json(&bytes)?, bytes.into(), kind);
        Ok(Self::new(scan.head, Packed::plain(bytes.into_owned()), None, format, digest))
    }

    /// What a `metadata_only` cache keeps of a response.
    pub fn metadata_alone(&self, kind: &Kind) -> Result<Arc<Self>> {
        Self::from_json(decode::metadata_alone(&self.wire(), Encoding::Json)?, kind)
    }

    /// Without `managedFields`.
    pub fn decode<T: DeserializeOwned>(&self, kind: &Kind) -> Result<T> {
        decode::decode(&self.wire(), &self.format, (kind, &self.key), Extent::WithoutManagedFields)
    }

    /// As [`Record::decode`], and without the body if `T` has no use for it.
    pub fn decode_object<T: Object>(&self, kind: &Kind) -> Result<T> {
        let extent = if T::metadata_api() { Extent::Metadata } else { Extent::WithoutManagedFields };
        decode::decode(&self.wire(), &self.format, (kind, &self.key), extent)
    }

    pub fn decode_metadata_with_managed_fields(&self, kind: &Kind) -> Result<PartialObjectMeta> {
        decode::decode(&self.wire(), &self.format, (kind, &self.key), Extent::MetadataWithManagedFields)
    }

    pub fn decode_with_managed_fields<T: DeserializeOwned>(&self, kind: &Kind) -> Result<T> {
        decode::decode(&self.wire(), &self.format, (kind, &self.key), Extent::Everything)
    }

    /// Whether the object is within a cache's selectors. `None` if only the server can tell.
    pub fn is_selected_by(&self, spec: &CacheSpec) -> Option<bool> {
        match self.is_admitted_by(spec) {
            false => Some(false),
            true if spec.alternatives.iter().any(|it| it.fields.need_the_object()) => None,
            true if !spec.fields.need_the_object() => Some(true),
            true => spec.fields.matches(&self.decode::<Value>(&spec.kind).ok()?),
        }
    }

    pub fn has_finalizer(&self, kind: &Kind, name: &str) -> bool {
        let finalizers = self.decode_object::<PartialObjectMeta>(kind).ok().and_then(|it| it.metadata.finalizers);
        finalizers.is_some_and(|finalizers| finalizers.iter().any(|other| other == name))
    }

    pub fn same_version(&self, other: &Record) -> bool {
        self.version == other.version && self.uid() == other.uid()
    }

    pub fn same_bytes(&self, other: &Record) -> bool {
        self.digest == other.digest
    }

    /// Whether two copies of one version say different things. `None` if their encodings keep that from being told.
    pub fn differs_from(&self, twin: &Record) -> Option<bool> {
        let parse = |record: &Record| serde_json::from_slice::<Value>(&record.wire()).ok();
        match (&self.format, &twin.format) {
            _ if self.same_bytes(twin) => Some(false),
            (Format::Json { .. }, Format::Json { .. }) => Some(parse(self)? != parse(twin)?),
            _ => None,
        }
    }

    pub fn wire_len(&self) -> usize {
        self.body.unpacked_len()
    }

    /// The memory held, decoded forms aside.
    pub fn bytes(&self) -> f64 {
        (size_of::<Self>() + self.head.bytes()) as f64 + self.body.bytes()
    }

    #[inline]
    pub fn memo(&self) -> &Memo {
        &self.memo
    }

    /// The memory of its decoded forms and of its fetched body.
    pub fn hot_bytes(&self) -> usize {
        self.memo.bytes() + self.memo.peek::<Self>().map_or(0, |body| body.memo.bytes())
    }

    /// Takes over what was decoded or fetched for another copy of this version.
    pub fn inherit(self: &Arc<Self>, twin: &Record) {
        self.memo.inherit(&twin.memo, || Arc::<Self>::downgrade(self));
    }
}

impl AsRef<Memo> for Record {
    fn as_ref(&self) -> &Memo {
        &self.memo
    }
}

impl Deref for Record {
    type Target = Head;

    #[inline]
    fn deref(&self) -> &Head {
        &self.head
    }
}

impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}#{}{:?}", self.key, self.uid(), self.version)
    }
}
