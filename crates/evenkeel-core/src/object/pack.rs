//! Compressing objects against their likes.
//!
//! Objects of one kind resemble each other, those of one shape more so, and siblings almost match. So the first of a
//! shape is compressed against an exemplar of the kind, the first of a family against that, and the rest against the
//! first. Nothing is trained or shipped, and a dictionary lives exactly as long as something that was compressed against
//! it.

use super::{
    delta::{Dictionary, Encoder, Kinship},
    models::{Models, Sketch},
    steps,
};
use crate::model::{HashMap, Key, digest};
use std::{
    borrow::Cow,
    sync::{Arc, Weak},
};

/// An object's wire bytes.
pub struct Packed {
    bytes: Box<[u8]>,
    /// The dictionary. `None` if `bytes` is not compressed. If `bytes` is empty, the dictionary is the object itself,
    /// which is how one that others are compressed against is held.
    base: Option<Arc<Packed>>,
}

impl Packed {
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), base: None }
    }

    fn compressed(object: &[u8], steps: &[u8], base: Arc<Self>) -> Self {
        match steps.len() < object.len() {
            true => Self { bytes: steps.into(), base: Some(base) },
            false => Self::plain(object.to_vec()),
        }
    }

    /// Makes it a dictionary, which lives while the first result or anything that is compressed against it does.
    fn share(self) -> (Self, Weak<Self>) {
        let shared = Arc::new(self);
        let dictionary = Arc::downgrade(&shared);
        (Self { bytes: Box::default(), base: Some(shared) }, dictionary)
    }

    pub fn unpack(&self) -> Cow<'_, [u8]> {
        match &self.base {
            None => Cow::Borrowed(&self.bytes),
            Some(base) if self.bytes.is_empty() => base.unpack(),
            // These bytes never left the process. If they were corrupt, the object would read as undecodable.
            Some(base) => steps::decode(&self.bytes, &base.unpack()).unwrap_or_default().into(),
        }
    }

    pub fn unpacked_len(&self) -> usize {
        match &self.base {
            None => self.bytes.len(),
            Some(base) if self.bytes.is_empty() => base.unpacked_len(),
            Some(_) => steps::decoded_len(&self.bytes),
        }
    }

    /// The memory that it points to, with a fair share of what is shared.
    pub fn bytes(&self) -> f64 {
        let share = |base: &Arc<Self>| (size_of::<Self>() as f64 + base.bytes()) / Arc::strong_count(base) as f64;
        self.bytes.len() as f64 + self.base.as_ref().map_or(0.0, share)
    }
}

/// After this many poor results in a row, the exemplar is not typical and is replaced.
const PATIENCE: u32 = 64;
/// An exemplar takes in one more object after 64, 128, 256 and so on, while it is smaller than this.
const RICHEST_EXEMPLAR: usize = 48 << 10;

/// A dictionary with its index takes about this much, so the first objects of a watch stay as they are. Many watches,
/// as of one namespace each, never hold more.
const PLAIN_BYTES: usize = 4 << 10;

/// A dictionary that is ready for use, and the object that it unpacks.
#[derive(Default)]
struct Prepared {
    source: Weak<Packed>,
    dictionary: Dictionary,
}

/// Chooses dictionaries for one watch.
#[derive(Default)]
pub struct Packer {
    /// The size of all that it has been given.
    given: usize,
    exemplar: Prepared,
    /// How many objects were compressed against an exemplar.
    strangers: usize,
    poor_results: u32,
    /// Each family's first member, and a digest of its key.
    elders: HashMap<u64, (Weak<Packed>, u64)>,
    sweep_at: usize,
    models: Models<Packed>,
    /// The last elder or model that was used. A list is sorted by name, so siblings come together.
    last: Prepared,
    encoder: Encoder,
}

