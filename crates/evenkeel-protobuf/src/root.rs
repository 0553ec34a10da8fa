//! The top level of an object, which adds its type and applies the options.

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};

use crate::entries::Entries;
use crate::schema::Schema;
use crate::value::Value;
use crate::{Error, Fields};

/// What a [`Deserializer`] presents.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// Presented as the top-level `apiVersion`, which the bare message lacks.
    pub api_version: &'a str,
    /// Presented as the top-level `kind`.
    pub kind: &'a str,
    /// If false, the top-level `metadata.managedFields` is skipped unread.
    pub managed_fields: bool,
    /// If true, only `apiVersion`, `kind` and `metadata` are presented.
    pub metadata_only: bool,
}

/// One object as a serde deserializer, from [`Message::deserializer`](crate::Message::deserializer).
#[derive(Clone, Copy)]
pub struct Deserializer<'de> {
    schema: &'static Schema,
    bytes: &'de [u8],
    options: Options<'de>,
}

impl<'de> Deserializer<'de> {
    pub(crate) fn new(schema: &'static Schema, bytes: &'de [u8], options: Options<'de>) -> Self {
        Self { schema, bytes, options }
    }
}

impl<'de> de::Deserializer<'de> for Deserializer<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Root { entries: Entries::of_struct(self.schema, self.bytes, 0), object: self, position: 0 })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

struct Root<'de> {
    object: Deserializer<'de>,
    entries: Entries<'de>,
    position: usize,
}

impl Root<'_> {
    /// Moves to the next entry, which is then in `entries`.
    fn advance(&mut self) -> Result<bool, Error> {
        let Options { api_version, kind, managed_fields, metadata_only } = self.object.options;
        let position = self.position + 1;
        self.position = position;
        match position {
            1 => (self.entries.name, self.entries.value) = ("apiVersion", Value::Name(api_version)),
            2 => (self.entries.name, self.entries.value) = ("kind", Value::Name(kind)),
            3 if metadata_only && self.find_metadata()? => {}
            _ if metadata_only || self.entries.advance()?.is_none() => return Ok(false),
            _ => {}
        }
        if !managed_fields
            && self.entries.name == "metadata"
            && let Value::Struct(schema, _, hidden) = &mut self.entries.value
        {
            *hidden = schema.number("managedFields").unwrap_or(0);
        }
        Ok(true)
    }

    /// Looks at no other field, so a newer server's additions elsewhere do no harm.
    fn find_metadata(&mut self) -> Result<bool, Error> {
        let Some(wanted) = self.object.schema.number("metadata") else { return Ok(false) };
        let ty = self.object.schema.field(wanted)?.0.ty;
        for field in Fields::new(self.object.bytes) {
            let (number, wire) = field?;
            if number == wanted {
                self.entries.name = "metadata";
                self.entries.value = Value::new(ty, wire).map_err(|error| error.within("metadata"))?;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl<'de> MapAccess<'de> for Root<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if !self.advance()? {
            return Ok(None);
        }
        seed.deserialize(Value::Name(self.entries.name)).map(Some).map_err(|error| error.within(self.entries.name))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.entries.next_value_seed(seed)
    }
}
