//! What a Rust type says of an object that its JSON does not.
//!
//! Only in a field whose type is `Quantity` are `1000m` and `1` the same. And a `None` leaves a field out, where a JSON
//! null is a value.

use crate::model::{self, HashSet, digest, json::has_null};
use serde::ser::{self, Serialize, Serializer};
use serde_json::{Error, Value};
use std::sync::LazyLock;

pub fn to_json(value: &impl Serialize) -> model::Result<Value> {
    serde_json::to_value(value)
        .map_err(|error| model::Error::invalid(format!("the object cannot be written as JSON: {error}")))
}

/// As [`to_json`], without the members that are `None`.
pub fn to_sparse_json(value: &impl Serialize) -> model::Result<Value> {
    fn drop_nones(json: &mut Value, path: Path, nulls: &HashSet<Path>) {
        match json {
            Value::Object(members) => members.retain(|name, member| {
                drop_nones(member, path.field(name), nulls);
                !member.is_null() || nulls.contains(&path.field(name))
            }),
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(at, item)| drop_nones(item, path.item(at), nulls));
            }
            _ => {}
        }
    }
    let mut json = to_json(value)?;
    if has_null(&json) {
        drop_nones(&mut json, Path::default(), &Found::within(value).nulls);
    }
    Ok(json)
}

/// A digest of the way to a field.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Path(u64);

impl Path {
    pub fn field(self, name: &str) -> Self {
        Self(digest((self.0, name)))
    }

    pub fn item(self, position: usize) -> Self {
        Self(digest((self.0, position)))
    }
}

type Find = Box<dyn FnOnce() -> HashSet<Path> + Send>;

/// Found on first use, which most applies never make.
pub struct QuantityPaths(LazyLock<HashSet<Path>, Find>);

impl QuantityPaths {
    pub fn none() -> Self {
        Self(LazyLock::new(Box::new(HashSet::default)))
    }

    pub fn of(object: impl Serialize + Send + 'static) -> Self {
        Self(LazyLock::new(Box::new(move || Found::within(&object).quantities)))
    }

    pub(super) fn contains(&self, path: Path) -> bool {
        self.0.contains(&path)
    }
}

#[derive(Default)]
struct Found {
    quantities: HashSet<Path>,
    nulls: HashSet<Path>,
}

impl Found {
    fn within(value: &impl Serialize) -> Self {
        let mut found = Self::default();
        // What cannot be serialized has been refused already.
        let _ = value.serialize(Finder::at(Path::default(), &mut found));
        found
    }
}

struct Finder<'a> {
    path: Path,
    found: &'a mut Found,
    /// In a list, the next position. In a map, the path of the last key.
    position: usize,
    entry: Path,
}

impl<'a> Finder<'a> {
    fn at(path: Path, found: &'a mut Found) -> Self {
        Self { path, found, position: 0, entry: path }
    }

    fn visit<T: Serialize + ?Sized>(&mut self, path: Path, value: &T) -> Result<(), Error> {
        value.serialize(Finder::at(path, self.found))
    }

    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.position += 1;
        self.visit(self.path.item(self.position - 1), value)
    }
}

macro_rules! leaves {
    ($($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<(), Error> {
            Ok(())
        }
    )*};
}

macro_rules! containers {
    ($($method:ident($($argument:ty),*) -> $state:ident)*) => {$(
        type $state = Self;

        fn $method(self, $(_: $argument),*) -> Result<Self, Error> {
            Ok(self)
        }
    )*};
}

impl Serializer for Finder<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeTupleVariant = Self;
    type SerializeStructVariant = Self;

    leaves! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_f32(f32)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_f64(f64)
        serialize_none() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    containers! {
        serialize_seq(Option<usize>) -> SerializeSeq
        serialize_tuple(usize) -> SerializeTuple
        serialize_tuple_struct(&'static str, usize) -> SerializeTupleStruct
        serialize_map(Option<usize>) -> SerializeMap
        serialize_struct(&'static str, usize) -> SerializeStruct
    }

    /// This is how `Value::Null` serializes.
    fn serialize_unit(self) -> Result<(), Error> {
        self.found.nulls.insert(self.path);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result<(), Error> {
        if name == "Quantity" {
            self.found.quantities.insert(self.path);
        }
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        self.visit(self.path.field(variant), value)
    }

    fn serialize_tuple_variant(self, _: &'static str, _: u32, variant: &'static str, _: usize) -> Result<Self, Error> {
        Ok(Self::at(self.path.field(variant), self.found))
    }

    fn serialize_struct_variant(self, _: &'static str, _: u32, variant: &'static str, _: usize) -> Result<Self, Error> {
        Ok(Self::at(self.path.field(variant), self.found))
    }
}

macro_rules! compound {
    ($($name:ident { $($methods:tt)* })*) => {$(
        impl ser::$name for Finder<'_> {
            type Ok = ();
            type Error = Error;

            $($methods)*

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

compound! {
    SerializeSeq {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> { self.item(value) }
    }
    SerializeTuple {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> { self.item(value) }
    }
    SerializeTupleStruct {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> { self.item(value) }
    }
    SerializeTupleVariant {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> { self.item(value) }
    }
    SerializeStructVariant {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Error> {
            self.visit(self.path.field(name), value)
        }
    }
    SerializeStruct {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Error> {
            self.visit(self.path.field(name), value)
        }
    }
    SerializeMap {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
            self.entry = match serde_json::to_value(key)? {
                Value::String(name) => self.path.field(&name),
                other => self.path.field(&other.to_string()),
            };
            Ok(())
        }

        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.visit(self.entry, value)
        }
    }
}
