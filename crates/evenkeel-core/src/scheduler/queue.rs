//! Who runs next.
//!
//! Each primary is idle, waiting or running, and so is never in the queue twice and never runs twice at once.

use super::{
    ending::Ending,
    messages::Cause,
    retries::{Place, Retries},
};
use crate::model::{CacheId, Key, backoff::Backoff, pacer::Rate, shard::Buckets};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    /// The primary itself has changed. Somebody may be waiting to see that, behind thousands that one busy object woke.
    Edited,
    Live,
    Routine,
}

/// The lane that is looked at first, run by run. So while all wait, none starves.
const TURNS: [Lane; 4] = [Lane::Edited, Lane::Live, Lane::Edited, Lane::Routine];

#[derive(Default)]
pub(super) enum Stage {
    #[default]
    Idle,
    Waiting {
        lane: Lane,
        ticket: u64,
        cause: Cause,
    },
    Running {
        cause: Cause,
        again: Option<Cause>,
    },
}

/// One primary's part of the queue.
#[derive(Default)]
pub(super) struct Slot {
    pub stage: Stage,
    pub timer: Option<(Instant, Cause)>,
    pub failures: u32,
    retry_at: Option<Instant>,
    held_until: Option<Instant>,
    /// Its timer is a backoff, and not a delay that the run has named.
    backs_off: bool,
    /// Its backoff has passed, and it waits for its turn among the retries.
    pub retry_place: Option<Place>,
}

impl Slot {
    /// Whether one more change would make no difference to when it runs.
    pub fn is_woken(&self) -> bool {
        match &self.stage {
            Stage::Waiting { lane, .. } => *lane != Lane::Routine,
            Stage::Idle => matches!(self.timer, Some((_, Cause::Changed(_)))),
            Stage::Running { .. } => false,
        }
    }
}

struct Waiting {
    key: Key,
    since: Instant,
}

/// The order of the primaries that wait, for a worker or for a time.
pub(super) struct Queue {
    primaries: CacheId,
    backoff: Backoff,
    period: Duration,
    random: fastrand::Rng,
    lanes: [BTreeMap<u64, Waiting>; 3],
    timers: BTreeSet<(Instant, Key)>,
    pub retries: Retries,
    /// Nothing wakes a primary of another bucket.
    pub served: Buckets,
    /// How many objects have been put in a lane, and taken out.
    pub adds: u64,
    starts: usize,
}

impl Queue {
    pub fn new(
        primaries: CacheId,
        backoff: Backoff,
        retry_rate: Rate,
        period: Duration,
        random: fastrand::Rng,
    ) -> Self {
        let (lanes, timers) = Default::default();
        Self {
            primaries,
            backoff,
            period,
            random,
            lanes,
            timers,
            retries: Retries::new(retry_rate),
            served: Buckets::ALL,
            adds: 0,
            starts: 0,
        }
    }

    pub fn remove(&mut self, key: &Key, slot: &mut Slot) {
        self.set_timer(key, slot, None);
        if let Stage::Waiting { lane, ticket, .. } = std::mem::take(&mut slot.stage) {
            self.lanes[lane as usize].remove(&ticket);
        }
    }

    fn lane_of(&self, key: &Key, cause: &Cause) -> Lane {
        match cause {
            Cause::Changed(news) if news.cache == self.primaries && news.step.key == *key => Lane::Edited,
            Cause::Start | Cause::TakenOver | Cause::Periodic => Lane::Routine,
            _ => Lane::Live,
        }
    }

    pub fn wake(&mut self, key: &Key, slot: &mut Slot, cause: Cause, now: Instant) {
        if !self.served.has(key) && !matches!(slot.stage, Stage::Running { .. }) {
            return;
        }
        let lane = self.lane_of(key, &cause);
        let since = match &mut slot.stage {
            Stage::Running { again, .. } => {
                again.get_or_insert(cause);
                return;
            }
            // The run now has a cause of its own, and so may need a follow-up in its turn.
            Stage::Waiting { cause: earlier @ Cause::OutdatedStatus, .. } if lane == Lane::Live => {
                return *earlier = cause;
            }
            Stage::Waiting { lane: earlier, .. } if *earlier <= lane => return,
            Stage::Waiting { lane: earlier, ticket, .. } => {
                self.lanes[*earlier as usize].remove(ticket).map_or(now, |waiting| waiting.since)
            }
            Stage::Idle => match slot.held_until.filter(|until| *until > now) {
                Some(until) => return self.set_timer(key, slot, Some((until, cause))),
                None => now,
            },
        };
        self.adds += 1;
        self.lanes[lane as usize].insert(self.adds, Waiting { key: key.clone(), since });
        slot.stage = Stage::Waiting { lane, ticket: self.adds, cause };
        self.set_timer(key, slot, None);
    }

