//! How much memory a decoded object takes.
//!
//! Rust cannot be asked. But a deserializer sees the length of each string and the layout of each item that a type
//! collects, and so can add them up. That is slow, so it is done for a few objects of each type and size.

use super::Record;
use crate::model::{HashMap, Kind, Object, panic::contain, upstream::kube_core::PartialObjectMeta};
use parking_lot::Mutex;
use serde::{
    Deserializer,
    de::{DeserializeSeed, MapAccess, SeqAccess, Visitor, value::BorrowedStrDeserializer},
    forward_to_deserialize_any,
};
use serde_json::{Error, Value, map};
use std::{any::TypeId, cell::Cell, slice};

/// For an object that cannot be weighed, such as one that is too deep for a `Value`.
const USUAL_RATIO: f64 = 5.0;
/// After the first few, one object in this many is weighed.
const SAMPLE_PERIOD: u64 = 1024;
/// A `BTreeMap` has room for eleven entries in each node, and uses about eight.
const NODE_ROOM: usize = 11;
const NODE_USE: usize = 8;

/// By type and by the magnitude of the wire size, how many times larger an object is when decoded.
#[derive(Default)]
pub struct Scales(Mutex<HashMap<(TypeId, u32), Ratio>>);

#[derive(Clone, Copy, Default)]
struct Ratio {
    mean: Option<f64>,
    objects: u64,
}

impl Scales {
    pub fn weigh<T: Object>(&self, record: &Record, kind: &Kind) -> usize {
        let wire = record.wire_len().max(1);
        let class = (TypeId::of::<T>(), wire.ilog2());
        let Ratio { mean, objects } = *self.0.lock().entry(class).and_modify(|it| it.objects += 1).or_default();
        let is_sample = (objects + 1).is_power_of_two() || objects.is_multiple_of(SAMPLE_PERIOD);
        let ratio = match mean {
            Some(mean) if !is_sample => mean,
            _ => {
                let ratio = heap_of::<T>(record, kind).map_or(USUAL_RATIO, |bytes| bytes as f64 / wire as f64);
                let mean = mean.map_or(ratio, |mean| mean + (ratio - mean) / 4.0);
                self.0.lock().entry(class).or_default().mean = Some(mean);
                ratio
            }
        };
        allocation(size_of::<T>()) + (ratio * wire as f64) as usize
    }
}

fn heap_of<T: Object>(record: &Record, kind: &Kind) -> Option<usize> {
    let value = match T::metadata_api() {
        true => serde_json::to_value(record.decode_object::<PartialObjectMeta>(kind).ok()?).ok()?,
        false => record.decode(kind).ok()?,
    };
    let total = &Cell::new(0);
    contain(|| T::deserialize(Weighing { value: &value, total }).map(drop)).ok()?.ok()?;
    Some(total.get())
}

/// With the header and the rounding of a usual allocator.
fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}

#[derive(Clone, Copy)]
struct Weighing<'a> {
    value: &'a Value,
    total: &'a Cell<usize>,
}

impl<'a> Weighing<'a> {
    fn add(self, bytes: usize) {
        self.total.set(self.total.get() + allocation(bytes));
    }

    fn members(self, members: &'a map::Map<String, Value>, is_collected: bool) -> Members<'a> {
        Members { rest: members.iter(), current: self, is_collected, count: 0 }
    }
}

impl<'de> Deserializer<'de> for Weighing<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::String(text) => {
                self.add(text.len());
                visitor.visit_str(text)
            }
            Value::Array(items) => visitor.visit_seq(Items { rest: items.iter(), count: items.len(), list: self }),
            Value::Object(members) => visitor.visit_map(self.members(members, true)),
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Object(members) => visitor.visit_map(self.members(members, false)),
            _ => Err(serde::de::Error::custom("it is no object")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.value.is_object() {
            self.add(self.value.to_string().len());
        }
        self.value.deserialize_enum(name, variants, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier
    }
}

struct Items<'a> {
    rest: slice::Iter<'a, Value>,
    count: usize,
    list: Weighing<'a>,
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.list.add(std::mem::take(&mut self.count) * size_of::<S::Value>());
        self.rest.next().map(|value| seed.deserialize(Weighing { value, ..self.list })).transpose()
    }
}

struct Members<'a> {
    rest: map::Iter<'a>,
    current: Weighing<'a>,
    /// They go into a map, and not into the fields of a struct.
    is_collected: bool,
    count: usize,
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some((name, value)) = self.rest.next() else { return Ok(None) };
        self.current.value = value;
        self.current.add(if self.is_collected { name.len() } else { 0 });
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        if self.is_collected && self.count.is_multiple_of(NODE_USE) {
            self.current.add(NODE_ROOM * (size_of::<String>() + size_of::<S::Value>()));
        }
        self.count += 1;
        seed.deserialize(self.current)
    }
}
