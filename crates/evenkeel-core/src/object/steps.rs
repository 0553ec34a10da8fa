//! The form in which an object's differences from a dictionary are kept. It never leaves the process.
//!
//! It is the object's length, and a row of steps. Each has a byte with its [`Origin`] and the form of its literal, that
//! literal, the length of the copy that follows, and perhaps an address.

/// The shortest copy that saves anything.
pub(super) const SHORTEST_COPY: usize = 5;

// The forms of a literal. A lower number is its length.
/// Its length follows.
const LONG: u8 = 14;
/// Half of its length follows, and then two hex digits a byte.
const HEX: u8 = 15;
/// This and the next 15 name an earlier literal. A time, an address or a suffix stands in many places of an object.
const RECALLED: u8 = 16;
/// This and the next 31 are for at most one byte and a short copy, as in prose. They hold both lengths.
const BRIEF: u8 = 32;

const REMEMBERED: usize = (BRIEF - RECALLED) as usize;
const SHORTEST_HEX: usize = 24;
const DIGITS: &[u8; 16] = b"0123456789abcdef";
/// A short copy is made at this length and then cut, which is quicker than a call.
const OVERSHOOT: usize = 32;

/// Where a step copies from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The dictionary, as far on from the last copy as the object has moved.
    InStep,
    /// The dictionary, this far from being in step.
    Ahead(usize),
    Behind(usize),
    /// The object itself, this far back.
    Itself(usize),
}

pub(super) struct Writer<'a> {
    output: &'a mut Vec<u8>,
    /// The last literals, with a mark of each that is quick to compare.
    literals: [&'a [u8]; REMEMBERED],
    marks: [u32; REMEMBERED],
    count: usize,
}

impl<'a> Writer<'a> {
    pub fn new(output: &'a mut Vec<u8>, length: usize) -> Self {
        output.clear();
        let mut writer = Self { output, literals: [&[]; REMEMBERED], marks: [0; REMEMBERED], count: 0 };
        writer.number(length);
        writer
    }

    pub fn step(&mut self, literal: &'a [u8], origin: Origin, length: usize) {
        let (origin, address) = match origin {
            Origin::InStep => (0, None),
            Origin::Ahead(distance) => (1 << 6, Some(distance)),
            Origin::Behind(distance) => (2 << 6, Some(distance)),
            Origin::Itself(distance) => (3 << 6, Some(distance)),
        };
        if literal.len() < 2 && (SHORTEST_COPY..SHORTEST_COPY + 16).contains(&length) {
            self.output.push(origin | BRIEF | (literal.len() << 4 | (length - SHORTEST_COPY)) as u8);
            self.output.extend(literal.first());
        } else {
            if let Some((before, digits, after)) = split_at_hex(literal) {
                let mut parts =
                    [(before, false), (digits, true), (after, false)].into_iter().filter(|it| !it.0.is_empty());
                let (last, is_hex) = parts.next_back().unwrap_or_default();
                for (part, is_hex) in parts {
                    self.literal(0, part, is_hex);
                    self.number(0);
                }
                self.literal(origin, last, is_hex);
            } else {
                self.literal(origin, literal, false);
            }
            self.number(length);
        }
        address.into_iter().for_each(|address| self.number(address));
    }

    #[inline(always)]
    fn literal(&mut self, origin: u8, literal: &'a [u8], is_hex: bool) {
        if let [first, .., last] = *literal {
            let mark = u32::from_le_bytes([first, literal[1], last, literal.len() as u8]);
            // Most are new, and this finds that out without a branch for each.
            if self.marks.iter().fold(false, |found, other| found | (*other == mark))
                && let Some(slot) = (0..REMEMBERED).find(|&it| self.marks[it] == mark && self.literals[it] == literal)
            {
                return self.output.push(origin | (RECALLED + slot as u8));
            }
            (self.marks[self.count % REMEMBERED], self.literals[self.count % REMEMBERED]) = (mark, literal);
            self.count += 1;
        }
        if is_hex {
            return self.hex(origin, literal);
        }
        self.output.push(origin | literal.len().min(LONG.into()) as u8);
        if literal.len() >= LONG.into() {
            self.number(literal.len());
        }
        self.output.extend_from_slice(literal);
    }

