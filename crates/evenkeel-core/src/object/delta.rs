//! Writing an object as its differences from a dictionary.
//!
//! It is LZ77 with one more guess: after a difference, an object most likely goes on as the dictionary does. That guess
//! needs neither a search nor an address, and a dictionary is indexed once for all that is compressed against it.
//!
//! The output is a row of steps. Each has a byte with its [`Origin`] and the number of literal bytes, those bytes, the
//! length of the copy that follows, and perhaps an address. It never leaves the process.

/// How many bytes are hashed. A shorter copy would save nothing.
const WINDOW: usize = 5;
/// After a copy in step of this length, no longer one is looked for.
const GOOD_ENOUGH: usize = 32;
/// A little more than a SHA-256 in hex.
const LONGEST_VALUE: usize = 72;
/// A count of literals that says that the rest of the count follows.
const MANY: usize = 31;
/// Marks a step of at most one literal and a short copy, as in prose. Its first byte holds both lengths.
const BRIEF: u8 = 32;

/// Where a step copies from.
struct Origin;

impl Origin {
    /// The dictionary, as far on from the last copy as the object has moved.
    const IN_STEP: u8 = 0;
    const DICTIONARY_AHEAD: u8 = 1;
    const DICTIONARY_BEHIND: u8 = 2;
    const ITSELF: u8 = 3;
}

/// Where some bytes were last seen. Whatever it says is checked, so it need not be cleared.
#[derive(Default)]
struct Places {
    slots: Vec<u32>,
}

impl Places {
    fn make_room(&mut self, windows: usize) {
        let slots = windows.clamp(16, 1 << 15).next_power_of_two();
        if self.slots.len() < slots {
            self.slots.resize(slots, 0);
        }
    }

    fn slot(&self, hash: usize) -> usize {
        hash & (self.slots.len() - 1)
    }
}

/// How like a dictionary the objects are expected to be.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kinship {
    Sibling,
    #[default]
    SameKind,
}

/// Bytes to copy from, with an index.
#[derive(Default)]
pub(super) struct Dictionary {
    bytes: Vec<u8>,
    places: Places,
    kinship: Kinship,
}

