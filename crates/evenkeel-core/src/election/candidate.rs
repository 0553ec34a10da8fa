//! One process's part in the election. It goes by the local monotonic clock alone: the times in a Lease are never read.
//!
//! A leader counts its time from when it *sent* a write that was confirmed, and a standby from when it *saw* one. So
//! the leader stops first, as long as the two clocks' rates differ by less than `lease` does from `renew`.

use super::{
    fence::Fence,
    hand_over::Positions,
    lease::{Lease, Write},
    timings::Timings,
    trouble::Trouble,
};
use crate::model::{Error, ErrorKind, Result, Version, upstream::jiff::Timestamp};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// What to do next. There is one request at a time, which is given up at its deadline.
#[derive(Debug)]
pub enum Move {
    /// Until then, or until the watch shows another version.
    Wait(Instant),
    Read {
        deadline: Instant,
    },
    Write {
        write: Write,
        deadline: Instant,
    },
    /// The election is over for this process, which has resigned or else has failed.
    Stop(Result<()>),
}

pub enum Answer {
    Read(Option<Lease>),
    Written(Lease),
    Failed(Error),
    Silence,
}

#[derive(Debug)]
pub enum Notice {
    /// With what the last leader has left, which may be nothing.
    Elected(Positions),
    OtherLeads(String),
    Failing(Error),
    Released,
    NotReleased(Error),
}

enum Standing {
    Standby,
    Leading {
        until: Instant,
    },
    Resigning {
        until: Instant,
    },
    /// For good: its work may have been cut off anywhere.
    Out(Result<()>),
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    Read,
    Write,
}

pub struct Candidate {
    identity: String,
    timings: Timings,
    /// How long a standby may be refused before it gives up, since it would then never lead.
    patience: Duration,
    fence: Arc<Fence>,
    standing: Standing,
    seen: Option<Lease>,
    /// What the watch last showed.
    heard_of: Option<Version>,
    /// Before this, somebody else may believe that they lead.
    taken_until: Instant,
    next: Next,
    due: Instant,
    /// When the last request was sent.
    sent: Instant,
    has_written: bool,
    /// What it leaves when it resigns.
    bequest: Positions,
    trouble: Trouble,
    /// For the driver to take.
    pub notices: Vec<Notice>,
}

impl Candidate {
    pub fn new(identity: String, timings: Timings, patience: Duration, fence: Arc<Fence>, now: Instant) -> Self {
        Self {
            identity,
            timings,
            patience,
            fence,
            standing: Standing::Standby,
            seen: None,
            heard_of: None,
            taken_until: now,
            next: Next::Read,
            due: now,
            sent: now,
            has_written: false,
            bequest: Positions::default(),
            trouble: Trouble::default(),
            notices: Vec::new(),
        }
    }

    /// Who holds the Lease, as far as this process knows. Empty if nobody does.
    pub fn holder(&self) -> &str {
        self.seen.as_ref().map_or("", |lease| &lease.holder)
    }

    /// `time` is only written into the Lease, for people to read.
    pub fn next(&mut self, now: Instant, time: Timestamp) -> Move {
        self.expire(now);
        let limit = match &self.standing {
            Standing::Out(result) => return Move::Stop(result.clone()),
            Standing::Leading { until } | Standing::Resigning { until } => Some(*until),
            Standing::Standby => None,
        };
        let within_limit = |instant: Instant| limit.map_or(instant, |limit| limit.min(instant));
        if now < self.due {
            return Move::Wait(within_limit(self.due));
        }
        self.sent = now;
        let deadline = within_limit(now + self.timings.renew / 2);
        let write = match (self.next, &self.standing, &self.seen) {
            (Next::Read, ..) => return Move::Read { deadline },
            (Next::Write, Standing::Resigning { .. }, Some(seen)) => Write::release(seen, &self.bequest, time),
            (Next::Write, _, seen) => Write::claim(seen.as_ref(), &self.identity, self.timings.lease, time),
        };
        debug_assert!(self.taken_until <= now, "a Lease is claimed that somebody else may still hold");
        self.has_written = true;
        Move::Write { write, deadline }
    }

    /// The watch shows this version. It may lag, so it is only a reason to read.
    pub fn hear_of(&mut self, version: Option<&Version>, now: Instant) {
        let is_news = self.heard_of.as_ref() != version;
        self.heard_of = version.cloned();
        if is_news && version != self.seen.as_ref().map(|lease| &lease.version) {
            (self.next, self.due) = (Next::Read, now);
        }
    }

