//! Finds the fields of an object whose Rust type is `Quantity`. Only there are `1000m` and `1` the same.

use crate::model::{HashSet, digest};
use serde::ser::{self, Serialize, Serializer};
use serde_json::Error;
use std::sync::LazyLock;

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
pub(super) struct QuantityPaths(LazyLock<HashSet<Path>, Find>);

impl QuantityPaths {
    pub fn none() -> Self {
        Self(LazyLock::new(Box::new(HashSet::default)))
    }

    pub fn of(object: impl Serialize + Send + 'static) -> Self {
        Self(LazyLock::new(Box::new(move || {
            let mut found = HashSet::default();
            // What cannot be serialized was refused earlier, and a path that is missed costs one spare write.
            let _ = object.serialize(Finder::at(Path::default(), &mut found));
            found
        })))
    }

    pub fn contains(&self, path: Path) -> bool {
        self.0.contains(&path)
    }
}

struct Finder<'a> {
    path: Path,
    found: &'a mut HashSet<Path>,
    /// In a list, the next position. In a map, the path of the last key.
    position: usize,
    entry: Path,
}

impl<'a> Finder<'a> {
    fn at(path: Path, found: &'a mut HashSet<Path>) -> Self {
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
    type SerializeTupleVariant = ser::Impossible<(), Error>;
    type SerializeStructVariant = ser::Impossible<(), Error>;

    leaves! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_f32(f32)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_f64(f64)
        serialize_none() serialize_unit() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    containers! {
        serialize_seq(Option<usize>) -> SerializeSeq
        serialize_tuple(usize) -> SerializeTuple
        serialize_tuple_struct(&'static str, usize) -> SerializeTupleStruct
        serialize_map(Option<usize>) -> SerializeMap
        serialize_struct(&'static str, usize) -> SerializeStruct
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result<(), Error> {
        if name == "Quantity" {
            self.found.insert(self.path);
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

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant, Error> {
        Err(ser::Error::custom("no built-in kind has such a field"))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: usize,
    ) -> Result<Self::SerializeStructVariant, Error> {
        Err(ser::Error::custom("no built-in kind has such a field"))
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
    SerializeStruct {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Error> {
            self.visit(self.path.field(name), value)
        }
    }
    SerializeMap {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
            self.entry = self.path.field(serde_json::to_value(key)?.as_str().unwrap_or_default());
            Ok(())
        }

        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.visit(self.entry, value)
        }
    }
}
