//! Finding the parts of a JSON object, in one quick pass that checks its syntax.
//!
//! It reads JSON as the server writes it, and gives up on all else: white space, escapes in the names that it looks for,
//! great depth, and any fault. `serde_json` then has the last word, at over twice the cost.

use std::ops::Range;

#[derive(Default)]
pub(super) struct Outline {
    pub length: usize,
    pub kind: Option<Range<usize>>,
    pub metadata: Option<Range<usize>>,
    pub managed_fields: Option<Range<usize>>,
}

impl Outline {
    /// Of the object that `bytes` begins with.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let (mut kind, mut metadata, mut managed_fields) = (None, None, None);
        let once = |place: &mut Option<_>, start, end| place.replace(start..end).is_none().then_some(end);
        let mut in_metadata = |name: &[u8], at| match name {
            b"managedFields" => once(&mut managed_fields, at, value(bytes, at)?),
            _ => value(bytes, at),
        };
        let length = members(bytes, 0, |name, at| match name {
            b"kind" => once(&mut kind, at, value(bytes, at)?),
            b"metadata" => once(&mut metadata, at, members(bytes, at, &mut in_metadata)?),
            _ => value(bytes, at),
        })?;
        Some(Self { length, kind, metadata, managed_fields })
    }
}

// Each of these is given where something begins, and returns where it ends.

fn members(bytes: &[u8], at: usize, mut member: impl FnMut(&[u8], usize) -> Option<usize>) -> Option<usize> {
    let mut at = byte(bytes, at, b'{')?;
    loop {
        let start = name(bytes, at)?;
        let name = Some(&bytes[at + 1..start - 2]).filter(|name| name.is_ascii() && !name.contains(&b'\\'))?;
        let end = member(name, start)?;
        match bytes.get(end)? {
            b',' => at = end + 1,
            _ => return byte(bytes, end, b'}'),
        }
    }
}

fn value(bytes: &[u8], mut at: usize) -> Option<usize> {
    // A bit for each open bracket, which is set for an object, under one that marks the outermost.
    let mut open = 1_u64;
    loop {
        at = match bytes.get(at..)? {
            [b'"', ..] => string(bytes, at + 1)?,
            [b'{', b'}', ..] | [b'[', b']', ..] => at + 2,
            [b'{', ..] => {
                (open, at) = (open.checked_mul(2)? + 1, name(bytes, at + 1)?);
                continue;
            }
            [b'[', ..] => {
                (open, at) = (open.checked_mul(2)?, at + 1);
                continue;
            }
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => at + 4,
            [b'f', b'a', b'l', b's', b'e', ..] => at + 5,
            _ => number(bytes, at)?,
        };
        loop {
            if open == 1 {
                return Some(at);
            }
            let in_object = open & 1 == 1;
            if *bytes.get(at)? == b',' {
                at = if in_object { name(bytes, at + 1)? } else { at + 1 };
                break;
            }
            (open, at) = (open / 2, byte(bytes, at, if in_object { b'}' } else { b']' })?);
        }
    }
}

/// With its colon.
#[inline(always)]
fn name(bytes: &[u8], at: usize) -> Option<usize> {
    byte(bytes, string(bytes, byte(bytes, at, b'"')?)?, b':')
}

/// From after the first quote. Most strings are too short for `memchr` to pay.
#[inline(always)]
fn string(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match bytes.get(at..)?.first_chunk().map(|chunk| special_bytes(u64::from_le_bytes(*chunk))) {
            Some(0) => {
                at += 8;
                continue;
            }
            Some(special) => at += special.trailing_zeros() as usize / 8,
            None => at += bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?,
        }
        match *bytes.get(at..)? {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => at += 6,
            _ => return None,
        }
    }
}

/// Its lowest bit that is set is in the first quote, backslash or control character.
#[inline(always)]
fn special_bytes(word: u64) -> u64 {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let below = |word: u64, limit| word.wrapping_sub(each(limit)) & !word;
    (below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ')) & each(0x80)
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = |at: usize| {
        let count = bytes.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(at + count)
    };
    let at = byte(bytes, at, b'-').unwrap_or(at);
    let at = byte(bytes, at, b'0').or_else(|| digits(at))?;
    let at = byte(bytes, at, b'.').map_or(Some(at), digits)?;
    match bytes.get(at..)? {
        [b'e' | b'E', b'+' | b'-', ..] => digits(at + 2),
        [b'e' | b'E', ..] => digits(at + 1),
        _ => Some(at),
    }
}

#[inline(always)]
fn byte(bytes: &[u8], at: usize, wanted: u8) -> Option<usize> {
    (*bytes.get(at)? == wanted).then_some(at + 1)
}
