//! Maps and digests under a salt that comes from outside.
//!
//! A secret salt keeps crafted names from colliding. A simulation fixes it, so that maps iterate alike in a replay.

use foldhash::{fast, quality};
use std::{
    cell::Cell,
    hash::{BuildHasher, Hash},
    sync::OnceLock,
};

pub type HashMap<K, V> = std::collections::HashMap<K, V, Salted>;
pub type HashSet<T> = std::collections::HashSet<T, Salted>;

static PROCESS_SALT: OnceLock<u64> = OnceLock::new();

thread_local! {
    static THREAD_SALT: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Only the first call counts, and only if it comes before the first [`digest`].
pub fn salt_process(salt: u64) {
    PROCESS_SALT.get_or_init(|| salt);
}

/// Overrides the salt of the process, for a simulation that stays on this thread.
pub fn salt_thread(salt: Option<u64>) {
    THREAD_SALT.set(salt);
}

/// A hash that is stable within this process and unknown outside it.
pub fn digest(value: impl Hash) -> u64 {
    let salt = THREAD_SALT.get().unwrap_or_else(|| *PROCESS_SALT.get_or_init(|| 0));
    quality::FixedState::with_seed(salt).hash_one(value)
}

/// The hasher of a map, which keeps the salt that it was made under.
#[derive(Clone, Debug)]
pub struct Salted(fast::FixedState);

impl Default for Salted {
    fn default() -> Self {
        let salt = THREAD_SALT.get().or_else(|| PROCESS_SALT.get().copied());
        Self(fast::FixedState::with_seed(salt.unwrap_or_default()))
    }
}

impl BuildHasher for Salted {
    type Hasher = <fast::FixedState as BuildHasher>::Hasher;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}
