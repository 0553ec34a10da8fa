//! Decoded objects and fetched bodies, remembered within a bound.
//!
//! They hang from the record that they came from, so they go when its version changes.

use super::Record;
use crate::model::{Kind, Object, Result, metrics::Counter};
use parking_lot::Mutex;
use std::{
    any::Any,
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// How much one cache remembers, counted in wire bytes.
const BUDGET: usize = 8 << 20;

type Remembered = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct Memo {
    values: Mutex<Vec<Remembered>>,
    /// Read since eviction last passed by.
    used: AtomicBool,
    reported: AtomicBool,
    /// Held while the body is fetched, so that readers who ask together share one request.
    pub fetching: tokio::sync::Mutex<()>,
}

impl Memo {
    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let value = self.values.lock().iter().find(|value| value.is::<T>())?.clone();
        self.used.store(true, Relaxed);
        value.downcast().ok()
    }
}

/// Decodes the records of one cache.
pub(crate) struct Decoder {
    kind: Kind,
    undecodable: Counter,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    oldest_first: VecDeque<(Weak<Memo>, usize)>,
    total: usize,
}

impl Decoder {
    pub fn new(kind: Kind, undecodable: Counter) -> Self {
        Self { kind, undecodable, ledger: Mutex::default() }
    }

    /// A failure is logged and counted once for each version of an object.
    pub fn read<T: Object>(&self, record: &Record) -> Result<Arc<T>> {
        if let Some(object) = record.remembered() {
            return Ok(object);
        }
        let object = Arc::new(record.decode_object::<T>(&self.kind).inspect_err(|error| {
            if !record.memo().reported.swap(true, Relaxed) {
                self.undecodable.inc();
                tracing::warn!("{error}");
            }
        })?);
        // Most versions are read once. To keep those would only push out the others, and keep the heap cold.
        if record.note_read() {
            self.remember(record, object.clone(), record.wire_len());
        }
        Ok(object)
    }

    pub fn remember<T: Any + Send + Sync>(&self, record: &Record, value: Arc<T>, cost: usize) {
        {
            let mut values = record.memo().values.lock();
            if values.iter().any(|value| value.is::<T>()) {
                return;
            }
            values.push(value);
        }
        // Freed once the lock is released.
        let mut evicted = Vec::new();
        let mut ledger = self.ledger.lock();
        let mut second_chances = ledger.oldest_first.len();
        while ledger.total + cost > BUDGET
            && let Some((weak, held)) = ledger.oldest_first.pop_front()
        {
            match weak.upgrade() {
                Some(memo) if second_chances > 0 && memo.used.swap(false, Relaxed) => {
                    second_chances -= 1;
                    ledger.oldest_first.push_back((weak, held));
                }
                memo => {
                    ledger.total -= held;
                    evicted.extend(memo.map(|memo| std::mem::take(&mut *memo.values.lock())));
                }
            }
        }
        ledger.total += cost;
        ledger.oldest_first.push_back((Arc::downgrade(record.memo()), cost));
    }

    /// The wire size of what is remembered.
    pub fn bytes(&self) -> usize {
        self.ledger.lock().oldest_first.iter().filter(|(memo, _)| memo.strong_count() > 0).map(|(_, cost)| cost).sum()
    }
}
