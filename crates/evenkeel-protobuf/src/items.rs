//! The items of a JSON array.

use serde::de::{DeserializeSeed, SeqAccess};

use crate::schema::Type;
use crate::value::Value;
use crate::wire::{take_field, take_varint};
use crate::{Error, Wire};

pub(crate) struct Items<'de> {
    ty: &'static Type,
    rest: &'de [u8],
    /// What is left of an occurrence that holds several numbers.
    packed: &'de [u8],
    occurrences: u32,
    index: usize,
}

impl<'de> Items<'de> {
    #[inline]
    pub fn new(ty: &'static Type, bytes: &'de [u8], occurrences: u32) -> Self {
        Self { ty, rest: bytes, packed: &[], occurrences, index: 0 }
    }

    fn advance(&mut self) -> Result<Option<Value<'de>>, Error> {
        while self.packed.is_empty() {
            if self.rest.is_empty() {
                return Ok(None);
            }
            match take_field(&mut self.rest)?.1 {
                Wire::Bytes(packed) if self.ty.is_varint() => self.packed = packed,
                wire => return Value::new(*self.ty, wire).map(Some),
            }
        }
        Value::new(*self.ty, Wire::Varint(take_varint(&mut self.packed)?)).map(Some)
    }

    /// A tuple stops early, which must not drop items.
    pub fn end(&mut self) -> Result<(), Error> {
        self.advance()?.map_or(Ok(()), |_| Err(Error::new("the list has more items than the type takes")))
    }
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let index = self.index;
        self.index += 1;
        let Some(value) = self.advance().map_err(|error| error.at(index))? else { return Ok(None) };
        value.feed(seed).map(Some).map_err(|error| error.at(index))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        (!self.ty.is_varint()).then(|| (self.occurrences as usize).saturating_sub(self.index))
    }
}
