//! What a replica makes of an answer, and of what the watch shows.

use super::{Member, Notice, Plan, Standing};
use crate::{
    election::{Answer, Lease},
    model::{Error, ErrorKind, shard::Buckets},
    sharding::table::{HOLDER, Replica, Table},
};
use std::time::{Duration, Instant};

impl Member {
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
