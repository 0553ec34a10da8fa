//! The entries of a JSON object: the fields of a struct, or the pairs of a map.
//!
//! One type serves both, so that each visitor is compiled once.

use serde::de::{DeserializeSeed, MapAccess};

use crate::schema::{Field, MAX_INLINE, Rule, Schema, Shape, Type};
use crate::value::Value;
use crate::wire::take_field;
use crate::{Error, Wire, special};

static NO_FIELDS: Schema = Schema::new(&[]);

/// A place in one message.
#[derive(Clone, Copy)]
struct Frame<'de> {
    schema: &'static Schema,
    rest: &'de [u8],
    seen: u64,
}

impl<'de> Frame<'de> {
    #[inline(always)]
    fn at_next_field(&mut self) -> Option<&'de [u8]> {
        self.schema.pass_omitted(&mut self.rest, &mut self.seen);
        (!self.rest.is_empty()).then_some(self.rest)
    }
}

pub(crate) struct Entries<'de> {
    frame: Frame<'de>,
    /// The messages around an inline struct, outermost first.
    parents: [Option<Frame<'de>>; MAX_INLINE],
    /// The type of the values, if this is a map.
    map: Option<&'static Type>,
    /// The number of a field to leave out, or 0.
    hidden: u32,
    /// The current entry's name for errors. Empty in a map, whose keys are content.
    pub name: &'static str,
    pub value: Value<'de>,
}

impl<'de> Entries<'de> {
    #[inline]
    pub fn of_struct(schema: &'static Schema, bytes: &'de [u8], hidden: u32) -> Self {
        let frame = Frame { schema, rest: bytes, seen: 0 };
        Self { frame, parents: [None; MAX_INLINE], map: None, hidden, name: "", value: Value::Null }
    }

    #[inline]
    pub fn of_map(ty: &'static Type, bytes: &'de [u8]) -> Self {
        Self { map: Some(ty), ..Self::of_struct(&NO_FIELDS, bytes, 0) }
    }

    /// Moves to the next entry and returns its key.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<Value<'de>>, Error> {
        match self.map {
            None => Ok(self.next_field()?.then_some(Value::Name(self.name))),
            Some(ty) => self.next_pair(*ty),
        }
    }

    fn next_pair(&mut self, ty: Type) -> Result<Option<Value<'de>>, Error> {
        if self.frame.rest.is_empty() {
            return Ok(None);
        }
        let (key, wire) = special::map_entry(take_field(&mut self.frame.rest)?.1.bytes()?)?;
        self.value = match (wire, ty) {
            (Some(wire), _) => Value::new(ty, wire)?,
            (None, Type::Bytes) => Value::Null,
            (None, _) => Value::new(ty, if ty.is_varint() { Wire::Varint(0) } else { Wire::Bytes(&[]) })?,
        };
        Ok(Some(Value::Str(key)))
    }

    fn next_field(&mut self) -> Result<bool, Error> {
        loop {
            while let Some(start) = self.frame.at_next_field() {
                let (number, wire) = take_field(&mut self.frame.rest)?;
                let (field, bit) = self.frame.schema.field(number)?;
                if self.frame.seen & bit != 0 {
                    return Err(Error::twice().within(field.name));
                }
                self.frame.seen |= bit;
                if self.load(field, number, wire, start).map_err(|error| error.within(field.name))? {
                    self.name = field.name;
                    return Ok(true);
                }
            }
            let absent = self.frame.schema.always & !self.frame.seen;
            if absent != 0 {
                let index = absent.trailing_zeros();
                let field = &self.frame.schema.fields[index as usize];
                self.frame.seen |= 1 << index;
                (self.name, self.value) = (field.name, Value::absent(field));
                return Ok(true);
            }
            match self.parents.iter_mut().rev().find_map(Option::take) {
                Some(parent) => self.frame = parent,
                None => return Ok(false),
            }
        }
    }

    /// Makes the field that begins at `start` the current value. False if JSON has no entry for it.
    #[inline(always)]
    fn load(&mut self, field: &'static Field, number: u32, wire: Wire<'de>, start: &'de [u8]) -> Result<bool, Error> {
        match (field.shape, field.ty) {
            (Shape::One, ty) => {
                self.value = Value::new(ty, wire)?;
                Ok(field.rule != Rule::OmitZero || !self.value.is_zero())
            }
            (Shape::Inline, Type::Struct(schema)) => {
                let slot = self.parents.iter_mut().find(|slot| slot.is_none());
                *slot.ok_or_else(|| Error::new("inline structs nest too deep"))? = Some(self.frame);
                self.frame = Frame { schema, rest: wire.bytes()?, seen: 0 };
                Ok(false)
            }
            (shape, _) => {
                let count = self.skip_repeats(number);
                let run = &start[..start.len() - self.frame.rest.len()];
                self.value = match shape {
                    Shape::Map => Value::Map(&field.ty, run),
                    _ => Value::List(&field.ty, run, count),
                };
                Ok(number != self.hidden)
            }
        }
    }

    /// Passes the further occurrences of a field, and counts all. A corrupt field is left for the next step to report.
    #[inline(always)]
    fn skip_repeats(&mut self, number: u32) -> u32 {
        let (mut count, mut rest) = (1u32, self.frame.rest);
        while !rest.is_empty() && take_field(&mut rest).is_ok_and(|(next, _)| next == number) {
            count = count.saturating_add(1);
            self.frame.rest = rest;
        }
        count
    }
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(key) = self.advance()? else { return Ok(None) };
        seed.deserialize(key).map(Some).map_err(|error| error.within(self.name))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.value.feed(seed).map_err(|error| error.within(self.name))
    }
}
