//! The protobuf wire format, without a schema.

use crate::Error;

/// The value of one field on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire<'a> {
    /// An integer or a boolean.
    Varint(u64),
    /// A string, bytes, a message or packed numbers.
    Bytes(&'a [u8]),
    /// Eight bytes, little-endian.
    Fixed64(u64),
    /// Four bytes, little-endian.
    Fixed32(u32),
}

impl<'a> Wire<'a> {
    #[inline(always)]
    pub(crate) fn bytes(self) -> Result<&'a [u8], Error> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Error::wire_type()) }
    }

    #[inline(always)]
    pub(crate) fn varint(self) -> Result<u64, Error> {
        if let Self::Varint(value) = self { Ok(value) } else { Err(Error::wire_type()) }
    }
}

/// The fields of a message as number and value, in wire order. Ends after the first error.
#[derive(Clone)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// Starts at the first field of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The bytes after the last field returned. Empty after an error.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Wire<'a>), Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        Some(take_field(&mut self.0).inspect_err(|_| self.0 = &[]))
    }
}

/// Reads the varint at the start of `bytes`: its value and its length, or `None` if `bytes` ends inside it.
///
/// # Errors
///
/// If it does not fit in 64 bits.
#[inline]
pub fn varint(bytes: &[u8]) -> Result<Option<(u64, usize)>, Error> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        if index == 9 && byte > 1 {
            return Err(Error::new("a varint exceeds 64 bits"));
        }
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((value, index + 1)));
        }
    }
    Ok(None)
}

/// Takes one varint off the front of `bytes`. It fails if they end inside it, or it exceeds 64 bits.
#[inline(always)]
pub fn take_varint(bytes: &mut &[u8]) -> Result<u64, Error> {
    let (value, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => long_varint(bytes)?,
    };
    *bytes = rest;
    Ok(value)
}

#[inline(never)]
fn long_varint(bytes: &[u8]) -> Result<(u64, &[u8]), Error> {
    let (value, length) = varint(bytes)?.ok_or_else(truncated)?;
    Ok((value, &bytes[length..]))
}

#[inline(always)]
pub(crate) fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Wire<'a>), Error> {
    let tag = take_varint(bytes)?;
    if !(8..=u64::from(u32::MAX)).contains(&tag) {
        return Err(Error::new("a field number is out of range"));
    }
    let wire = if tag & 7 == 2 {
        let length = usize::try_from(take_varint(bytes)?).map_err(|_| truncated())?;
        Wire::Bytes(bytes.split_off(..length).ok_or_else(truncated)?)
    } else {
        match tag & 7 {
            0 => Wire::Varint(take_varint(bytes)?),
            1 => Wire::Fixed64(u64::from_le_bytes(take_array(bytes)?)),
            5 => Wire::Fixed32(u32::from_le_bytes(take_array(bytes)?)),
            _ => return Err(Error::new("a group or an undefined wire type")),
        }
    };
    Ok(((tag >> 3) as u32, wire))
}

#[inline(always)]
fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Error> {
    let (array, rest) = bytes.split_first_chunk().ok_or_else(truncated)?;
    *bytes = rest;
    Ok(*array)
}

/// The first `N` fields of a small message that has no others. As in protobuf, the last of a number counts.
#[inline(always)]
pub(crate) fn slots<const N: usize>(mut bytes: &[u8]) -> Result<[Option<Wire<'_>>; N], Error> {
    let mut slots = [None; N];
    while !bytes.is_empty() {
        let (number, wire) = take_field(&mut bytes)?;
        *slots.get_mut(number as usize - 1).ok_or_else(|| Error::unknown(number))? = Some(wire);
    }
    Ok(slots)
}

#[inline(always)]
pub(crate) fn bytes_or_empty(slot: Option<Wire<'_>>) -> Result<&[u8], Error> {
    slot.map_or(Ok(&[]), Wire::bytes)
}

#[inline(always)]
pub(crate) fn varint_or_zero(slot: Option<Wire<'_>>) -> Result<u64, Error> {
    slot.map_or(Ok(0), Wire::varint)
}

#[cold]
fn truncated() -> Error {
    Error::new("the bytes end inside a field")
}
