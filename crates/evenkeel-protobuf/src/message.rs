//! Finding the schema of a kind.

use crate::schema::Schema;
use crate::tables::KINDS;
use crate::{Deserializer, Error, Options, check};

/// The schema of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message(u16);

impl Message {
    /// The schema of a built-in kind or its list, `PartialObjectMetadata` of `meta.k8s.io/v1`, or `Status` of `v1`.
    ///
    /// `None` means that the kind must be read as JSON, as for CustomResourceDefinition and APIService.
    pub fn find(api_version: &str, kind: &str) -> Option<Message> {
        let index = KINDS.binary_search_by(|entry| (entry.0, entry.1).cmp(&(api_version, kind))).ok()?;
        u16::try_from(index).ok().map(Self)
    }

    /// Walks the whole object, without allocating.
    ///
    /// Embedded JSON, as in `fieldsV1`, is parsed only when a type reads it, and reports its faults then.
    ///
    /// # Errors
    ///
    /// If the object is corrupt, nests deeper than its schema, or holds a field that the tables lack.
    pub fn check(self, bytes: &[u8]) -> Result<(), Error> {
        check::message(self.schema(), bytes)
    }

    /// Presents `bytes`, the bare message without prefix and envelope, as its JSON would be.
    ///
    /// An unknown field in a part that is read is an error. The parts that a type skips are not looked into.
    pub fn deserializer<'de>(self, bytes: &'de [u8], options: Options<'de>) -> Deserializer<'de> {
        Deserializer::new(self.schema(), bytes, options)
    }

    fn schema(self) -> &'static Schema {
        KINDS[usize::from(self.0)].2
    }
}
