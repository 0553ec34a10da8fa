//! Which decoded objects and fetched bodies stay, within one budget for all caches.
//!
//! What may be read again is kept on trial, in a small allowance from which the oldest drop out. What is read a third
//! time is hot, and stays until it has been idle for some rounds. So a pass over everything keeps nothing.

use super::{
    Record,
    memo::{Account, Charge, Holder},
};
use crate::model::digest;
use parking_lot::Mutex;
use std::{
    any::Any,
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    time::Duration,
};

/// How often [`HotSet::begin_round`] is to be called.
pub const ROUND: Duration = Duration::from_secs(60);
/// What has not been read when this many rounds have begun is let go, and its earlier reads are forgotten.
const IDLE_ROUNDS: u8 = 3;
const READS_FOR_TRIAL: u8 = 2;
const READS_FOR_HOT: u8 = 3;
const TRIAL_BYTES: usize = 8 << 20;
/// When the budget is spent, one newcomer in this many takes the place of the oldest. If each did, a scan that is a
/// little too large would push out every object just before its next read.
const ADMITTED_WHEN_FULL: u64 = 16;

/// Why an object was decoded or fetched.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    /// For an index, a trigger or a filter. Those come several times for one change, and then no more.
    Incidental,
    Read,
    /// It took a request.
    Fetch,
    /// A list of very many, which holds them all at once anyway and would be slow to repeat.
    Bulk,
}

pub struct HotSet {
    budget: usize,
    account: Arc<Account>,
    round: AtomicU16,
    /// No value is dropped under this.
    ledger: Mutex<Ledger>,
}

/// Each record with a charged value, the oldest first.
#[derive(Default)]
struct Ledger {
    on_trial: VecDeque<(Weak<Holder>, usize)>,
    trial_bytes: usize,
    hot: VecDeque<Weak<Holder>>,
    refusals: u64,
}

/// A record whose decoded forms are no longer wanted. Letting go of them takes time, so the caller paces it.
pub struct Idle(Arc<Holder>);

impl Idle {
    pub fn release(self) {
        (*self.0).as_ref().release();
    }
}

impl HotSet {
    pub fn new(budget: usize) -> Self {
        Self { budget, account: Arc::default(), round: AtomicU16::new(0), ledger: Mutex::default() }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn bytes(&self) -> usize {
        self.account.bytes.load(Relaxed)
    }

    /// Keeps what has just been made from the record, if that is likely to pay.
    pub fn offer<T: Any + Send + Sync>(
        &self,
        record: &Arc<Record>,
        value: &Arc<T>,
        demand: Demand,
        weigh: impl FnOnce() -> usize,
    ) {
        let reads = self.count_miss(record, demand);
        if reads < READS_FOR_TRIAL && demand != Demand::Incidental {
            return;
        }
        let (bytes, is_hot) = (weigh(), reads >= READS_FOR_HOT);
        if !self.make_room(bytes, is_hot) {
            return;
        }
        record.memo().keep_charged(value, Charge::new(bytes, &self.account));
        if record.memo().usage(|usage| std::mem::replace(&mut usage.is_enlisted, true)) {
            return;
        }
        let (holder, mut ledger) = (Arc::<Record>::downgrade(record), self.ledger.lock());
        if is_hot {
            return ledger.hot.push_back(holder);
        }
        ledger.on_trial.push_back((holder, bytes));
        ledger.trial_bytes += bytes;
        drop(ledger);
        while self.end_a_trial(TRIAL_BYTES.max(bytes)) {}
    }

    fn count_miss(&self, record: &Record, demand: Demand) -> u8 {
        let round = self.round.load(Relaxed);
        let counts_as = match demand {
            Demand::Incidental => return 0,
            Demand::Read => 1,
            Demand::Fetch => READS_FOR_TRIAL,
            Demand::Bulk => READS_FOR_HOT,
        };
        record.memo().usage(|usage| {
            let is_recent = round.wrapping_sub(usage.missed_in) < IDLE_ROUNDS.into();
            usage.reads = if is_recent { usage.reads } else { 0 }.saturating_add(counts_as);
            (usage.missed_in, usage.idle_rounds) = (round, 0);
            usage.reads
        })
    }

    fn make_room(&self, bytes: usize, is_hot: bool) -> bool {
        let fits = || self.bytes().saturating_add(bytes) <= self.budget;
        while !fits() && bytes <= self.budget && self.end_a_trial(0) {}
        if fits() || !is_hot || bytes > self.budget {
            return fits();
        }
        let mut ledger = self.ledger.lock();
        ledger.refusals += 1;
        // By lot, since a fixed rhythm could match that of the reads.
        let may_displace = digest(ledger.refusals).is_multiple_of(ADMITTED_WHEN_FULL);
        drop(ledger);
        let oldest = || self.ledger.lock().hot.pop_front();
        while may_displace
            && !fits()
            && let Some(oldest) = oldest()
        {
            oldest.upgrade().into_iter().map(Idle).for_each(Idle::release);
        }
        fits()
    }

    /// Ends the oldest trial, if those on trial take more than `allowance`.
    fn end_a_trial(&self, allowance: usize) -> bool {
        let mut ledger = self.ledger.lock();
        if ledger.trial_bytes <= allowance {
            return false;
        }
        let Some((weak, bytes)) = ledger.on_trial.pop_front() else { return false };
        ledger.trial_bytes -= bytes;
        drop(ledger);
        match weak.upgrade() {
            Some(holder) if (*holder).as_ref().usage(|usage| usage.reads >= READS_FOR_HOT) => {
                self.ledger.lock().hot.push_back(weak);
            }
            Some(holder) => Idle(holder).release(),
            None => {}
        }
        true
    }

    /// Returns those that have been idle for too long.
    pub fn begin_round(&self) -> Vec<Idle> {
        self.round.fetch_add(1, Relaxed);
        let heirs = std::mem::take(&mut *self.account.heirs.lock());
        // This may be the last holder of a record, so none is let go before the lock is.
        let (mut idle, mut busy) = (Vec::new(), Vec::new());
        let mut stays = |weak: &Weak<Holder>| {
            let Some(holder) = weak.upgrade() else { return false };
            let stays = (*holder).as_ref().usage(|usage| {
                usage.idle_rounds = usage.idle_rounds.saturating_add(1);
                usage.idle_rounds < IDLE_ROUNDS
            });
            if stays {
                busy.push(holder)
            } else {
                idle.push(Idle(holder))
            }
            stays
        };
        let mut ledger = self.ledger.lock();
        ledger.hot.extend(heirs);
        ledger.hot.retain(&mut stays);
        ledger.hot.shrink_to_fit();
        ledger.on_trial.retain(|(weak, _)| stays(weak));
        ledger.trial_bytes = ledger.on_trial.iter().map(|(_, bytes)| bytes).sum();
        drop(ledger);
        idle
    }
}
