//! Who runs next. No I/O and no clock.
//!
//! Each primary is idle, waiting or running, and so is never in the queue twice and never runs twice at once.

use crate::model::{HashMap, Key, Kind, backoff::Backoff};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::{Duration, Instant},
};

/// While both lanes wait, one run in this many is from the routine one, so it never starves.
const ROUTINE_SHARE: u64 = 4;

/// Why an object runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    Start,
    Periodic,
    Changed { kind: Kind, key: Key, verb: &'static str },
    Stream,
    Asked,
    Retry,
    StaleAnswer,
}

impl Cause {
    fn lane(&self) -> Lane {
        if matches!(self, Self::Start | Self::Periodic) { Lane::Routine } else { Lane::Live }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Changed { kind, key, verb } => return write!(f, "{kind} {key} {verb}"),
            Self::Start => "start",
            Self::Periodic => "periodic run",
            Self::Stream => "trigger stream",
            Self::Asked => "the last run asked",
            Self::Retry => "retry",
            Self::StaleAnswer => "the last run saw a state that had passed",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Live,
    Routine,
}

/// What a run asks of the queue.
#[derive(Clone, Copy, Debug)]
pub(super) enum Next {
    /// It succeeded, and wants another run after this delay, or none.
    After(Option<Duration>),
    /// It failed, and wants this delay, or the backoff.
    Retry(Option<Duration>),
    Terminal,
}

#[derive(Default)]
enum Place {
    #[default]
    Idle,
    Waiting {
        ticket: u64,
        since: Instant,
        cause: Cause,
    },
    Running {
        again: Option<Cause>,
    },
}

#[derive(Default)]
struct Entry {
    place: Place,
    timer: Option<(Instant, Cause)>,
    failures: u32,
    retry_at: Option<Instant>,
    held_until: Option<Instant>,
}

pub(super) struct Queue {
    backoff: Backoff,
    period: Duration,
    random: fastrand::Rng,
    entries: HashMap<Key, Entry>,
    lanes: [BTreeMap<u64, Key>; 2],
    timers: BTreeSet<(Instant, Key)>,
    /// How many objects have been put in a lane, and taken out.
    pub adds: u64,
    starts: u64,
}

impl Queue {
    pub fn new(backoff: Backoff, period: Duration, random: fastrand::Rng) -> Self {
        let (entries, lanes, timers) = Default::default();
        Self { backoff, period, random, entries, lanes, timers, adds: 0, starts: 0 }
    }

    /// Makes a primary known. Only known ones can be woken.
    pub fn admit(&mut self, key: &Key) {
        self.entries.entry(key.clone()).or_default();
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys()
    }

    /// Drops a primary that is not running, with its backoff.
    pub fn forget(&mut self, key: &Key) {
        self.set_timer(key, None);
        if let Some(Entry { place: Place::Waiting { ticket, cause, .. }, .. }) = self.entries.remove(key) {
            self.lanes[cause.lane() as usize].remove(&ticket);
        }
    }

    pub fn wake(&mut self, key: &Key, cause: Cause, now: Instant) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let since = match &mut entry.place {
            Place::Running { again } => {
                again.get_or_insert(cause);
                return;
            }
            Place::Waiting { cause: earlier, .. } if earlier.lane() <= cause.lane() => return,
            Place::Waiting { ticket, since, .. } => {
                self.lanes[Lane::Routine as usize].remove(ticket);
                *since
            }
            Place::Idle => match entry.held_until.filter(|until| *until > now) {
                Some(until) => return self.set_timer(key, Some((until, cause))),
                None => now,
            },
        };
        self.adds += 1;
        self.lanes[cause.lane() as usize].insert(self.adds, key.clone());
        entry.place = Place::Waiting { ticket: self.adds, since, cause };
        self.set_timer(key, None);
    }

    /// Moves the objects whose time has come into their lanes.
    pub fn tick(&mut self, now: Instant) {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.timers.pop_first();
            if let Some((_, cause)) = self.entries.get_mut(&key).and_then(|entry| entry.timer.take()) {
                self.wake(&key, cause, now);
            }
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Starts the next run. Returns its object, its cause and how long it waited.
    pub fn start(&mut self, now: Instant) -> Option<(Key, Cause, Duration)> {
        let [live, routine] = &mut self.lanes;
        let (first, second) =
            if (self.starts + 1).is_multiple_of(ROUTINE_SHARE) { (routine, live) } else { (live, routine) };
        let (_, key) = first.pop_first().or_else(|| second.pop_first())?;
        self.starts += 1;
        match std::mem::replace(&mut self.entries.get_mut(&key)?.place, Place::Running { again: None }) {
            Place::Waiting { since, cause, .. } => Some((key, cause, now.saturating_duration_since(since))),
            _ => None,
        }
    }

    /// Ends a run. With a `hold`, nothing at all starts the next one sooner.
    pub fn finish(&mut self, key: &Key, next: Next, hold: Option<Duration>, now: Instant) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let place = std::mem::take(&mut entry.place);
        if !matches!(next, Next::Retry(_)) {
            (entry.failures, entry.retry_at) = (0, None);
        }
        let timer = match next {
            Next::After(Some(delay)) => Some((now + delay, Cause::Asked)),
            Next::After(None) => Some((now + self.period.mul_f64(0.95 + self.random.f64() / 10.0), Cause::Periodic)),
            Next::Retry(Some(delay)) => Some((now + delay, Cause::Retry)),
            Next::Retry(None) => {
                // A run that a change brought forward is not one more failure. The retry keeps its time.
                if entry.retry_at.is_none_or(|at| at <= now) {
                    entry.retry_at = Some(now + self.backoff.delay(entry.failures, &mut self.random));
                    entry.failures = entry.failures.saturating_add(1);
                }
                entry.retry_at.map(|at| (at, Cause::Retry))
            }
            Next::Terminal => None,
        };
        let earliest = now + hold.unwrap_or_default();
        entry.held_until = hold.map(|_| earliest);
        self.set_timer(key, timer.map(|(due, cause)| (due.max(earliest), cause)));
        if let Place::Running { again: Some(cause) } = place {
            self.wake(key, cause, now);
        }
    }

