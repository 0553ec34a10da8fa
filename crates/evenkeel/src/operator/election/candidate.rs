//! One process's part in the election. No I/O, and only the local monotonic clock: the times in a Lease are never read.
//!
//! A leader counts its time from when it *sent* a write that was confirmed, and a standby from when it *saw* one. So
//! the leader stops first, as long as the two clocks' rates differ by less than `lease` does from `renew`.

use crate::model::{Error, Result, Version};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timings {
    pub lease: Duration,
    pub renew: Duration,
    pub retry: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        Self { lease: Duration::from_secs(15), renew: Duration::from_secs(10), retry: Duration::from_secs(2) }
    }
}

impl Timings {
    /// client-go's rules, and the limit of the Lease's field.
    pub fn check(&self) -> Result<()> {
        let Self { lease, renew, retry } = *self;
        let fault = if lease <= renew {
            format!("the lease duration ({lease:?}) must be longer than the renew deadline ({renew:?})")
        } else if retry.is_zero() || renew.as_secs_f64() <= 1.2 * retry.as_secs_f64() {
            format!(
                "the retry period ({retry:?}) must be above zero, and 1.2 times it below the renew deadline ({renew:?})"
            )
        } else if lease.as_secs() >= i32::MAX as u64 {
            format!("the lease duration ({lease:?}) does not fit a Lease")
        } else {
            return Ok(());
        };
        Err(Error::config(format!("the election's timings contradict each other: {fault}")))
    }
}

/// What matters of one version of the Lease.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    pub version: Version,
    /// Empty once it has been released.
    pub holder: String,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Standby,
    Leading {
        until: Instant,
    },
    /// For good: its work may have been cut off anywhere.
    Lost,
}

/// One request at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Move {
    Wait(Instant),
    Read,
    /// Write our name, on condition of the version last seen, or of the absence.
    Claim,
}

pub(super) struct Candidate {
    identity: String,
    timings: Timings,
    standing: Standing,
    seen: Option<Term>,
    /// Before this, somebody else may believe that they lead.
    taken_until: Instant,
    plan: Move,
    due: Instant,
}

impl Candidate {
    pub fn new(identity: String, timings: Timings, now: Instant) -> Self {
        Self {
            identity,
            timings,
            standing: Standing::Standby,
            seen: None,
            taken_until: now,
            plan: Move::Read,
            due: now,
        }
    }

    pub fn standing(&mut self, now: Instant) -> Standing {
        if matches!(self.standing, Standing::Leading { until } if until <= now) {
            self.standing = Standing::Lost;
        }
        self.standing
    }

    pub fn next(&self, now: Instant) -> Move {
        match self.standing {
            _ if self.due <= now => self.plan,
            Standing::Leading { until } => Move::Wait(self.due.min(until)),
            _ => Move::Wait(self.due),
        }
    }

    /// The watch shows this version. It may lag, so it is only a reason to read.
    pub fn hear_of(&mut self, version: Option<&Version>, now: Instant) {
        if version != self.seen.as_ref().map(|term| &term.version) {
            (self.plan, self.due) = (Move::Read, now);
        }
    }

    /// A read was answered.
    pub fn read(&mut self, term: Option<Term>, now: Instant) {
        let is_ours = |term: &Term| term.holder == self.identity;
        if term != self.seen {
            // Deleting a Lease does not stop its holder, who may have renewed it unseen just before.
            let held = term.as_ref().or(self.seen.as_ref()).filter(|term| !term.holder.is_empty() && !is_ours(term));
            self.taken_until = now + held.map(|term| term.duration).unwrap_or_default();
        }
        if self.standing != Standing::Standby && term.as_ref().is_some_and(|term| !is_ours(term)) {
            self.standing = Standing::Lost;
        }
        self.seen = term;
        (self.plan, self.due) = match self.taken_until <= now {
            true => (Move::Claim, now),
            false => (Move::Read, self.taken_until.min(now + self.timings.retry)),
        };
    }

    /// A claim that was sent at `sent` was confirmed. Nothing else makes a leader.
    pub fn claimed(&mut self, term: Term, sent: Instant, now: Instant) {
        let until = sent + self.timings.renew;
        if self.standing(now) != Standing::Lost && until > now {
            self.standing = Standing::Leading { until };
        }
        (self.seen, self.plan, self.due) = (Some(term), Move::Claim, sent + self.timings.retry);
    }

    /// A request failed. A claim may have landed all the same, unless another write had `overtaken` it.
    pub fn failed(&mut self, overtaken: bool, now: Instant) {
        let pause = match self.standing {
            _ if overtaken => self.timings.retry / 20,
            Standing::Leading { .. } => self.timings.retry / 2,
            _ => self.timings.retry,
        };
        (self.plan, self.due) = (Move::Read, now + pause);
    }
}
