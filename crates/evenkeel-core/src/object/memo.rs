//! Decoded objects and fetched bodies, remembered within a bound.
//!
//! They hang from the record that they came from, so they go when its version changes.

use crate::model::panic::contain;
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

/// What is remembered of one record.
#[derive(Default)]
pub struct Memo {
    /// Guards only the list. A value is never made or dropped under it.
    values: Mutex<Vec<Remembered>>,
    /// Read since eviction last passed by.
    used: AtomicBool,
    reported: AtomicBool,
}

impl Memo {
    #[inline]
    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let value = self.values.lock().iter().find(|value| value.is::<T>())?.clone();
        self.used.store(true, Relaxed);
        value.downcast().ok()
    }

    /// Whether this is the first time that the record has failed to decode.
    pub fn first_failure(&self) -> bool {
        !self.reported.swap(true, Relaxed)
    }
}

impl Drop for Memo {
    /// The last holder of a record may be a watch, which a panic in the user's `Drop` must not end.
    fn drop(&mut self) {
        for value in self.values.get_mut().drain(..) {
            let _ = contain(|| drop(value));
        }
    }
}

/// Keeps the memos of one cache within the budget.
#[derive(Default)]
pub struct Budget(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    oldest_first: VecDeque<(Weak<Memo>, usize)>,
    total: usize,
}

impl Budget {
    pub fn remember<T: Any + Send + Sync>(&self, memo: &Arc<Memo>, value: Arc<T>, cost: usize) {
        {
            let mut values = memo.values.lock();
            if values.iter().any(|value| value.is::<T>()) {
                return;
            }
            values.push(value);
        }
        // Freed once the lock is released.
        let mut evicted = Vec::new();
        let mut ledger = self.0.lock();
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
        ledger.oldest_first.push_back((Arc::downgrade(memo), cost));
    }

    /// The wire size of what is remembered.
    pub fn bytes(&self) -> usize {
        self.0.lock().oldest_first.iter().filter(|(memo, _)| memo.strong_count() > 0).map(|(_, cost)| cost).sum()
    }
}

#[cfg(test)]
#[test]
fn a_panic_in_the_drop_of_a_remembered_value_goes_no_further() {
    struct Touchy(#[expect(dead_code)] Arc<()>);
    impl Drop for Touchy {
        fn drop(&mut self) {
            panic!("as the test intends");
        }
    }
    let (memo, held) = (Arc::default(), Arc::new(()));
    Budget::default().remember(&memo, Arc::new(Touchy(held.clone())), 1);
    drop(memo);
    assert_eq!(Arc::strong_count(&held), 1);
}
