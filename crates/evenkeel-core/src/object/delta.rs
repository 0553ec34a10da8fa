//! Writing an object as its differences from a dictionary.
//!
//! It is LZ77 with one more guess: after a difference, an object most likely goes on as the dictionary does. That guess
//! needs neither a search nor an address, and a dictionary is indexed once for all that is compressed against it.

use super::steps::{Origin, SHORTEST_COPY, Writer};
use std::cell::OnceCell;

/// How many bytes are hashed.
const WINDOW: usize = SHORTEST_COPY;
/// After a copy in step of this length, no longer one is looked for.
const GOOD_ENOUGH: usize = 32;
/// A little more than a SHA-256 in hex.
const LONGEST_VALUE: usize = 72;
/// How much longer or shorter than its like a value is expected to be, at most.
const LARGEST_SHIFT: usize = 8;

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
    /// Made when it is first needed, which for a sibling may be never.
    places: OnceCell<Places>,
    kinship: Kinship,
}

impl Dictionary {
    pub fn new(bytes: Vec<u8>, kinship: Kinship) -> Self {
        Self { bytes, places: OnceCell::new(), kinship }
    }

    fn index(&self) -> Places {
        // A sibling is followed nearly in step, so a sparse index will do.
        let stride = if self.kinship == Kinship::Sibling { 4 } else { 1 };
        let mut places = Places::default();
        places.make_room(self.bytes.len() / stride);
        // Backwards, so that the first of equal windows stays.
        for at in (0..self.bytes.len()).step_by(stride).rev() {
            let slot = places.slot(word(&self.bytes, at).map_or(0, hash));
            places.slots[slot] = at as u32;
        }
        places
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
        let mut steps = Writer::new(&mut self.output, object.len());
        self.seen.make_room(object.len() / 2);
        let known = &dictionary.bytes[..];
        // All before `done` is written, and there the dictionary stands at `level`.
        let (mut done, mut level, mut at) = (0, 0, 0);
        while let Some(here) = word(object, at) {
            if at == done
                && dictionary.kinship == Kinship::Sibling
                && let Some((gap, from, length)) = rejoin(known, level, &object[at..])
                // A long value before a short likeness is more likely a chance.
                && (gap <= 12 || length >= 15)
            {
                steps.step(&object[at..at + gap], relative(from, level + gap), length);
                (at, done, level) = (at + gap + length, at + gap + length, from + length);
                continue;
            }
            // The last few bytes are not worth an index.
            if dictionary.kinship == Kinship::Sibling && object.len() - done < 48 {
                break;
            }
            let in_step = level + (at - done);
            let (mut source, mut from, mut itself) = (known, in_step, false);
            let mut length = likeness(known, from, here, &object[at..]);
            if length < GOOD_ENOUGH {
                let places = dictionary.places.get_or_init(|| dictionary.index());
                let elsewhere = places.slots[places.slot(hash(here))] as usize;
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
            let origin = if itself { Origin::Itself(at - from) } else { relative(from, in_step) };
            steps.step(&object[done..at], origin, length);
            at += length;
            (done, level) = (at, if itself { in_step } else { from } + length);
        }
        if done < object.len() {
            steps.step(&object[done..], Origin::InStep, 0);
        }
        &self.output
    }
}

fn relative(from: usize, in_step: usize) -> Origin {
    match from.checked_sub(in_step) {
        Some(0) => Origin::InStep,
        Some(distance) => Origin::Ahead(distance),
        None => Origin::Behind(in_step - from),
    }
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

/// Siblings mostly differ by a value of the same length, or nearly. Gives the length of that value in `rest`, and the
/// place in `known` and the length of the likeness after it.
#[inline(always)]
fn rejoin(known: &[u8], level: usize, rest: &[u8]) -> Option<(usize, usize, usize)> {
    let mut gap = 0;
    while gap < LONGEST_VALUE {
        let Some((ours, theirs)) = word(rest, gap).zip(word(known, level + gap)) else { break };
        let difference = ours ^ theirs;
        if difference == 0 {
            return Some((gap, level + gap, common_prefix(&known[level + gap..], &rest[gap..])));
        }
        gap += 8 - difference.leading_zeros() as usize / 8;
    }
    for mut gap in (0..LONGEST_VALUE).step_by(4) {
        let (wanted, start) = (word(rest, gap)?, (level + gap).saturating_sub(LARGEST_SHIFT));
        let near = known.get(start..)?.first_chunk::<{ 2 * LARGEST_SHIFT + 8 }>()?;
        let Some(found) = (0..=2 * LARGEST_SHIFT).find(|&at| word(near, at) == Some(wanted)) else { continue };
        let mut from = start + found;
        while gap > 0 && from > 0 && known[from - 1] == rest[gap - 1] {
            (gap, from) = (gap - 1, from - 1);
        }
        return Some((gap, from, common_prefix(&known[from..], &rest[gap..])));
    }
    None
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
    use crate::{object::steps::decode, testing::seeds::fuzz};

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
        let ids = br#"{"name":"web-xy","id":"0123456789abcdef0123456789abcdef0","tier":"web-xy"},"ports":[80,80,80,80"#;
        fuzz(&[known, ids, b"", &[7; 300]], |object| {
            for dictionary in &dictionaries {
                let steps = encoder.encode(object, dictionary);
                assert_eq!(decode(steps, &dictionary.bytes).as_deref(), Some(object));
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

    #[test]
    fn a_digest_costs_half_its_length_and_a_value_that_recurs_is_written_once() {
        let object = |id: &str, time: &str| {
            let parts = (0..20).map(|n| format!("condition number {n} has held since {time}, "));
            parts.chain([format!("the container is {id}, and that is all")]).collect::<String>().into_bytes()
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut id = || (0..64).map(|_| random.digit(16)).collect::<String>();
        let dictionary = Dictionary::new(object(&id(), "abcdefgh"), Kinship::Sibling);
        assert!(Encoder::default().encode(&object(&id(), "stuvwxyz"), &dictionary).len() <= 20 * 2 + 8 + 32 + 10);
    }
}