impl Dictionary {
    pub fn new(bytes: Vec<u8>, kinship: Kinship) -> Self {
        // A sibling is followed nearly in step, so a sparse index will do.
        let stride = if kinship == Kinship::Sibling { 4 } else { 1 };
        let mut places = Places::default();
        places.make_room(bytes.len() / stride);
        // Backwards, so that the first of equal windows stays.
        for at in (0..bytes.len()).step_by(stride).rev() {
            let slot = places.slot(word(&bytes, at).map_or(0, hash));
            places.slots[slot] = at as u32;
        }
        Self { bytes, places, kinship }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps its buffers between objects.
#[derive(Default)]
pub(super) struct Encoder {
    seen: Places,
    output: Vec<u8>,
}

impl Encoder {
    pub fn encode(&mut self, object: &[u8], dictionary: &Dictionary) -> &[u8] {
        self.output.clear();
        self.seen.make_room(object.len() / 2);
        let known = dictionary.bytes();
        // All before `done` is written, and there the dictionary stands at `level`.
        let (mut done, mut level, mut at) = (0, 0, 0);
        while let Some(here) = word(object, at) {
            if at == done
                && dictionary.kinship == Kinship::Sibling
                && let Some((gap, length)) = rejoin(known.get(level..).unwrap_or_default(), &object[at..])
            {
                self.step(&object[at..at + gap], Origin::IN_STEP, length, 0);
                (at, done, level) = (at + gap + length, at + gap + length, level + gap + length);
                continue;
            }
            let in_step = level + (at - done);
            let (mut source, mut from, mut itself) = (known, in_step, false);
            let mut length = likeness(known, from, here, &object[at..]);
            if length < GOOD_ENOUGH {
                let elsewhere = dictionary.places.slots[dictionary.places.slot(hash(here))] as usize;
                let slot = self.seen.slot(hash(here));
                let earlier = std::mem::replace(&mut self.seen.slots[slot], at as u32) as usize;
                if let longer = likeness(known, elsewhere, here, &object[at..])
                    && longer > length + 2
                {
                    (from, length) = (elsewhere, longer);
                }
                if earlier < at
                    && let longer = likeness(object, earlier, here, &object[at..])
                    && longer > 0
                    && longer + address_size(from.abs_diff(in_step)) > length + address_size(at - earlier)
                {
                    (source, from, length, itself) = (object, earlier, longer, true);
                }
            }
            if length == 0 {
                // Ever faster through what does not compress.
                at += 1 + (at - done) / 128;
                continue;
            }
            while at > done && from > 0 && source[from - 1] == object[at - 1] {
                (at, from, length) = (at - 1, from - 1, length + 1);
            }
            let in_step = level + (at - done);
            let (origin, address) = match from {
                _ if itself => (Origin::ITSELF, at - from),
                _ if from == in_step => (Origin::IN_STEP, 0),
                _ if from > in_step => (Origin::DICTIONARY_AHEAD, from - in_step),
                _ => (Origin::DICTIONARY_BEHIND, in_step - from),
            };
            self.step(&object[done..at], origin, length, address);
            at += length;
            (done, level) = (at, if itself { in_step } else { from } + length);
        }
        self.step(&object[done..], Origin::IN_STEP, 0, 0);
        &self.output
    }

    #[inline(always)]
    fn step(&mut self, literals: &[u8], origin: u8, length: usize, address: usize) {
        let brief = literals.len() < 2 && (WINDOW..WINDOW + 16).contains(&length);
        let lengths = if brief { literals.len() << 4 | (length - WINDOW) } else { literals.len().min(MANY) };
        self.output.push(origin << 6 | if brief { BRIEF } else { 0 } | lengths as u8);
        if literals.len() >= MANY {
            self.number(literals.len() - MANY);
        }
        self.output.extend_from_slice(literals);
        if !brief {
            self.number(length);
        }
        if origin != Origin::IN_STEP {
            self.number(address);
        }
    }

    fn number(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.output.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.output.push(number as u8);
    }
}

/// `None` if the steps were not made with this dictionary.
pub(super) fn decode(mut steps: &[u8], dictionary: &[u8], size: usize) -> Option<Vec<u8>> {
    let (mut object, mut level) = (Vec::with_capacity(size), 0);
    while let Some(&first) = steps.split_off_first() {
        let (origin, few) = (first >> 6, usize::from(first) & MANY);
        let brief = first & BRIEF != 0;
        let literals = if brief { few >> 4 } else { few + if few == MANY { number(&mut steps)? } else { 0 } };
        object.extend_from_slice(steps.split_off(..literals)?);
        level += literals;
        let length = if brief { WINDOW + (few & 15) } else { number(&mut steps)? };
        match origin {
            Origin::DICTIONARY_AHEAD => level += number(&mut steps)?,
            Origin::DICTIONARY_BEHIND => level = level.checked_sub(number(&mut steps)?)?,
            _ => {}
        }
        if origin == Origin::ITSELF {
            let from = object.len().checked_sub(number(&mut steps)?).filter(|from| *from < object.len())?;
            // A copy may overlap its own output.
            let end = object.len() + length;
            while object.len() < end {
                object.extend_from_within(from..object.len().min(from + end - object.len()));
            }
        } else if length > 0 {
            object.extend_from_slice(dictionary.get(level..level + length)?);
        }
        level += length;
    }
    Some(object)
}

#[inline]
fn number(steps: &mut &[u8]) -> Option<usize> {
    evenkeel_protobuf::take_varint(steps).ok()?.try_into().ok()
}

fn address_size(address: usize) -> usize {
    (usize::BITS - address.leading_zeros()).div_ceil(7) as usize
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().map(|chunk| u64::from_le_bytes(*chunk))
}

fn window(word: u64) -> u64 {
    word << (64 - 8 * WINDOW)
}

fn hash(word: u64) -> usize {
    (window(word).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 49) as usize
}

/// How much of `rest`, which begins with the word `first`, stands in `source` at `from`. Zero if too little does.
#[inline(always)]
fn likeness(source: &[u8], from: usize, first: u64, rest: &[u8]) -> usize {
    match word(source, from) {
        Some(there) if window(there ^ first) == 0 => common_prefix(&source[from..], rest),
        _ => 0,
    }
}

/// Siblings mostly differ by a value of the same length. Gives that length, and that of the likeness after it.
fn rejoin(known: &[u8], rest: &[u8]) -> Option<(usize, usize)> {
    let pairs = known.windows(8).zip(rest.windows(8));
    let gap = pairs.take(LONGEST_VALUE).position(|(a, b)| a == b)?;
    Some((gap, common_prefix(&known[gap..], &rest[gap..])))
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut length = 0;
    for (a, b) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0) {
        let difference = u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b);
        if difference != 0 {
            return length + difference.trailing_zeros() as usize / 8;
        }
        length += 16;
    }
    length + a[length..].iter().zip(&b[length..]).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeds::fuzz;

    #[test]
    fn fuzzing_whatever_is_encoded_decodes() {
        let known =
            br#"{"name":"web-abcde","labels":{"app":"web","tier":"web"},"ports":[80,80,80,80,80,80],"uid":"1"}"#;
        let mut encoder = Encoder::default();
        let dictionaries = [
            Dictionary::new(known.into(), Kinship::SameKind),
            Dictionary::new(known.into(), Kinship::Sibling),
            Dictionary::new(Vec::new(), Kinship::Sibling),
        ];
        fuzz(&[known, b"", &[7; 300]], |object| {
            for dictionary in &dictionaries {
                let steps = encoder.encode(object, dictionary);
                assert_eq!(decode(steps, dictionary.bytes(), object.len()).as_deref(), Some(object));
            }
        });
    }

    #[test]
    fn prose_costs_about_three_bytes_a_word() {
        let mut random = fastrand::Rng::with_seed(1);
        let words: Vec<String> = (0..500).map(|n| (0..3 + n % 7).map(|_| random.lowercase()).collect()).collect();
        let mut prose = || Vec::from_iter((0..20_000).map(|_| &*words[random.usize(..500)])).join(" ").into_bytes();
        let (object, dictionary) = (prose(), Dictionary::new(prose(), Kinship::SameKind));
        assert!(Encoder::default().encode(&object, &dictionary).len() < 20_000 * 7 / 2);
    }

    #[test]
    fn a_change_a_gap_an_insertion_and_a_repeat_each_cost_a_few_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let known: Vec<u8> = (0..5000).map(|_| random.u8(..)).collect();
        let object =
            [&known[..1000], b"x", &known[1001..2000], &known[2500..3000], b"new", &known[3000..], &[0; 900]].concat();
        assert!(Encoder::default().encode(&object, &Dictionary::new(known, Kinship::Sibling)).len() < 32);
    }
}
