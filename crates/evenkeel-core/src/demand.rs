//! What a controller's runs start by using it, and for how long that lasts.

use crate::{
    model::{CacheId, Error, ErrorKind, HashMap, Result},
    reflector::Mirror,
};
use std::{
    hash::Hash,
    time::{Duration, Instant},
};

/// How long something lasts once no primary depends on it.
pub const LINGER: Duration = Duration::from_secs(60);
/// A run that has come back goes on without a worker after this long. Those who have them may be waiting for its lock.
pub const WAIT_FOR_A_WORKER: Duration = Duration::from_secs(1);
pub const SWEEP_PERIOD: Duration = Duration::from_secs(15);

/// Each has an id, in which the primaries that depend on it hold an interest.
pub struct Holdings<K, V>(HashMap<K, Holding<V>>);

struct Holding<V> {
    id: CacheId,
    value: V,
    needed: Instant,
}

impl<K, V> Default for Holdings<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash, V> Holdings<K, V> {
    pub fn find(&mut self, key: &K, now: Instant) -> Option<&mut V> {
        let holding = self.0.get_mut(key)?;
        holding.needed = now;
        Some(&mut holding.value)
    }

    pub fn take_up(&mut self, key: K, now: Instant, start: impl FnOnce() -> (CacheId, V)) -> &mut V {
        let holding = self.0.entry(key).or_insert_with(|| {
            let (id, value) = start();
            Holding { id, value, needed: now }
        });
        holding.needed = now;
        &mut holding.value
    }

    /// Takes out those that nobody has needed for [`LINGER`].
    pub fn sweep(&mut self, now: Instant, is_needed: impl Fn(CacheId) -> bool) -> Vec<(CacheId, V)> {
        self.0.values_mut().filter(|holding| is_needed(holding.id)).for_each(|holding| holding.needed = now);
        let idle = self.0.extract_if(|_, holding| now - holding.needed >= LINGER);
        let idle: Vec<_> = idle.map(|(_, holding)| (holding.id, holding.value)).collect();
        self.0.shrink_to(2 * self.0.len());
        idle
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values().map(|holding| &holding.value)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Whether a watch that a run has started may answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Loading,
    Ready,
    Failing,
}

impl Standing {
    /// What the server now refuses to show is not shown from memory either.
    pub fn of(mirror: &Mirror) -> Self {
        let health = &mirror.health;
        let is_refusal = |kind| matches!(kind, ErrorKind::Forbidden | ErrorKind::UnknownKind);
        match (&health.error, health.established && !mirror.is_catching_up()) {
            (Some(error), true) if is_refusal(error.kind()) => Self::Failing,
            (_, true) => Self::Ready,
            (Some(_), false) => Self::Failing,
            (None, false) => Self::Loading,
        }
    }

    /// Runs wait for a watch that is loading, so neither the start nor the end of that need wake anybody.
    pub fn is_settled(self) -> bool {
        self != Self::Loading
    }
}

/// What our finalizers hold in a namespace that is no longer wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeldPrimaries {
    None,
    Living,
    Terminating,
}

impl HeldPrimaries {
    /// Nobody else would let a terminating namespace go. An operator that may not ask goes by the primaries alone.
    pub async fn keep_their_namespace(self, is_terminating: impl Future<Output = Result<bool>>) -> bool {
        let unanswered = |error: Error| !error.is(ErrorKind::Forbidden) || self == Self::Terminating;
        self != Self::None && is_terminating.await.unwrap_or_else(unanswered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn something_lasts_until_nobody_has_needed_it_for_a_while() {
        let (mut holdings, start) = (Holdings::default(), Instant::now());
        for id in 0..3 {
            holdings.take_up(id, start, || (CacheId(id), ()));
        }
        assert!(holdings.sweep(start + LINGER / 2, |id| id == CacheId(0)).is_empty());
        holdings.find(&1, start + LINGER / 2);
        assert_eq!(holdings.sweep(start + LINGER, |_| false), [(CacheId(2), ())]);
        assert_eq!(holdings.sweep(start + 2 * LINGER, |id| id == CacheId(0)), [(CacheId(1), ())]);
    }
}
