//! Whether another cluster answers, and whether it is still the same one.
//!
//! A cluster that is rebuilt at the same address may have later versions than the old one had, so no watch would notice.
//! The UID of its `kube-system` tells. Where that may not be read, every outage is followed by a relist.

use crate::{
    demand::LINGER,
    model::{Error, ErrorKind, Result, backoff::Backoff},
};
use std::time::{Duration, Instant};

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// However many slow requests ask for a probe.
pub const LEAST_PAUSE: Duration = Duration::from_millis(500);
const PROBE_PERIOD: Duration = Duration::from_secs(10);
const WHILE_DOWN: Backoff = Backoff { first: LEAST_PAUSE, most: PROBE_PERIOD };

#[derive(Clone, Debug, Default)]
pub enum Condition {
    #[default]
    Unknown,
    Up,
    Down(Error),
}

/// What a probe has changed.
#[derive(Debug, PartialEq)]
pub enum Shift {
    WentDown,
    CameUp,
    /// It may have been rebuilt meanwhile.
    CameUpUnproven,
    Rebuilt,
}

#[derive(Default)]
pub struct Reach {
    pub condition: Condition,
    identity: Option<String>,
    /// In a row.
    failures: u32,
    /// Since when there have been no credentials.
    withdrawn: Option<Instant>,
}

impl Reach {
    /// Takes the UID of `kube-system`, or why it could not be read.
    pub fn hear(&mut self, probe: Result<Option<String>>) -> Option<Shift> {
        let identity = match probe {
            _ if self.withdrawn.is_some() => return None,
            Ok(identity) => identity,
            // A server that refuses or throttles is there.
            Err(error) if error.is(ErrorKind::Forbidden) || error.code() == Some(429) => None,
            Err(error) => return self.failed(error),
        };
        let had_failed = std::mem::take(&mut self.failures) > 0;
        let was_up = matches!(std::mem::replace(&mut self.condition, Condition::Up), Condition::Up);
        let is_same = self.identity.as_ref().zip(identity.as_ref()).map(|(old, new)| old == new);
        self.identity = identity.or(self.identity.take());
        match is_same {
            Some(false) => Some(Shift::Rebuilt),
            None if had_failed => Some(Shift::CameUpUnproven),
            _ => (!was_up).then_some(Shift::CameUp),
        }
    }

    /// One lost probe is no outage, since that would cut short every request under way.
    fn failed(&mut self, error: Error) -> Option<Shift> {
        self.failures = self.failures.saturating_add(1);
        if matches!(self.condition, Condition::Up) && self.failures == 1 {
            return None;
        }
        let before = std::mem::replace(&mut self.condition, Condition::Down(error));
        (!matches!(before, Condition::Down(_))).then_some(Shift::WentDown)
    }

    /// There are new credentials for the same server.
    pub fn renewed(&mut self) {
        self.withdrawn = None;
        if matches!(self.condition, Condition::Down(_)) {
            self.condition = Condition::Unknown;
        }
    }

    /// Its Secret has gone, or is of no use. Says whether that is news.
    pub fn withdraw(&mut self, cause: Error, now: Instant) -> bool {
        self.condition = Condition::Down(cause);
        let is_news = self.withdrawn.is_none();
        self.withdrawn.get_or_insert(now);
        is_news
    }

    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.is_some()
    }

    /// Until then its watches go on, since a Secret may be rotated by deleting it and making it again.
    pub fn is_abandoned(&self, now: Instant) -> bool {
        self.withdrawn.is_some_and(|since| now - since >= LINGER)
    }

    /// Until the next probe.
    pub fn pause(&self, random: &mut fastrand::Rng) -> Duration {
        match self.failures.checked_sub(1) {
            Some(earlier) => WHILE_DOWN.delay(earlier, random),
            None => PROBE_PERIOD.mul_f64(0.9 + random.f64() / 5.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each probe is a UID, `-` for silence, or `?` for a refusal.
    fn shifts(probes: &str) -> Vec<Shift> {
        let mut reach = Reach::default();
        let probe = |sign| match sign {
            '-' => Err(Error::new(ErrorKind::Timeout, "silent")),
            '?' => Err(Error::new(ErrorKind::Forbidden, "refused")),
            uid => Ok(Some(uid.to_string())),
        };
        probes.chars().filter_map(|sign| reach.hear(probe(sign))).collect()
    }

    #[test]
    fn an_outage_takes_two_lost_probes_and_a_rebuild_takes_none() {
        assert_eq!(shifts("a-a-a"), [Shift::CameUp]);
        assert_eq!(shifts("a---a"), [Shift::CameUp, Shift::WentDown, Shift::CameUp]);
        assert_eq!(shifts("a?b"), [Shift::CameUp, Shift::Rebuilt]);
        assert_eq!(shifts("?-?"), [Shift::CameUp, Shift::CameUpUnproven]);
        assert_eq!(shifts("--"), [Shift::WentDown]);
    }
}
