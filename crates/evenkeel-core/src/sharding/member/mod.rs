//! One replica's part in sharding. As in the election, it goes by its own monotonic clock alone.
//!
//! A replica counts its time from when it *sent* a write that was confirmed, and the others from when they *saw* one.

mod hearing;
mod planning;

use super::{
    fences::Fences,
    holdings::Holdings,
    table::{Table, Terms},
};
use crate::{
    election::{Lease, Move, Positions, Timings, Trouble},
    model::{Error, ErrorKind, HashMap, Result, shard::Buckets, upstream::jiff::Timestamp},
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

#[derive(Debug)]
pub enum Notice {
    /// They are served once [`Member::caught_up`] is told the batch. Without a position, a watch must list again.
    Arrived {
        batch: u64,
        buckets: Buckets,
        watches: Positions,
    },
    Elected,
    /// A replica that does not shard holds the Lease.
    Waiting(String),
    /// Replicas hold it that shard on other terms, for this reason.
    Disagrees(String),
    Failing(Error),
    Left,
}

enum Standing {
    Outside,
    Inside {
        until: Instant,
        epoch: String,
    },
    /// For good: its work may have been cut off anywhere.
    Out(Result<()>),
}

/// A write, and what follows if it is confirmed.
struct Plan {
    /// `None` releases the Lease.
    table: Option<Table>,
    claimed: Buckets,
    watches: Positions,
}

pub struct Member {
    identity: String,
    terms: Terms,
    timings: Timings,
    /// How long it may be refused before it gives up on joining.
    patience: Duration,
    fences: Arc<Fences>,
    random: fastrand::Rng,
    standing: Standing,
    holdings: Holdings,
    leads: bool,
    has_stepped_down: bool,
    is_leaving: bool,
    /// All its work has ended, and this is when it stops trying to say so.
    resigns_by: Option<Instant>,

    seen: Option<Lease>,
    /// That of `seen`, if this replica can join it.
    table: Option<Table>,
    /// Before this, somebody whom the Lease does not show in our table may be at work.
    unsafe_until: Instant,
    /// The duration of the last Lease that was seen held, if it has been deleted since.
    deleted: Option<Duration>,
    /// Each replica's last beat, and when that runs out.
    beats: HashMap<String, (u64, Instant)>,

    must_read: bool,
    /// No request leaves before this.
    paused_until: Instant,
    renew_at: Instant,
    /// The last request's.
    sent: Instant,
    writes: u64,
    plan: Option<Plan>,
    trouble: Trouble,
    /// For the driver to take.
    pub notices: Vec<Notice>,
    /// The last holder or reason that it has told of.
    waits_because: Option<String>,
}

impl Member {
    pub fn new(
        (identity, terms): (String, Terms),
        (timings, patience): (Timings, Duration),
        fences: Arc<Fences>,
        random: fastrand::Rng,
        now: Instant,
    ) -> Self {
        Self {
            identity,
            terms,
            timings,
            patience,
            fences,
            random,
            standing: Standing::Outside,
            holdings: Holdings::default(),
            leads: false,
            has_stepped_down: false,
            is_leaving: false,
            resigns_by: None,
            seen: None,
            table: None,
            unsafe_until: now,
            deleted: None,
            beats: HashMap::default(),
            must_read: true,
            paused_until: now,
            renew_at: now,
            sent: now,
            writes: 0,
            plan: None,
            trouble: Trouble::default(),
            notices: Vec::new(),
            waits_because: None,
        }
    }

    /// Those in which runs may start.
    pub fn serving(&self) -> Buckets {
        self.holdings.serving
    }

    /// Those that are to be [closed](Member::close) once no run is under way in them.
    pub fn draining(&self) -> Buckets {
        self.holdings.draining - self.holdings.closed
    }

    /// Each replica with its buckets, as far as this one knows.
    pub fn replicas(&self) -> Vec<(String, Buckets)> {
        self.table.iter().flat_map(|it| &it.replicas).map(|(name, it)| (name.clone(), it.buckets)).collect()
    }

    /// Who runs what is not sharded. Empty if nobody does.
    pub fn leader(&self) -> &str {
        match &self.table {
            Some(table) => table.leader.as_deref().unwrap_or_default(),
            None => self.seen.as_ref().map_or("", |lease| &lease.holder),
        }
    }

    #[cfg(test)]
    pub(super) fn has_seen_it_held(&self) -> bool {
        self.seen.as_ref().is_some_and(|lease| !lease.holder.is_empty())
    }

    /// The caches show all that the last holders of this batch had confirmed.
    pub fn caught_up(&mut self, batch: u64) {
        self.holdings.caught_up(batch);
        if let Standing::Inside { until, .. } = self.standing {
            self.fences.open(self.holdings.serving, until);
        }
    }

    /// No run is under way in these, so nothing more is written for them.
    pub fn close(&mut self, buckets: Buckets) {
        self.holdings.closed = self.holdings.closed | buckets;
        self.fences.close(buckets);
    }

    /// `watches` were taken after [`Member::close`].
    pub fn drained(&mut self, buckets: Buckets, watches: Positions) {
        self.holdings.drained(buckets & self.holdings.draining, watches);
    }

    /// The process begins to stop. Each bucket is handed over when it has drained.
    pub fn leave(&mut self) {
        self.is_leaving = true;
        self.holdings.keep(0);
    }

    /// What is not sharded has ended, so a stuck run need not keep that from another replica.
    pub fn step_down(&mut self) {
        self.leave();
        self.fences.leader.close();
        (self.leads, self.has_stepped_down) = (false, true);
    }

    /// All its work has ended.
    pub fn resign(&mut self, now: Instant) {
        self.leave();
        self.fences.close_all();
        self.holdings.draining = Buckets::NONE;
        self.resigns_by.get_or_insert(now + self.timings.renew / 2);
        self.paused_until = now;
    }

    /// `time` is only written into the Lease, for people to read.
    pub fn next(&mut self, now: Instant, time: Timestamp) -> Move {
        self.expire(now);
        let limit = match &self.standing {
            Standing::Out(result) => return Move::Stop(result.clone()),
            Standing::Inside { until, .. } => self.resigns_by.or(Some(*until)),
            Standing::Outside => self.resigns_by,
        };
        let within_limit = |instant: Instant| limit.map_or(instant, |limit| limit.min(instant));
        if now < self.paused_until {
            return Move::Wait(within_limit(self.paused_until));
        }
        let deadline = within_limit(now + self.timings.renew / 2);
        let plan = if self.must_read { None } else { self.plan(now) };
        let is_due = now >= self.renew_at;
        let (has_a_plan, plan) = (plan.is_some(), plan.filter(|plan| is_due || plan.table != self.table));
        match plan.and_then(|plan| Some((self.write_of(&plan, time)?, plan))) {
            Some((write, plan)) => {
                (self.sent, self.writes, self.plan) = (now, self.writes + 1, Some(plan));
                Move::Write { write, deadline }
            }
            _ if self.has_left() => {
                self.notices.extend((self.writes > 0).then_some(Notice::Left));
                self.standing = Standing::Out(Ok(()));
                Move::Stop(Ok(()))
            }
            None if !has_a_plan && (is_due || self.must_read) => Move::Read { deadline },
            _ => {
                let ends = self.beats.values().map(|(_, end)| *end).chain([self.unsafe_until]).filter(|end| *end > now);
                Move::Wait(within_limit(ends.fold(self.renew_at, Instant::min)))
            }
        }
    }

    fn is_listed(&self) -> bool {
        self.table.as_ref().is_some_and(|table| table.replicas.contains_key(&self.identity))
    }

    /// Even one that was never confirmed may be listed, by a write whose response it never saw.
    fn has_left(&self) -> bool {
        self.resigns_by.is_some() && (self.writes == 0 || (!self.must_read && !self.is_listed()))
    }

    fn expire(&mut self, now: Instant) {
        match (&self.standing, self.resigns_by) {
            (Standing::Out(_), _) => {}
            (_, Some(limit)) if limit <= now => self.standing = Standing::Out(Ok(())),
            (Standing::Inside { until, .. }, None) if *until <= now => {
                self.lose(&self.trouble.why_it_expired(self.timings.renew));
            }
            _ => {}
        }
    }

    fn lose(&mut self, cause: &str) {
        self.fences.close_all();
        self.holdings = Holdings::default();
        let message =
            format!("lost its part of the Lease {}: {cause}; a restart joins again", self.fences.member.lease);
        self.standing = Standing::Out(Err(Error::new(ErrorKind::NotLeader, message)));
    }
}
