//! One JSON value, still in wire form, as a serde deserializer.
//!
//! Every method here is compiled once for each type that is read, so the work is left to functions that are
//! not generic, and each hint calls only the visitor methods that can succeed.

use std::borrow::Cow;

use base64::Engine;
use serde::de::{self, DeserializeSeed, Error as _, Expected, IntoDeserializer, Unexpected, Visitor};

use crate::entries::Entries;
use crate::items::Items;
use crate::schema::{Field, Rule, Schema, Shape, Type};
use crate::{Error, Wire, special, text};

#[derive(Clone, Copy)]
pub(crate) enum Value<'de> {
    Null,
    /// A list or a map that is not on the wire. Go's nil is null and its empty is not, so this reads as either.
    Nil,
    Bool(bool),
    Int(i64),
    /// Known to be UTF-8.
    Name(&'de str),
    Str(&'de [u8]),
    Base64(&'de [u8]),
    /// Seconds and microseconds.
    Time(i64, Option<u32>),
    Duration(i64),
    Json(&'de [u8]),
    /// With the number of a field to leave out, or 0.
    Struct(&'static Schema, &'de [u8], u32),
    /// The occurrences of a field, tags included, and how many there are.
    List(&'static Type, &'de [u8], u32),
    Map(&'static Type, &'de [u8]),
}

impl<'de> Value<'de> {
    #[inline(always)]
    pub fn new(ty: Type, wire: Wire<'de>) -> Result<Self, Error> {
        Ok(match (ty, wire) {
            (Type::Str, Wire::Bytes(bytes)) => Self::Str(bytes),
            (Type::Struct(schema), Wire::Bytes(bytes)) => Self::Struct(schema, bytes, 0),
            (Type::Bytes, Wire::Bytes(bytes)) => Self::Base64(bytes),
            (Type::Bool, Wire::Varint(value)) => Self::Bool(value != 0),
            (Type::I32, Wire::Varint(value)) => Self::Int(i64::from(value as i32)),
            (Type::I64, Wire::Varint(value)) => Self::Int(value as i64),
            _ => special::read(ty, wire.bytes()?)?,
        })
    }

    /// What JSON shows for a field in [`Schema::always`] that is not on the wire.
    pub fn absent(field: &'static Field) -> Self {
        match field.ty {
            Type::Fixed(text) => Self::Name(text),
            _ if field.rule == Rule::OrEmpty => Self::List(&field.ty, &[], 0),
            _ if field.shape == Shape::One => Self::Null,
            _ => Self::Nil,
        }
    }

    #[inline(always)]
    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Null | Self::Bool(false) | Self::Int(0) | Self::Str([]) | Self::Base64([]))
    }

    /// The way in for any value but a key, because embedded JSON has a deserializer of its own.
    #[inline]
    pub fn feed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        match self {
            Self::Json(raw) => feed_json(raw, seed),
            _ => seed.deserialize(self),
        }
    }

    fn text(self, expected: &dyn Expected) -> Result<Cow<'de, str>, Error> {
        Ok(match self {
            Self::Name(name) => name.into(),
            Self::Str(bytes) => str::from_utf8(bytes).map_or_else(|_| text::lossy(bytes).into(), Cow::Borrowed),
            Self::Base64(bytes) => base64::engine::general_purpose::STANDARD.encode(bytes).into(),
            Self::Time(seconds, micros) => text::time(seconds, micros).into(),
            Self::Duration(nanos) => text::duration(nanos).into(),
            _ => return Err(self.mismatch(expected)),
        })
    }

    #[cold]
    fn mismatch(self, expected: &dyn Expected) -> Error {
        let found = match self {
            Self::Null | Self::Nil => Unexpected::Unit,
            Self::Bool(value) => Unexpected::Bool(value),
            Self::Int(value) => Unexpected::Signed(value),
            Self::List(..) => Unexpected::Seq,
            Self::Struct(..) | Self::Map(..) | Self::Json(_) => Unexpected::Map,
            _ => Unexpected::Str(""),
        };
        Error::invalid_type(found, expected)
    }
}

#[inline(never)]
fn feed_json<'de, S: DeserializeSeed<'de>>(raw: &'de [u8], seed: S) -> Result<S::Value, Error> {
    let mut json = serde_json::Deserializer::from_slice(raw);
    seed.deserialize(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|error| Error::json(&error))
}

macro_rules! forward {
    ($($method:ident)* => $target:ident) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Value<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null | Self::Nil => visitor.visit_unit(),
            Self::Bool(value) => visitor.visit_bool(value),
            Self::Int(_) => self.deserialize_i64(visitor),
            Self::List(..) => self.deserialize_seq(visitor),
            Self::Struct(..) | Self::Map(..) => self.deserialize_map(visitor),
            _ => self.deserialize_str(visitor),
        }
    }

    #[inline]
    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            // The same split as serde_json's.
            Self::Int(value @ 0..) => visitor.visit_u64(value as u64),
            Self::Int(value) => visitor.visit_i64(value),
            _ => Err(self.mismatch(&visitor)),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // Most of an object is plain strings, which need no detour through a `Cow`.
        if let Self::Str(bytes) = self
            && let Ok(text) = str::from_utf8(bytes)
        {
            return visitor.visit_borrowed_str(text);
        }
        match self.text(&visitor)? {
            Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
            Cow::Owned(text) => visitor.visit_string(text),
        }
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Name(name) => visitor.visit_borrowed_str(name),
            _ => self.deserialize_str(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null | Self::Nil => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut items = match self {
            Self::List(ty, bytes, count) => Items::new(ty, bytes, count),
            Self::Nil => Items::new(&Type::Str, &[], 0),
            _ => return Err(self.mismatch(&visitor)),
        };
        let result = visitor.visit_seq(&mut items)?;
        items.end().map(|()| result)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut entries = match self {
            Self::Struct(schema, bytes, hidden) => Entries::of_struct(schema, bytes, hidden),
            Self::Map(ty, bytes) => Entries::of_map(ty, bytes),
            Self::Nil => Entries::of_map(&Type::Str, &[]),
            _ => return Err(self.mismatch(&visitor)),
        };
        visitor.visit_map(&mut entries)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        let mut entries = match self {
            Self::Struct(schema, bytes, hidden) => Entries::of_struct(schema, bytes, hidden),
            Self::Map(ty, bytes) => Entries::of_map(ty, bytes),
            _ => return self.text(&visitor).and_then(|name| visitor.visit_enum(name.into_deserializer())),
        };
        // As in JSON, an object with one key is a variant with content.
        let result = visitor.visit_enum(de::value::MapAccessDeserializer::new(&mut entries))?;
        match entries.advance()? {
            None => Ok(result),
            Some(_) => Err(Error::new("an enum needs an object with one key")),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    forward!(deserialize_string deserialize_char => deserialize_str);
    forward!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i128 deserialize_f32 => deserialize_i64);
    forward!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 => deserialize_i64);
    serde::forward_to_deserialize_any!(bool f64 bytes byte_buf unit unit_struct);
}