    /// Where a known object is, and its timer.
    #[cfg(feature = "servers")]
    pub fn describe(&self, key: &Key) -> Option<(&'static str, Option<(Instant, Cause)>)> {
        let entry = self.entries.get(key)?;
        let place = match entry.place {
            Place::Idle => "idle",
            Place::Waiting { .. } => "queued",
            Place::Running { .. } => "running",
        };
        Some((place, entry.timer.clone()))
    }

    pub fn failures(&self, key: &Key) -> u32 {
        self.entries.get(key).map_or(0, |entry| entry.failures)
    }

    pub fn depth(&self, lane: Lane) -> usize {
        self.lanes[lane as usize].len()
    }

    /// How long the objects at the heads of the lanes have waited.
    pub fn oldest_wait(&self, now: Instant) -> Duration {
        let heads = self.lanes.iter().filter_map(|lane| self.entries.get(lane.first_key_value()?.1));
        let waits = heads
            .map(|entry| if let Place::Waiting { since, .. } = entry.place { now - since } else { Duration::ZERO });
        waits.max().unwrap_or_default()
    }

    fn set_timer(&mut self, key: &Key, timer: Option<(Instant, Cause)>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        if let Some((due, _)) = entry.timer.take() {
            self.timers.remove(&(due, key.clone()));
        }
        self.timers.extend(timer.as_ref().map(|(due, _)| (*due, key.clone())));
        entry.timer = timer;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const DONE: Next = Next::After(None);

    fn queue(keys: impl IntoIterator<Item = impl Into<Key>>, cause: Cause) -> (Queue, Instant) {
        let backoff = Backoff { first: Duration::from_millis(5), most: 300 * SECOND };
        let (mut queue, now) = (Queue::new(backoff, 36_000 * SECOND, fastrand::Rng::with_seed(1)), Instant::now());
        for key in keys.into_iter().map(Into::into) {
            queue.admit(&key);
            queue.wake(&key, cause.clone(), now);
        }
        (queue, now)
    }

    #[test]
    fn an_object_that_is_woken_while_it_runs_runs_once_more_and_not_at_once() {
        let (mut queue, now) = queue(["a"], Cause::Stream);
        let (key, ..) = queue.start(now).unwrap();
        (0..3).for_each(|_| queue.wake(&key, Cause::Stream, now));
        assert!(queue.start(now).is_none());
        queue.finish(&key, DONE, None, now);
        assert!(queue.start(now).is_some());
        queue.finish(&key, DONE, None, now);
        assert!(queue.start(now).is_none());
    }

    #[test]
    fn a_live_change_goes_before_the_first_list_which_still_gets_its_share() {
        let (mut queue, now) = queue((0..2000).map(|n| n.to_string()), Cause::Start);
        let busy = Key::from("1999");
        queue.wake(&busy, Cause::Stream, now);
        let mut order = Vec::new();
        for _ in 0..400 {
            let (key, ..) = queue.start(now).unwrap();
            queue.finish(&key, DONE, None, now);
            queue.wake(&busy, Cause::Stream, now);
            order.push(key);
        }
        assert_eq!(order[0], busy);
        assert_eq!(order.iter().filter(|key| **key != busy).count(), 100);
    }

    #[test]
    fn early_triggers_do_not_inflate_the_backoff_and_a_success_resets_it() {
        let failures_after_ten_seconds = |edits: u32| {
            let (mut queue, start) = queue(["a"], Cause::Stream);
            for millis in 0..10_000 {
                let now = start + Duration::from_millis(millis.into());
                queue.tick(now);
                if edits > 0 && millis % (10_000 / edits) == 0 {
                    queue.wake(&"a".into(), Cause::Stream, now);
                }
                if let Some((key, ..)) = queue.start(now) {
                    queue.finish(&key, Next::Retry(None), None, now);
                }
            }
            let failures = queue.failures(&"a".into());
            queue.finish(&"a".into(), DONE, None, start);
            assert_eq!(queue.failures(&"a".into()), 0);
            failures
        };
        assert_eq!(failures_after_ten_seconds(30), failures_after_ten_seconds(0));
    }

    #[test]
    fn a_hold_delays_every_cause_and_loses_none() {
        let (mut queue, now) = queue(["a"], Cause::Stream);
        let (key, ..) = queue.start(now).unwrap();
        queue.finish(&key, DONE, Some(SECOND), now);
        queue.wake(&key, Cause::Stream, now);
        assert!(queue.start(now).is_none());
        queue.tick(now + SECOND);
        assert_eq!(queue.start(now + SECOND).unwrap().1, Cause::Stream);
    }

    #[test]
    fn a_terminal_failure_waits_for_a_change_and_a_success_for_the_period() {
        let (mut queue, now) = queue(["a"], Cause::Stream);
        let (key, ..) = queue.start(now).unwrap();
        queue.finish(&key, Next::Terminal, None, now);
        assert_eq!(queue.next_timer(), None);
        queue.wake(&key, Cause::Stream, now);
        queue.start(now).unwrap();
        queue.finish(&key, DONE, None, now);
        assert!((now + 34_200 * SECOND..now + 37_800 * SECOND).contains(&queue.next_timer().unwrap()));
        queue.forget(&key);
        assert_eq!(queue.next_timer(), None);
    }
}
