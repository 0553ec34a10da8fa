//! Finding an earlier object of the same shape, such as a Pod of the same chart in another namespace.

use crate::model::digest;
use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

/// How many shapes are known at a time.
const MOST: usize = 256;
/// After this many searches in a row have been of no use, only one in [`SELDOM`] is made.
const PATIENCE: usize = 32;
const SELDOM: usize = 16;

/// An object's labels, as a few bits each. Those of one shape have most in common.
pub(super) struct Sketch([u64; 4]);

impl Sketch {
    pub fn of<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut words = [0; 4];
        for hash in labels.map(digest) {
            for (word, bit) in words.iter_mut().zip(hash.to_le_bytes()) {
                *word |= 1 << (bit % 64);
            }
        }
        Self(words)
    }

    fn distance(&self, other: &Self) -> u32 {
        self.0.iter().zip(other.0).map(|(ours, theirs)| (ours ^ theirs).count_ones()).sum()
    }
}

struct Model<T> {
    /// A digest of the object's key.
    key: u64,
    sketch: Sketch,
    object: Weak<T>,
}

/// Objects that had no like, and may be the first of a shape.
pub(super) struct Models<T> {
    /// The last that was of use comes first.
    known: VecDeque<Model<T>>,
    /// Where the last search ended.
    found: usize,
    searches_in_vain: usize,
    /// The packed and the whole size of the last few models together, which is what having none costs.
    sizes: (usize, usize),
}

impl<T> Default for Models<T> {
    fn default() -> Self {
        Self { known: VecDeque::new(), found: 0, searches_in_vain: 0, sizes: (0, 0) }
    }
}

impl<T> Models<T> {
    /// Never the object's own past, which it would keep alive.
    pub fn closest(&mut self, key: u64, sketch: &Sketch) -> Option<Arc<T>> {
        self.searches_in_vain += 1;
        if self.searches_in_vain > PATIENCE && !self.searches_in_vain.is_multiple_of(SELDOM) {
            return None;
        }
        let others = self.known.iter().enumerate().filter(|(_, it)| it.key != key && it.object.strong_count() > 0);
        let (found, model) = others.min_by_key(|(_, model)| model.sketch.distance(sketch))?;
        self.found = found;
        model.object.upgrade()
    }

    /// A model adds a step to each read, so it must halve what an object of this length takes.
    pub fn worthwhile_size(&self, length: usize) -> usize {
        (length as f64 * self.sizes.0 as f64 / self.sizes.1 as f64 / 2.0) as usize
    }

    /// The one that was last found has been of use.
    pub fn note_success(&mut self) {
        self.searches_in_vain = 0;
        if let Some(model) = self.known.remove(self.found) {
            self.known.push_front(model);
        }
    }

    pub fn add(&mut self, key: u64, sketch: Sketch, object: Weak<T>, (packed, whole): (usize, usize)) {
        self.sizes = (self.sizes.0 - self.sizes.0 / 16 + packed, self.sizes.1 - self.sizes.1 / 16 + whole);
        self.known.truncate(MOST - 1);
        self.known.push_front(Model { key, sketch, object });
    }
}
