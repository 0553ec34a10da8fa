//! The small messages that are not objects in JSON.

use crate::schema::Type;
use crate::value::Value;
use crate::wire::{bytes_or_empty, slots, varint_or_zero};
use crate::{Error, Fields, Wire};

/// The tag that starts CBOR in Kubernetes.
const CBOR: &[u8] = b"\xd9\xd9\xf7";

pub(crate) fn read(ty: Type, bytes: &[u8]) -> Result<Value<'_>, Error> {
    Ok(match ty {
        // Go's zero time. The Unix epoch has its fields written out.
        Type::Time | Type::MicroTime if bytes.is_empty() => Value::Null,
        Type::Time | Type::MicroTime => {
            let [seconds, nanos] = slots(bytes)?;
            let (seconds, nanos) = (varint_or_zero(seconds)? as i64, varint_or_zero(nanos)?);
            match ty {
                Type::Time => Value::Time(seconds, None),
                _ if nanos < 1_000_000_000 => Value::Time(seconds, Some((nanos / 1000) as u32)),
                _ => return Err(Error::new("nanoseconds are out of range")),
            }
        }
        Type::Duration => Value::Duration(varint_or_zero(slots::<1>(bytes)?[0])? as i64),
        Type::Quantity => slots::<1>(bytes)?[0].map_or(Ok(&b"0"[..]), Wire::bytes).map(Value::Str)?,
        Type::IntOrString => {
            let [which, int, string] = slots(bytes)?;
            let (int, string) = (varint_or_zero(int)?, bytes_or_empty(string)?);
            match varint_or_zero(which)? {
                0 => Value::Int(i64::from(int as i32)),
                1 => Value::Str(string),
                _ => return Err(Error::new("neither an integer nor a string")),
            }
        }
        Type::Json => match bytes_or_empty(slots::<1>(bytes)?[0])? {
            b"" => Value::Null,
            raw if raw.starts_with(CBOR) => return Err(Error::unsupported("embedded CBOR")),
            raw => Value::Json(raw),
        },
        Type::Strings => {
            let count = Fields::new(bytes).try_fold(0, |count: u32, field| match field? {
                (1, wire) => wire.bytes().map(|_| count.saturating_add(1)),
                (number, _) => Err(Error::unknown(number)),
            })?;
            Value::List(&Type::Str, bytes, count)
        }
        _ => return Err(Error::wire_type()),
    })
}

/// The key, and the value unless it is nil.
#[inline(always)]
pub(crate) fn map_entry(bytes: &[u8]) -> Result<(&[u8], Option<Wire<'_>>), Error> {
    let [key, value] = slots(bytes)?;
    Ok((bytes_or_empty(key)?, value))
}
