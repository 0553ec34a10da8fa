//! The vocabulary of the generated tables.

use crate::Error;

/// How deep inline structs nest in one JSON object. The generator enforces it.
pub(crate) const MAX_INLINE: usize = 2;

/// An apiVersion, a kind and its message. The table is sorted.
pub(crate) type Kind = (&'static str, &'static str, &'static Schema);

/// One message. No message contains itself, so the tables bound all recursion.
pub(crate) struct Schema {
    /// Field `n` is at `n - 1`. At most 64, so that a set of them is a `u64`.
    pub fields: &'static [Field],
    /// The fields that JSON shows even when protobuf lacks them.
    pub always: u64,
    /// The single strings.
    strings: u64,
    /// The single strings that JSON lacks when they are empty.
    omitted_strings: u64,
}

pub(crate) struct Field {
    pub name: &'static str,
    pub ty: Type,
    pub shape: Shape,
    pub rule: Rule,
}

#[derive(Clone, Copy)]
pub(crate) enum Type {
    Bool,
    I32,
    I64,
    Str,
    Bytes,
    Struct(&'static Schema),
    Time,
    MicroTime,
    #[allow(dead_code, reason = "no kind holds one at present, but a refresh may bring one")]
    Duration,
    Quantity,
    IntOrString,
    /// RawExtension and FieldsV1.
    Json,
    /// A list of strings wrapped in a message, such as ExtraValue.
    Strings,
    /// A string that only the JSON has.
    Fixed(&'static &'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    /// No field has this number.
    Gap,
    One,
    /// A struct whose fields appear in the parent.
    Inline,
    List,
    Map,
}

/// What JSON shows for a field that is zero or absent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// Shown if it is on the wire.
    Keep,
    /// Shown if it is on the wire and not zero.
    OmitZero,
    /// Null if it is not on the wire.
    OrNull,
    /// An empty list if it is not on the wire.
    OrEmpty,
}

impl Schema {
    pub const fn new(fields: &'static [Field]) -> Self {
        let (mut always, mut strings, mut omitted_strings, mut index) = (0, 0, 0, 0);
        while index < fields.len() {
            if matches!(fields[index].rule, Rule::OrNull | Rule::OrEmpty) {
                always |= 1 << index;
            }
            if let Field { shape: Shape::One, ty: Type::Str, rule, .. } = fields[index] {
                strings |= 1 << index;
                omitted_strings |= (matches!(rule, Rule::OmitZero) as u64) << index;
            }
            index += 1;
        }
        Self { fields, always, strings, omitted_strings }
    }

    /// Passes the short strings at the front of `bytes` that are not yet `seen`, which is most of an object.
    #[inline(always)]
    pub fn pass_strings(&self, bytes: &mut &[u8], seen: &mut u64) {
        while let [tag, length @ ..0x80, ref rest @ ..] = **bytes
            && let bit @ 1.. = bit_of_short_tag(tag) & self.strings & !*seen
            && let Some(rest) = rest.get(usize::from(length)..)
        {
            (*bytes, *seen) = (rest, *seen | bit);
        }
    }

    /// Passes the empty strings at the front of `bytes` that JSON lacks. The server sends them all.
    #[inline(always)]
    pub fn pass_omitted(&self, bytes: &mut &[u8], seen: &mut u64) {
        while let [tag, 0, ref rest @ ..] = **bytes
            && let bit @ 1.. = bit_of_short_tag(tag) & self.omitted_strings & !*seen
        {
            (*bytes, *seen) = (rest, *seen | bit);
        }
    }

    /// A field and its bit, by a number from the wire.
    #[inline(always)]
    pub fn field(&self, number: u32) -> Result<(&'static Field, u64), Error> {
        let index = number.wrapping_sub(1) as usize;
        match self.fields.get(index) {
            Some(field) if field.shape != Shape::Gap => Ok((field, 1 << index)),
            _ => Err(Error::unknown(number)),
        }
    }

    /// The number of the field with this JSON name.
    pub fn number(&self, name: &str) -> Option<u32> {
        (1..).zip(self.fields).find_map(|(number, field)| (field.name == name).then_some(number))
    }
}

/// The bit of a length-delimited field whose tag is one byte. Zero for any other.
#[inline(always)]
fn bit_of_short_tag(tag: u8) -> u64 {
    u64::from(tag & 0x87 == 2) << (tag >> 3) >> 1
}

impl Type {
    #[inline(always)]
    pub fn is_varint(self) -> bool {
        matches!(self, Self::Bool | Self::I32 | Self::I64)
    }
}

pub(crate) const GAP: Field = Field { name: "", ty: Type::Bool, shape: Shape::Gap, rule: Rule::Keep };

pub(crate) const fn one(name: &'static str, ty: Type, rule: Rule) -> Field {
    Field { name, ty, shape: Shape::One, rule }
}

pub(crate) const fn list(name: &'static str, ty: Type, rule: Rule) -> Field {
    Field { name, ty, shape: Shape::List, rule }
}

pub(crate) const fn map(name: &'static str, ty: Type, rule: Rule) -> Field {
    Field { name, ty, shape: Shape::Map, rule }
}

pub(crate) const fn inline(schema: &'static Schema) -> Field {
    Field { name: "", ty: Type::Struct(schema), shape: Shape::Inline, rule: Rule::Keep }
}

/// Takes a slot but no number: to the wire it is a gap.
pub(crate) const fn fixed(name: &'static str, text: &'static &'static str) -> Field {
    Field { name, ty: Type::Fixed(text), shape: Shape::Gap, rule: Rule::OrNull }
}