    fn hex(&mut self, origin: u8, digits: &[u8]) {
        let value = |digit: u8| (digit & 15) + 9 * (digit >> 6);
        self.output.push(origin | HEX);
        self.number(digits.len() / 2);
        self.output.extend(digits.as_chunks().0.iter().map(|&[high, low]| value(high) << 4 | value(low)));
    }

    #[inline(always)]
    fn number(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.output.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.output.push(number as u8);
    }
}

/// Finds a long, even run of hex digits around the middle, as where a literal is a digest or a container's ID.
#[inline(always)]
fn split_at_hex(literal: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    if literal.len() < SHORTEST_HEX {
        return None;
    }
    // A table, since a branch on the sort of each digit could not be predicted.
    const IS_DIGIT: [bool; 256] = {
        let (mut table, mut at) = ([false; 256], 0);
        while at < DIGITS.len() {
            table[DIGITS[at] as usize] = true;
            at += 1;
        }
        table
    };
    let (front, back) = literal.split_at(literal.len() / 2);
    let is_digit = |byte: &&u8| IS_DIGIT[usize::from(**byte)];
    let (early, late) = (front.iter().rev().take_while(is_digit).count(), back.iter().take_while(is_digit).count());
    let (before, rest) = literal.split_at(front.len() - early + (early + late) % 2);
    let (digits, after) = rest.split_at((early + late) / 2 * 2);
    (digits.len() >= SHORTEST_HEX).then_some((before, digits, after))
}

/// The length of the object.
pub(super) fn decoded_len(mut steps: &[u8]) -> usize {
    number(&mut steps).unwrap_or_default()
}

/// `None` if the steps were not made with this dictionary.
pub(super) fn decode(mut steps: &[u8], dictionary: &[u8]) -> Option<Vec<u8>> {
    let (mut object, mut level) = (Vec::with_capacity(number(&mut steps)? + OVERSHOOT), 0);
    let (mut literals, mut count) = ([const { 0..0 }; REMEMBERED], 0);
    while let Some(&first) = steps.split_off_first() {
        let (origin, form, start) = (first >> 6, first & 63, object.len());
        if let RECALLED..BRIEF = form {
            object.extend_from_within(literals[usize::from(form - RECALLED)].clone());
        } else {
            take_literal(&mut steps, form, &mut object)?;
            if object.len() - start >= 2 {
                literals[count % REMEMBERED] = start..object.len();
                count += 1;
            }
        }
        level += object.len() - start;
        let length = if form >= BRIEF { SHORTEST_COPY + usize::from(form & 15) } else { number(&mut steps)? };
        match origin {
            1 => level += number(&mut steps)?,
            2 => level = level.checked_sub(number(&mut steps)?)?,
            _ => {}
        }
        if origin == 3 {
            let from = object.len().checked_sub(number(&mut steps)?).filter(|from| *from < object.len())?;
            // A copy may overlap its own output.
            let end = object.len() + length;
            while object.len() < end {
                object.extend_from_within(from..object.len().min(from + end - object.len()));
            }
        } else if length > 0 {
            append(&mut object, dictionary.get(level..)?, length)?;
        }
        level += length;
    }
    Some(object)
}

#[inline(always)]
fn take_literal(steps: &mut &[u8], form: u8, object: &mut Vec<u8>) -> Option<()> {
    let length = match form {
        LONG | HEX => number(steps)?,
        _ => usize::from(if form >= BRIEF { form >> 4 & 1 } else { form }),
    };
    let (source, literal) = (*steps, steps.split_off(..length)?);
    if form != HEX {
        return append(object, source, length);
    }
    object.extend(literal.iter().flat_map(|pair| [pair >> 4, pair & 15].map(|value| DIGITS[usize::from(value)])));
    Some(())
}

/// Appends the first `length` bytes of `source`.
#[inline(always)]
fn append(object: &mut Vec<u8>, source: &[u8], length: usize) -> Option<()> {
    match source.first_chunk::<OVERSHOOT>() {
        Some(chunk) if length <= OVERSHOOT => {
            let end = object.len() + length;
            object.extend_from_slice(chunk);
            object.truncate(end);
        }
        _ => object.extend_from_slice(source.get(..length)?),
    }
    Some(())
}

#[inline(always)]
fn number(steps: &mut &[u8]) -> Option<usize> {
    evenkeel_protobuf::take_varint(steps).ok()?.try_into().ok()
}