impl Packer {
    pub fn pack<'a>(
        &mut self,
        key: &Key,
        family: Option<u64>,
        labels: impl Iterator<Item = (&'a str, &'a str)>,
        bytes: &[u8],
    ) -> Packed {
        self.given = self.given.saturating_add(bytes.len());
        if self.given < PLAIN_BYTES {
            return Packed::plain(bytes.to_vec());
        }
        let Some(family) = family else { return self.against_exemplar(bytes) };
        let key = digest(key);
        // An elder's own update takes its place. Otherwise an only child would keep its past for ever.
        let elder = self.elders.get(&family).filter(|(_, elder)| *elder != key).and_then(|(elder, _)| elder.upgrade());
        // A family changes, as when its Pods start. A member that is unlike the elder becomes the next one.
        if let Some(packed) = elder.and_then(|elder| self.against(elder, bytes, bytes.len() / 6)) {
            return packed;
        }
        let (packed, elder) = self.make_elder(key, Sketch::of(labels), bytes);
        if self.elders.len() >= self.sweep_at {
            self.elders.retain(|_, (elder, _)| elder.strong_count() > 0);
            self.sweep_at = 64 + self.elders.len() * 5 / 4;
        }
        self.elders.insert(family, (elder, key));
        packed
    }

    fn make_elder(&mut self, key: u64, sketch: Sketch, bytes: &[u8]) -> (Packed, Weak<Packed>) {
        let limit = self.models.worthwhile_size(bytes.len());
        if let Some(packed) = self.models.closest(key, &sketch).and_then(|model| self.against(model, bytes, limit)) {
            self.models.note_success();
            return packed.share();
        }
        let packed = self.against_exemplar(bytes);
        let sizes = (packed.bytes.len(), bytes.len());
        let (packed, model) = packed.share();
        self.models.add(key, sketch, model.clone(), sizes);
        (packed, model)
    }

    /// `None` if it would take more than `limit` bytes.
    fn against(&mut self, like: Arc<Packed>, bytes: &[u8], limit: usize) -> Option<Packed> {
        let source = Arc::downgrade(&like);
        if !self.last.source.ptr_eq(&source) {
            self.last = Prepared { source, dictionary: Dictionary::new(like.unpack().into_owned(), Kinship::Sibling) };
        }
        let steps = self.encoder.encode(bytes, &self.last.dictionary);
        (steps.len() <= limit).then(|| Packed::compressed(bytes, steps, like))
    }

    fn against_exemplar(&mut self, bytes: &[u8]) -> Packed {
        self.strangers += 1;
        let Some(exemplar) = self.exemplar.source.upgrade().filter(|_| self.poor_results < PATIENCE) else {
            return self.exemplify(bytes.to_vec(), bytes);
        };
        if self.strangers >= 64
            && self.strangers.is_power_of_two()
            && exemplar.bytes.len() + bytes.len() < RICHEST_EXEMPLAR
        {
            return self.exemplify([&exemplar.bytes, bytes].concat(), bytes);
        }
        let packed = Packed::compressed(bytes, self.encoder.encode(bytes, &self.exemplar.dictionary), exemplar);
        self.poor_results = if packed.bytes.len() > bytes.len() / 3 { self.poor_results + 1 } else { 0 };
        packed
    }

    /// Makes a new exemplar, which holds `object`, and packs that.
    fn exemplify(&mut self, exemplar: Vec<u8>, object: &[u8]) -> Packed {
        let dictionary = Dictionary::new(exemplar.clone(), Kinship::SameKind);
        let exemplar = Arc::new(Packed::plain(exemplar));
        (self.exemplar, self.poor_results) = (Prepared { source: Arc::downgrade(&exemplar), dictionary }, 0);
        Packed::compressed(object, self.encoder.encode(object, &self.exemplar.dictionary), exemplar)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::iter::empty;

    fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..length).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn a_sibling_costs_little_more_than_its_difference() {
        let mut packer = Packer { given: PLAIN_BYTES, ..Packer::default() };
        let members = (0..100).map(|n| {
            let bytes = [noise(n % 2, 4000), noise(100 + n, 50)].concat();
            packer.pack(&n.to_string().into(), Some(n % 2), empty(), &bytes)
        });
        let members: Vec<_> = members.collect();
        assert!(members.iter().map(Packed::bytes).sum::<f64>() < 2.0 * 4100.0 + 100.0 * 150.0);
    }

    #[test]
    fn families_of_one_shape_cost_little_more_than_their_difference() {
        let mut packer = Packer::default();
        let members = (0..1000).map(|n| {
            let (shape, name) = ((n % 20).to_string(), n.to_string());
            let (labels, bytes) = ([("app", &*shape), ("release", &*name)], [noise(n % 20, 4000), noise(100 + n, 50)]);
            packer.pack(&(&name).into(), Some(n), labels.into_iter(), &bytes.concat())
        });
        let members: Vec<_> = members.collect();
        assert!(members.iter().map(Packed::bytes).sum::<f64>() < 60.0 * 4100.0 + 1000.0 * 150.0);
    }

    #[test]
    fn a_dictionary_goes_with_the_last_object_that_needs_it() {
        let mut packer = Packer { given: PLAIN_BYTES, ..Packer::default() };
        let first = packer.pack(&"a".into(), Some(1), empty(), &noise(1, 999));
        let second = packer.pack(&"b".into(), Some(1), empty(), &noise(1, 1000));
        let dictionary = packer.exemplar.source.clone();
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
                kept.push(packer.pack(&(length % 3).to_string().into(), family.checked_sub(1), empty(), &bytes));
                prop_assert_eq!(&*kept[kept.len() - 1].unpack(), &bytes[..]);
            }
        }
    }

    #[test]
    fn fuzzing_whatever_is_packed_unpacks() {
        let pod = |name: &str| format!(r#"{{"name":"{name}","image":"registry.example/web:1","ports":[80,443]}}"#);
        let sample = ["a", "a", "b", "b", "c"].map(|family| format!("{family}{}", pod(family).repeat(4))).join("\n");
        crate::testing::seeds::fuzz(&[sample.as_bytes()], |bytes| {
            let (mut packer, mut all) = (Packer { given: PLAIN_BYTES, ..Packer::default() }, Vec::new());
            for (object, number) in bytes.split(|byte| *byte == b'\n').zip(0..) {
                let family = object.first().filter(|first| first.is_ascii_lowercase()).map(|first| u64::from(*first));
                let key = Key::from(format!("{}", number % 7));
                all.push((object, packer.pack(&key, family, [("app", "web")].into_iter(), object)));
            }
            for (object, packed) in all {
                assert_eq!((&*packed.unpack(), packed.unpacked_len()), (object, object.len()));
            }
        });
    }
}
