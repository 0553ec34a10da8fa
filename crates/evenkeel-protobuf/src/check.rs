//! Walks an object without building anything. It accepts what the deserializer accepts.

use crate::schema::{Field, Schema, Shape, Type};
use crate::wire::{take_field, take_varint};
use crate::{Error, Wire, special};

pub(crate) fn message(schema: &Schema, mut bytes: &[u8]) -> Result<(), Error> {
    let (mut seen, mut last, mut index) = (0, 0, 0);
    loop {
        let before = seen;
        schema.pass_strings(&mut bytes, &mut seen);
        if bytes.is_empty() {
            return Ok(());
        }
        if seen != before {
            last = 0;
        }
        let (number, wire) = take_field(&mut bytes)?;
        let (field, bit) = schema.field(number)?;
        if seen & bit == 0 {
            index = 0;
        } else if bit == last && matches!(field.shape, Shape::List | Shape::Map) {
            index += 1;
        } else {
            return Err(Error::twice().within(field.name));
        }
        (seen, last) = (seen | bit, bit);
        if let Err(error) = occurrence(field, wire) {
            return Err(if field.shape == Shape::List { error.at(index) } else { error }.within(field.name));
        }
    }
}

#[inline(always)]
fn occurrence(field: &Field, wire: Wire<'_>) -> Result<(), Error> {
    match (field.shape, wire) {
        (Shape::Map, _) => special::map_entry(wire.bytes()?)?.1.map_or(Ok(()), |wire| value(field.ty, wire)),
        (Shape::List, Wire::Bytes(mut packed)) if field.ty.is_varint() => {
            while !packed.is_empty() {
                take_varint(&mut packed)?;
            }
            Ok(())
        }
        _ => value(field.ty, wire),
    }
}

#[inline(always)]
fn value(ty: Type, wire: Wire<'_>) -> Result<(), Error> {
    match (ty, wire) {
        (Type::Str | Type::Bytes, Wire::Bytes(_)) | (Type::Bool | Type::I32 | Type::I64, Wire::Varint(_)) => Ok(()),
        (Type::Struct(schema), Wire::Bytes(bytes)) => message(schema, bytes),
        _ => special::read(ty, wire.bytes()?).map(drop),
    }
}
