//! One replica's part in sharding. As in the election, it goes by its own monotonic clock alone.
//!
//! A replica counts its time from when it *sent* a write that was confirmed, and the others from when they *saw* one.

use super::{
    fences::Fences,
    holdings::Holdings,
    table::{HOLDER, Replica, Table, Terms},
};
use crate::{
    election::{Answer, Lease, Move, Positions, Timings, Trouble, Write},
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

    /// What the Lease should say now. `None` if it is not this replica's to write.
    fn plan(&mut self, now: Instant) -> Option<Plan> {
        let is_inside = matches!(self.standing, Standing::Inside { .. });
        if self.is_leaving && !self.is_listed() && (!is_inside || self.resigns_by.is_some()) {
            return None;
        }
        let is_safe = self.unsafe_until <= now;
        let epoch = || format!("{}-{}", self.identity, self.writes);
        let mut table = match &self.table {
            Some(table) => table.clone(),
            None if is_safe => Table::new(self.terms.clone(), epoch(), false),
            None if is_inside => Table::new(self.terms.clone(), epoch(), true),
            None => return None,
        };
        table.settling &= !is_safe;
        let silent = self.beats.iter().filter(|(name, (_, end))| *end <= now && **name != self.identity);
        silent.for_each(|(name, _)| table.remove(name));
        self.holdings.handed.clone().into_iter().for_each(|handed| table.hand_over(handed));
        if self.resigns_by.is_some() {
            table.remove(&self.identity);
            let table = Some(table).filter(|table| !table.replicas.is_empty() || table.settling);
            return Some(Plan { table, claimed: Buckets::NONE, watches: Positions::default() });
        }
        Some(self.take_part_in(table))
    }

    fn take_part_in(&mut self, mut table: Table) -> Plan {
        let beat = table.replicas.get(&self.identity).map_or(0, |own| own.beat);
        let seconds = self.timings.lease.as_secs_f64().ceil() as u64;
        let own = |buckets| Replica { beat, seconds, buckets, leaving: self.is_leaving };
        table.replicas.insert(self.identity.clone(), own(self.holdings.all()));
        // Only an edit by hand names a leader that is no replica.
        table.leader.take_if(|leader| !table.replicas.contains_key(leader));
        if self.leads || (table.leader.is_none() && !table.settling && !self.is_leaving) {
            table.leader = Some(self.identity.clone());
        }
        table.leader.take_if(|leader| self.has_stepped_down && *leader == self.identity);
        let mut claimed = Buckets::NONE;
        if !table.settling {
            let share = table.share_of(&self.identity);
            self.holdings.keep(share);
            claimed = table.free().lowest(share.saturating_sub(self.holdings.all().len()));
            table.replicas.insert(self.identity.clone(), own(self.holdings.all() | claimed));
        }
        let watches = table.take_over(claimed).unwrap_or_default();
        Plan { table: Some(table), claimed, watches }
    }

    fn write_of(&self, plan: &Plan, time: Timestamp) -> Option<Write> {
        let (Some(table), seen) = (&plan.table, self.seen.as_ref()) else {
            return Some(Write::release(self.seen.as_ref()?, &Positions::default(), time).with_shards(None));
        };
        let mut table = table.clone();
        table.replicas.get_mut(&self.identity).into_iter().for_each(|own| own.beat = self.writes + 1);
        // A replica that does not shard must wait for the slowest, and for those whom a deletion has hidden.
        let hidden = self.deleted.or(seen.map(|lease| lease.duration)).filter(|_| table.settling);
        let durations = table.replicas.values().map(|replica| Duration::from_secs(replica.seconds)).chain(hidden);
        let duration = durations.max().unwrap_or(self.timings.lease);
        Some(Write::claim(seen, HOLDER, duration, time).with_shards(Some(table.to_annotation())))
    }

    /// The watch shows this. It may lag, which the condition of a write makes harmless.
    pub fn hear_of(&mut self, lease: Option<Lease>, now: Instant) {
        self.expire(now);
        let number = |lease: &Option<Lease>| lease.as_ref().and_then(|lease| lease.version.number());
        match (&lease, &self.seen) {
            (None, Some(_)) => self.must_read = true,
            (Some(_), Some(_)) if number(&lease) > number(&self.seen) => self.see(lease, now),
            (Some(_), None) => self.must_read = true,
            _ => {}
        }
    }

    pub fn hear(&mut self, answer: Answer, now: Instant) {
        self.expire(now);
        let plan = self.plan.take();
        let silence = || Error::new(ErrorKind::Timeout, "the API server did not answer in time; check the network");
        match answer {
            _ if matches!(self.standing, Standing::Out(_)) => {}
            Answer::Read(lease) => {
                self.must_read = false;
                self.see(lease, now);
                // One that only looks on.
                if self.plan(now).is_none() {
                    self.trouble.end();
                    self.renew_at = now + self.timings.retry;
                }
            }
            Answer::Written(lease) => plan.into_iter().for_each(|plan| self.written(lease.clone(), plan, now)),
            Answer::Failed(error) => self.failed(error, now),
            Answer::Silence => self.failed(silence(), now),
        }
    }

    /// Nothing but a confirmed write gives a bucket.
    fn written(&mut self, lease: Lease, Plan { table, claimed, watches }: Plan, now: Instant) {
        let until = self.sent + self.timings.renew;
        self.trouble.end();
        self.renew_at = self.sent + self.timings.retry;
        self.holdings.forget_handed_but(Buckets::ALL - claimed);
        if let Some(table) = table.filter(|_| until > now && self.resigns_by.is_none()) {
            let leads = table.leader.as_ref() == Some(&self.identity) && !self.has_stepped_down;
            self.standing = Standing::Inside { until, epoch: table.epoch };
            self.fences.member.open_until(until);
            self.fences.open(self.holdings.fenced(), until);
            if leads {
                self.fences.leader.open_until(until);
                self.notices.extend((!std::mem::replace(&mut self.leads, true)).then_some(Notice::Elected));
            }
            if !claimed.is_empty() && !self.is_leaving {
                self.notices.push(Notice::Arrived { batch: self.holdings.arrive(claimed), buckets: claimed, watches });
            }
        }
        self.see(Some(lease), now);
    }

    fn see(&mut self, lease: Option<Lease>, now: Instant) {
        if lease == self.seen {
            return;
        }
        let (table, disagreement) = match lease.as_ref().and_then(|lease| Table::on(lease, &self.terms)) {
            Some(Ok(table)) => (Some(table), None),
            Some(Err(reason)) => (None, Some(reason)),
            None => (None, None),
        };
        let held = lease.as_ref().filter(|lease| !lease.holder.is_empty());
        // Deleting a Lease does not stop its holders, who may have renewed it unseen just before.
        let last_held = self.seen.as_ref().filter(|lease| !lease.holder.is_empty()).map(|lease| lease.duration);
        self.deleted = last_held.filter(|_| lease.is_none());
        let duration = self.deleted.or(held.map(|lease| lease.duration)).unwrap_or_default();
        self.unsafe_until = match (&table, &self.table) {
            (Some(new), Some(old)) if new.epoch == old.epoch => self.unsafe_until,
            (Some(new), _) if !new.settling => now,
            _ => now + duration,
        };
        let notice = if disagreement.is_some() { Notice::Disagrees } else { Notice::Waiting };
        let reason = disagreement.or(held.filter(|_| table.is_none()).map(|lease| lease.holder.clone()));
        if reason != self.waits_because && matches!(self.standing, Standing::Outside) {
            self.notices.extend(reason.clone().map(notice));
        }
        self.waits_because = reason;
        (self.seen, self.table) = (lease, table);
        self.note_beats(now);
        self.holdings.forget_handed_but(self.table.as_ref().map_or(Buckets::NONE, |it| it.held_by(&self.identity)));
        if let Some(cause) = self.reason_to_stop() {
            self.lose(&cause);
        }
    }

    fn note_beats(&mut self, now: Instant) {
        let replicas = self.table.iter().flat_map(|table| &table.replicas);
        let beats = replicas.map(|(name, Replica { beat, seconds, .. })| {
            let known = self.beats.get(name).filter(|(last, _)| last == beat).copied();
            (name.clone(), known.unwrap_or((*beat, now + Duration::from_secs((*seconds).min(i32::MAX as u64)))))
        });
        self.beats = beats.collect();
    }

    /// Whether the Lease belies what this replica holds.
    fn reason_to_stop(&self) -> Option<String> {
        let (Standing::Inside { epoch, .. }, None) = (&self.standing, self.resigns_by) else { return None };
        let lease = self.seen.as_ref()?;
        let Some(table) = &self.table else {
            return Some(match self.waits_because.as_ref().filter(|_| lease.holder == HOLDER) {
                Some(reason) => format!("it now shows other replicas, or has been edited: {reason}"),
                None => format!("its holder is now {:?}", lease.holder),
            });
        };
        let (listed, held) = (table.held_by(&self.identity), self.holdings.all());
        let may_return = table.epoch != *epoch && table.settling && (held - table.free() - listed).is_empty();
        let is_listed = self.is_listed() && (held - listed).is_empty();
        let has_rival = self.leads && table.leader.as_ref().is_some_and(|leader| *leader != self.identity);
        (has_rival || !(is_listed || may_return)).then(|| "other replicas have taken its place".into())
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

    /// The write may have landed all the same, unless another had overtaken it.
    fn failed(&mut self, error: Error, now: Instant) {
        let overtaken = error.is_stale() || (error.is(ErrorKind::NotFound) && self.seen.is_some());
        // By lot, or those who have just collided would again.
        let pause =
            if overtaken { self.timings.retry.mul_f64(self.random.f64() / 40.0) } else { self.timings.retry / 2 };
        (self.must_read, self.paused_until) = (true, now + pause);
        if overtaken {
            return;
        }
        if self.trouble.note(error.clone(), now) {
            self.notices.push(Notice::Failing(error));
        }
        if let (Standing::Outside, Some(error)) = (&self.standing, self.trouble.reason_to_give_up(self.patience, now)) {
            self.standing = Standing::Out(Err(error));
        }
    }
}