    /// Its work has ended. A request that is under way is not to be answered.
    pub fn resign(&mut self, positions: Positions, now: Instant) {
        self.fence.close();
        if matches!(self.standing, Standing::Leading { .. }) {
            self.bequest = positions;
        }
        self.standing = match &self.standing {
            Standing::Resigning { .. } | Standing::Out(_) => return,
            // Even a standby may hold it, by a write whose response it never saw.
            _ if self.has_written => Standing::Resigning { until: now + self.timings.renew / 2 },
            _ => Standing::Out(Ok(())),
        };
        (self.next, self.due) = (Next::Read, now);
    }

    pub fn hear(&mut self, answer: Answer, now: Instant) {
        self.expire(now);
        let silence = || Error::new(ErrorKind::Timeout, "the API server did not answer in time; check the network");
        match answer {
            Answer::Read(lease) => self.read(lease, now),
            Answer::Written(lease) => self.written(lease, now),
            Answer::Failed(error) => self.failed(error, now),
            Answer::Silence => self.failed(silence(), now),
        }
    }

    fn expire(&mut self, now: Instant) {
        match self.standing {
            Standing::Leading { until } if until <= now => self.lose(self.trouble.why_it_expired(self.timings.renew)),
            Standing::Resigning { until } if until <= now => {
                self.notices.push(Notice::NotReleased(Error::new(ErrorKind::Timeout, "the API server did not answer")));
                self.standing = Standing::Out(Ok(()));
            }
            _ => {}
        }
    }

    fn lose(&mut self, cause: String) {
        self.fence.close();
        let message = format!("lost the Lease {}: {cause}; a restart joins the election again", self.fence.lease);
        self.standing = Standing::Out(Err(Error::new(ErrorKind::NotLeader, message)));
    }

    fn read(&mut self, lease: Option<Lease>, now: Instant) {
        let is_anothers = |lease: &&Lease| !lease.holder.is_empty() && lease.holder != self.identity;
        if lease != self.seen {
            // Deleting a Lease does not stop its holder, who may have renewed it unseen just before.
            let held = lease.as_ref().or(self.seen.as_ref()).filter(is_anothers);
            self.taken_until = now + held.map(|lease| lease.duration).unwrap_or_default();
        }
        if let Some(Lease { holder, .. }) = lease.as_ref().filter(is_anothers) {
            self.trouble.end();
            if self.holder() != holder {
                self.notices.push(Notice::OtherLeads(holder.clone()));
            }
        }
        let holder = lease.as_ref().map(|lease| &lease.holder);
        match (&self.standing, holder) {
            (Standing::Leading { .. }, Some(holder)) if *holder != self.identity => {
                self.lose(format!("its holder is now {holder:?}"));
            }
            (Standing::Resigning { .. }, _) if holder != Some(&self.identity) => self.standing = Standing::Out(Ok(())),
            _ => {}
        }
        self.seen = lease;
        (self.next, self.due) = match self.taken_until <= now {
            true => (Next::Write, now),
            false => (Next::Read, self.taken_until.min(now + self.timings.retry)),
        };
    }

    /// Nothing but a confirmed claim makes a leader.
    fn written(&mut self, lease: Lease, now: Instant) {
        let until = self.sent + self.timings.renew;
        match self.standing {
            Standing::Standby | Standing::Leading { .. } if until > now => {
                self.fence.open_until(until);
                if matches!(std::mem::replace(&mut self.standing, Standing::Leading { until }), Standing::Standby) {
                    self.notices.push(Notice::Elected(lease.inheritance().unwrap_or_default()));
                }
            }
            Standing::Resigning { .. } => {
                self.notices.push(Notice::Released);
                self.standing = Standing::Out(Ok(()));
            }
            _ => {}
        }
        self.seen = Some(lease);
        self.trouble.end();
        (self.next, self.due) = (Next::Write, self.sent + self.timings.retry);
    }

    /// A claim may have landed all the same, unless another write had overtaken it.
    fn failed(&mut self, error: Error, now: Instant) {
        let overtaken = error.is_stale() || (error.is(ErrorKind::NotFound) && self.seen.is_some());
        let pause = match self.standing {
            // A renewal that was under way has landed.
            Standing::Resigning { .. } if overtaken => Duration::ZERO,
            Standing::Resigning { .. } => {
                self.standing = Standing::Out(Ok(()));
                return self.notices.push(Notice::NotReleased(error));
            }
            _ if overtaken => self.timings.retry / 20,
            Standing::Leading { .. } => self.timings.retry / 2,
            _ => self.timings.retry,
        };
        (self.next, self.due) = (Next::Read, now + pause);
        if !overtaken {
            self.suffer(error, now);
        }
    }

    fn suffer(&mut self, error: Error, now: Instant) {
        if self.trouble.note(error.clone(), now) {
            self.notices.push(Notice::Failing(error));
        }
        if let (Standing::Standby, Some(error)) = (&self.standing, self.trouble.reason_to_give_up(self.patience, now)) {
            self.standing = Standing::Out(Err(error));
        }
    }
}
