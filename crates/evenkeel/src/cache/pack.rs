//! Compressing objects against their likes.
//!
//! Objects of one kind resemble each other, and siblings almost match. So the first of a family is compressed against
//! an exemplar of the kind, and the rest against the first. Nothing is trained or shipped, and a dictionary lives
//! exactly as long as something that was compressed against it.

use crate::model::{HashMap, Key, digest};
use lz4_flex::block;
use std::{
    borrow::Cow,
    sync::{Arc, Weak},
};

/// An object's wire bytes.
pub(crate) struct Packed {
    bytes: Box<[u8]>,
    /// The dictionary and the unpacked length. `None` if `bytes` is not compressed. If `bytes` is empty, the dictionary
    /// is the object itself, which is how one that others are compressed against is held.
    base: Option<(Arc<Packed>, usize)>,
}

impl Packed {
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), base: None }
    }

    /// Makes it a dictionary, which lives while the first result or anything that is compressed against it does.
    fn share(self) -> (Self, Weak<Self>) {
        let (length, shared) = (self.unpacked_len(), Arc::new(self));
        let dictionary = Arc::downgrade(&shared);
        (Self { bytes: Box::default(), base: Some((shared, length)) }, dictionary)
    }

    pub fn unpack(&self) -> Cow<'_, [u8]> {
        match &self.base {
            None => Cow::Borrowed(&self.bytes),
            Some((base, _)) if self.bytes.is_empty() => base.unpack(),
            // These bytes never left the process. If they were corrupt, the object would read as undecodable.
            Some((base, length)) => {
                block::decompress_with_dict(&self.bytes, *length, &base.unpack()).unwrap_or_default().into()
            }
        }
    }

    pub fn unpacked_len(&self) -> usize {
        self.base.as_ref().map_or(self.bytes.len(), |(_, length)| *length)
    }

    /// The memory that it points to, with a fair share of what is shared.
    pub fn bytes(&self) -> f64 {
        let share = |base: &Arc<Self>| (size_of::<Self>() as f64 + base.bytes()) / Arc::strong_count(base) as f64;
        self.bytes.len() as f64 + self.base.as_ref().map_or(0.0, |(base, _)| share(base))
    }
}

/// After this many poor results in a row, the exemplar is not typical and is replaced.
const PATIENCE: u32 = 64;

/// Chooses dictionaries for one watch.
#[derive(Default)]
pub(crate) struct Packer {
    exemplar: Weak<Packed>,
    poor_results: u32,
    /// Each family's first member, and a digest of its key.
    elders: HashMap<u64, (Weak<Packed>, u64)>,
    sweep_at: usize,
    /// The last elder that was used, unpacked. A list is sorted by name, so siblings come together.
    unpacked: (Weak<Packed>, Vec<u8>),
    scratch: Vec<u8>,
}

impl Packer {
    pub fn pack(&mut self, key: &Key, family: Option<u64>, bytes: &[u8]) -> Packed {
        let Some(family) = family else { return self.against_exemplar(bytes) };
        let key = digest(key);
        // An elder's own update takes its place. Otherwise an only child would keep its past for ever.
        let elder = self.elders.get(&family).filter(|(_, elder)| *elder != key).and_then(|(elder, _)| elder.upgrade());
        if let Some(elder) = elder {
            if !self.unpacked.0.ptr_eq(&Arc::downgrade(&elder)) {
                self.unpacked = (Arc::downgrade(&elder), elder.unpack().into_owned());
            }
            let packed = compress(bytes, &self.unpacked.1, elder.clone(), &mut self.scratch);
            // A family changes, as when its Pods start. A member that is unlike the elder becomes the next one.
            if packed.bytes.len() <= bytes.len() / 6 {
                return packed;
            }
        }
        let (packed, elder) = self.against_exemplar(bytes).share();
        if self.elders.len() >= self.sweep_at {
            self.elders.retain(|_, (elder, _)| elder.strong_count() > 0);
            self.sweep_at = 64 + self.elders.len() * 5 / 4;
        }
        self.elders.insert(family, (elder, key));
        packed
    }

    fn against_exemplar(&mut self, bytes: &[u8]) -> Packed {
        let Some(exemplar) = self.exemplar.upgrade().filter(|_| self.poor_results < PATIENCE) else {
            let (packed, exemplar) = Packed::plain(bytes.to_vec()).share();
            (self.exemplar, self.poor_results) = (exemplar, 0);
            return packed;
        };
        let packed = compress(bytes, &exemplar.bytes, exemplar.clone(), &mut self.scratch);
        self.poor_results = if packed.bytes.len() > bytes.len() / 3 { self.poor_results + 1 } else { 0 };
        packed
    }
}

fn compress(bytes: &[u8], dictionary: &[u8], base: Arc<Packed>, scratch: &mut Vec<u8>) -> Packed {
    let room = block::get_maximum_output_size(bytes.len());
    if scratch.len() < room {
        scratch.resize(room, 0);
    }
    match block::compress_into_with_dict(bytes, scratch, dictionary) {
        Ok(length) if length < bytes.len() => {
            Packed { bytes: scratch[..length].into(), base: Some((base, bytes.len())) }
        }
        _ => Packed::plain(bytes.to_vec()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..length).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn a_sibling_costs_little_more_than_its_difference() {
        let mut packer = Packer::default();
        let members = (0..100).map(|n| {
            let bytes = [noise(n % 2, 4000), noise(100 + n, 50)].concat();
            packer.pack(&n.to_string().into(), Some(n % 2), &bytes)
        });
        let members: Vec<_> = members.collect();
        assert!(members.iter().map(Packed::bytes).sum::<f64>() < 2.0 * 4100.0 + 100.0 * 150.0);
    }

    #[test]
    fn a_dictionary_goes_with_the_last_object_that_needs_it() {
        let mut packer = Packer::default();
        let first = packer.pack(&"a".into(), Some(1), &noise(1, 999));
        let second = packer.pack(&"b".into(), Some(1), &noise(1, 1000));
        let dictionary = packer.exemplar.clone();
        drop(first);
        assert_eq!(second.unpack(), noise(1, 1000));
        drop(second);
        assert_eq!(dictionary.strong_count(), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn whatever_is_packed_unpacks(objects in prop::collection::vec((0..3_u64, 0..4_u64, prop_oneof![0..40_usize, 0..80_000_usize]), 1..12)) {
            let mut packer = Packer::default();
            let mut kept = Vec::new();
            for (seed, family, length) in objects {
                let bytes = noise(seed, length);
                kept.push(packer.pack(&(length % 3).to_string().into(), family.checked_sub(1), &bytes));
                prop_assert_eq!(&*kept[kept.len() - 1].unpack(), &bytes[..]);
            }
        }
    }
}