    /// An object whose time has come. Its slot still has the timer, with its cause.
    pub fn pop_due(&mut self, now: Instant) -> Option<Key> {
        self.timers.first().filter(|(due, _)| *due <= now)?;
        self.timers.pop_first().map(|(_, key)| key)
    }

    /// Its timer has run out.
    pub fn ring(&mut self, key: &Key, slot: &mut Slot, now: Instant) {
        match slot.timer.take() {
            Some((_, Cause::Retry)) if slot.backs_off => {
                slot.retry_place = Some(self.retries.join(key.clone(), slot.failures));
            }
            Some((_, cause)) => self.wake(key, slot, cause, now),
            None => {}
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due).into_iter().chain(self.retries.next_turn()).min()
    }

    /// The object to run next, and since when it has waited.
    pub fn pop(&mut self) -> Option<(Key, Instant)> {
        let head = |lane: Lane| self.lanes[lane as usize].keys().next();
        let turn = match (TURNS[self.starts % TURNS.len()], head(Lane::Edited), head(Lane::Live)) {
            // The turn is there for those that edits have overtaken, and lets nothing overtake an edit.
            (Lane::Live, Some(edited), Some(live)) if edited < live => Lane::Edited,
            (turn, ..) => turn,
        };
        let mut order = [turn, Lane::Edited, Lane::Live, Lane::Routine].into_iter();
        let (_, Waiting { key, since }) = order.find_map(|lane| self.lanes[lane as usize].pop_first())?;
        self.starts = self.starts.wrapping_add(1);
        Some((key, since))
    }

    /// Ends a run. With a `hold`, nothing at all starts the next one sooner.
    pub fn finish(&mut self, key: &Key, slot: &mut Slot, ending: Ending, hold: Option<Duration>, now: Instant) {
        let stage = std::mem::take(&mut slot.stage);
        debug_assert!(matches!(stage, Stage::Running { .. }), "{key} has ended a run that never began");
        if ending.is_success() && slot.backs_off && matches!(stage, Stage::Running { cause: Cause::Retry, .. }) {
            self.retries.succeeded();
        }
        slot.backs_off = ending.is_retried() && !matches!(ending, Ending::Failed { retry_after: Some(_) });
        if ending.is_success() || ending == Ending::Terminal {
            (slot.failures, slot.retry_at) = (0, None);
        }
        let timer = match ending {
            Ending::Done => Some((now + self.period.mul_f64(0.95 + self.random.f64() / 10.0), Cause::Periodic)),
            Ending::Requeued(delay) => Some((now + delay, Cause::Requeued)),
            Ending::Terminal => None,
            Ending::Failed { retry_after: Some(delay) } => Some((now + delay, Cause::Retry)),
            Ending::Failed { retry_after: None } | Ending::Overtaken | Ending::Panicked | Ending::TimedOut => {
                // A run that a change brought forward is not one more failure. The retry keeps its time.
                if slot.retry_at.is_none_or(|at| at <= now) {
                    slot.retry_at = Some(now + self.backoff.delay(slot.failures, &mut self.random));
                    slot.failures = slot.failures.saturating_add(1);
                }
                slot.retry_at.map(|at| (at, Cause::Retry))
            }
        };
        let earliest = now + hold.unwrap_or_default();
        slot.held_until = hold.map(|_| earliest);
        self.set_timer(key, slot, timer.map(|(due, cause)| (due.max(earliest), cause)));
        if let Stage::Running { again: Some(cause), .. } = stage {
            self.wake(key, slot, cause, now);
        }
    }

    /// Brings an idle object's timer forward to this time, though not into a hold.
    pub fn wake_by(&mut self, key: &Key, slot: &mut Slot, time: Instant) {
        let time = slot.held_until.map_or(time, |until| time.max(until));
        if matches!(slot.stage, Stage::Idle) && slot.timer.as_ref().is_none_or(|(due, _)| time < *due) {
            self.set_timer(key, slot, Some((time, Cause::Clock)));
        }
    }

    pub fn depth(&self, lane: Lane) -> usize {
        self.lanes[lane as usize].len()
    }

    /// How long the objects at the heads of the lanes have waited.
    pub fn oldest_wait(&self, now: Instant) -> Duration {
        let heads = self.lanes.iter().filter_map(|lane| lane.first_key_value());
        heads.map(|(_, waiting)| now - waiting.since).max().unwrap_or_default()
    }

    fn set_timer(&mut self, key: &Key, slot: &mut Slot, timer: Option<(Instant, Cause)>) {
        if let Some(place) = slot.retry_place.take() {
            self.retries.leave(place);
        }
        if let Some((due, _)) = slot.timer.take() {
            self.timers.remove(&(due, key.clone()));
        }
        self.timers.extend(timer.as_ref().map(|(due, _)| (*due, key.clone())));
        slot.timer = timer;
    }
}
