//! Listing, watching, and healing whatever breaks.

use super::{
    messages::{Answer, Notice, Order},
    mirror::Mirror,
    served::Served,
};
use crate::{
    model::{
        Error, ErrorKind, Freshness, Version,
        backoff::{PERSISTENT, REMINDER},
    },
    object::decode::is_built_in,
    store::{Evidence, Mark, Table},
};
use std::time::{Duration, Instant};

/// A relist compares contents, and so catches a restore that no version gave away.
const RELIST_PERIOD: Duration = Duration::from_secs(3600);
/// On a kind that nobody writes, the position never passes the absences that live reads leave in the overlay.
const LARGEST_OVERLAY: usize = 10_000;
/// A watch that ends sooner has achieved nothing, and one that stays open longer counts as progress.
const BRIEF_WATCH: Duration = Duration::from_millis(500);
const LONG_WATCH: Duration = Duration::from_secs(10);
/// How often, and after how long at first, discovery is asked again when it still has a kind whose CRD has gone.
const RECHECKS: u32 = 5;
const FIRST_RECHECK: Duration = Duration::from_millis(100);

enum Phase {
    List {
        reason: &'static str,
    },
    /// The connection broke. A watch never reports that the cluster went back, so ask before resuming.
    CheckForRestore,
    /// A consistent list was older than the store. That is a restore only if a second look agrees.
    ConfirmRestore {
        listed: Table,
        version: Version,
        mark: Mark,
    },
    CheckServed {
        not_found: Error,
        rechecks: u32,
    },
    Watch,
}

/// Pages cost the server and us less time, so a list is streamed only once pages have proved too slow for the
/// history that the server keeps. A streamed list has no token to expire, and no gap before its watch.
#[derive(Clone, Copy, PartialEq)]
enum Streaming {
    Unneeded,
    Needed,
    Refused,
}

/// A watch that has been ordered.
struct Stream {
    ordered: Instant,
    /// When the server was asked to end it. `None` for a streamed list.
    lifetime: Option<Duration>,
    /// When it began to deliver events.
    flowing: Option<Instant>,
}

pub struct Reflector {
    /// How long the server may be silent.
    timeout: Duration,
    random: fastrand::Rng,
    phase: Phase,
    /// A wait that comes before the phase goes on.
    pause: Option<Order>,
    /// Of the last order.
    mark: Mark,
    stream: Option<Stream>,
    streaming: Streaming,
    list_is_consistent: bool,
    /// The request for a relist that the present list will meet.
    serving: u64,
    relist_at: Option<Instant>,
    /// In a row, with no real progress between them.
    failures: u32,
    /// Nothing has happened since the last list: neither progress nor a fault other than expiry.
    just_listed: bool,
    reported: Option<(ErrorKind, Instant)>,
    /// For the driver to take.
    pub notices: Vec<Notice>,
}

impl Reflector {
    pub fn new(timeout: Duration, random: fastrand::Rng) -> Self {
        Self {
            timeout,
            random,
            phase: Phase::List { reason: "the cache is new" },
            pause: None,
            mark: Mark::default(),
            stream: None,
            streaming: Streaming::Unneeded,
            list_is_consistent: false,
            serving: 0,
            relist_at: None,
            failures: 0,
            just_listed: false,
            reported: None,
            notices: Vec::new(),
        }
    }

    /// A watch or a wait is to be left once more relists than this are wanted.
    pub fn serving(&self) -> u64 {
        self.serving
    }

    /// Whether a streamed list has been taken in, so that the events after it are wanted.
    pub fn is_watching(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.flowing.is_some())
    }

    pub fn next(&mut self, mirror: &Mirror, now: Instant) -> Order {
        self.stream = None;
        if let Some(pause) = self.pause.take() {
            return pause;
        }
        if matches!(self.phase, Phase::CheckForRestore | Phase::Watch)
            && let Some(reason) = self.reason_to_relist(mirror, now)
        {
            self.phase = Phase::List { reason };
        }
        self.mark = mirror.store.mark();
        match (&self.phase, mirror.store.position()) {
            (Phase::List { reason }, _) => self.order_list(reason, mirror, now),
            (Phase::CheckForRestore | Phase::ConfirmRestore { .. }, _) => Order::CheckForRestore,
            (Phase::CheckServed { .. }, _) => Order::CheckServed,
            (Phase::Watch, None) => self.order_list("there is no position to watch from", mirror, now),
            (Phase::Watch, Some(position)) => {
                // A quiet kind sends nothing, not even bookmarks. So the server is told to end the watch before we
                // would take it for dead, and only a dead connection stays silent for longer.
                let seconds = self.timeout.min(RELIST_PERIOD).mul_f64(0.7 + self.random.f64() / 5.0).as_secs();
                self.stream =
                    Some(Stream { ordered: now, lifetime: Some(Duration::from_secs(seconds)), flowing: None });
                self.phase = Phase::CheckForRestore;
                Order::Watch { from: position.clone(), seconds }
            }
        }
    }

    fn reason_to_relist(&self, mirror: &Mirror, now: Instant) -> Option<&'static str> {
        if mirror.health.relists.wanted > self.serving {
            Some("a reader needs the present state")
        } else if self.relist_at.is_some_and(|due| due <= now) {
            Some("an hour has passed")
        } else if mirror.store.overlay_len() > LARGEST_OVERLAY && self.failures == 0 && !self.just_listed {
            Some("the overlay is crowded")
        } else {
            None
        }
    }

    fn order_list(&mut self, reason: &'static str, mirror: &Mirror, now: Instant) -> Order {
        self.notices.push(Notice::Listing { reason });
        self.phase = Phase::List { reason };
        self.serving = mirror.health.relists.wanted;
        self.just_listed = true;
        let is_first = !mirror.health.has_listed && self.serving == 0 && self.streaming != Streaming::Needed;
        let freshness = if is_first { mirror.first_list.clone() } else { Freshness::Latest };
        self.list_is_consistent = freshness == Freshness::Latest;
        if self.streaming == Streaming::Needed {
            self.stream = Some(Stream { ordered: now, lifetime: None, flowing: None });
            return Order::StreamList;
        }
        Order::List(freshness)
    }

    pub fn hear(&mut self, mirror: &mut Mirror, answer: Answer, now: Instant) {
        match answer {
            Answer::Put(record) => mirror.store.put(record, &mut mirror.steps),
            Answer::Deleted(key, version) => mirror.store.remove(&key, version, &mut mirror.steps),
            Answer::Bookmark(version) => mirror.store.bookmark(version, &mut mirror.steps),
            Answer::Listed(listed, version) => return self.listed(mirror, listed, version, now),
            Answer::LatestVersion(version) => return self.checked_for_restore(mirror, &version, now),
            Answer::Served(served) => return self.checked_served(mirror, served, now),
            Answer::Opened if matches!(self.phase, Phase::List { .. }) => return,
            Answer::Opened => return self.watch_flows(mirror, now),
            Answer::Ended => return self.watch_ended(mirror, now),
            Answer::Interrupted => return,
            Answer::NeedsJson(error) => return self.notices.push(Notice::NeedsJson(error)),
            Answer::Failed(error) => return self.failed(mirror, error, now),
        }
        debug_assert!(self.is_watching(), "an event came before its watch had a position");
        mirror.health.heard = Some(now);
        mirror.note_progress();
        self.progress();
    }

    fn progress(&mut self) {
        (self.failures, self.just_listed) = (0, false);
    }

    fn listed(&mut self, mirror: &mut Mirror, listed: Table, version: Version, now: Instant) {
        if self.list_is_consistent && mirror.store.went_back(&self.mark, Evidence::Listed(&version)) {
            self.phase = Phase::ConfirmRestore { listed, version, mark: self.mark };
            return;
        }
        self.notices.push(Notice::Listed { objects: listed.records(None).count(), version: version.clone() });
        let unloaded = if mirror.has_audience { Some(listed) } else { mirror.store.load(listed, &version) };
        if let Some(listed) = unloaded {
            mirror.store.relist(listed, version, &mut mirror.steps);
        }
        self.finish_list(mirror, self.mark, now);
        if self.stream.is_some() {
            self.phase = Phase::CheckForRestore;
            self.watch_flows(mirror, now);
        }
    }

    fn finish_list(&mut self, mirror: &mut Mirror, mark: Mark, now: Instant) {
        let health = &mut mirror.health;
        if self.list_is_consistent {
            mirror.store.revive(&mark, &mut mirror.steps);
            mirror.store.resolve_all(&mark);
            health.relists.met = self.serving;
        }
        health.relists.count += u64::from(health.has_listed || health.kind_is_gone);
        (health.has_listed, health.kind_is_gone, health.heard) = (true, false, Some(now));
        health.serial += 1;
        mirror.doubt_early_absences();
        mirror.note_progress();
        self.relist_at = Some(now + RELIST_PERIOD.mul_f64(0.9 + self.random.f64() / 5.0));
        self.phase = Phase::Watch;
    }

    fn checked_for_restore(&mut self, mirror: &mut Mirror, latest: &Version, now: Instant) {
        let mark = if let Phase::ConfirmRestore { mark, .. } = &self.phase { mark } else { &self.mark };
        let went_back = mirror.store.went_back(mark, Evidence::Listed(latest));
        match self.phase {
            Phase::ConfirmRestore { .. } if went_back => self.follow_restore(mirror, now),
            Phase::ConfirmRestore { .. } => {
                let message =
                    format!("a list of `{}` was older than the cache; check any proxy in between", mirror.spec);
                self.failed(mirror, Error::new(ErrorKind::Unavailable, message), now);
            }
            _ if went_back => self.phase = Phase::List { reason: "the cluster seems to have gone back in time" },
            _ => self.phase = Phase::Watch,
        }
    }

    fn follow_restore(&mut self, mirror: &mut Mirror, now: Instant) {
        if let Phase::ConfirmRestore { listed, version, mark } = std::mem::replace(&mut self.phase, Phase::Watch) {
            self.notices.push(Notice::Restored);
            mirror.store.reset(listed, version, &mut mirror.steps);
            self.finish_list(mirror, mark, now);
        }
    }

    fn watch_flows(&mut self, mirror: &mut Mirror, now: Instant) {
        if let Some(stream) = &mut self.stream {
            stream.flowing = Some(now);
        }
        let health = &mut mirror.health;
        health.serial += u64::from(health.error.is_some() || !health.established);
        (health.error, health.established, health.heard) = (None, true, Some(now));
        if self.reported.take().is_some() {
            self.notices.push(Notice::Recovered);
        }
    }

    fn watch_ended(&mut self, mirror: &mut Mirror, now: Instant) {
        let Some(Stream { ordered, lifetime, flowing }) = self.stream.take() else { return };
        let lasted = now - ordered;
        if flowing.is_none() {
            // The server has never marked the end of the list.
            self.streaming = Streaming::Refused;
        } else if lasted < BRIEF_WATCH && self.failures > 0 {
            let message = format!("cannot watch `{}`: the server ended it at once", mirror.spec);
            self.failed(mirror, Error::new(ErrorKind::Unavailable, message), now);
        } else if lasted < BRIEF_WATCH {
            self.failures = 1;
        } else {
            self.progress();
            // An early end may be a server that is shutting down, and the next one may have been restored.
            if lifetime.is_some_and(|lifetime| lasted >= lifetime) {
                self.phase = Phase::Watch;
            }
        }
    }

    fn failed(&mut self, mirror: &mut Mirror, error: Error, now: Instant) {
        let stream = self.stream.take();
        if stream.as_ref().and_then(|stream| stream.flowing).is_some_and(|since| now - since > LONG_WATCH) {
            self.progress();
        }
        // Credentials that are being rotated say nothing of the request.
        let is_refusal =
            !error.is_passing() && !matches!(error.kind(), ErrorKind::UnknownKind | ErrorKind::Unauthorized);
        match (&self.phase, stream) {
            // A server without streaming lists refuses at once or in the stream, or never marks the end.
            (Phase::List { .. }, Some(_))
                if matches!(error.code(), Some(400 | 422 | 500)) || error.is(ErrorKind::Timeout) =>
            {
                self.streaming = Streaming::Refused;
            }
            // The watch after a streamed list outlasts our patience with a quiet kind, by design.
            (_, Some(Stream { lifetime: None, .. })) if error.is(ErrorKind::Timeout) => {}
            (Phase::ConfirmRestore { .. }, _) if is_refusal => return self.follow_restore(mirror, now),
            (Phase::CheckForRestore, None) if is_refusal => {
                self.phase = Phase::List { reason: "the check for a restore was refused" };
            }
            // History runs out now and then, and after each restart. That is no reason to wait.
            _ if error.is(ErrorKind::Expired) && !self.just_listed => {
                self.phase = Phase::List { reason: "the server's history has run out" };
            }
            _ if error.is(ErrorKind::UnknownKind) && may_turn_out_gone(mirror) => {
                self.phase = Phase::CheckServed { not_found: error.clone(), rechecks: 0 };
            }
            _ => return self.back_off(mirror, error, now),
        }
        self.notices.push(Notice::Hiccup(error));
    }

    fn checked_served(&mut self, mirror: &mut Mirror, served: Served, now: Instant) {
        let Phase::CheckServed { not_found, rechecks } = &mut self.phase else { return };
        if served.may_be_settling() && *rechecks < RECHECKS {
            let delay = FIRST_RECHECK * (1 << *rechecks);
            *rechecks += 1;
            self.pause = Some(Order::Wait { at_least: delay, at_most: delay });
            return;
        }
        let not_found = not_found.clone();
        mirror.health.kind_is_gone = served.proves_gone(mirror.is_empty());
        if mirror.health.kind_is_gone {
            // What was learned after the question may be from the next CRD.
            let version = Version::numbered(self.mark.high_water().max(mirror.store.reached()));
            mirror.store.relist(Table::default(), version, &mut mirror.steps);
            mirror.store.resolve_all(&self.mark);
        }
        self.back_off(mirror, not_found, now);
    }

    fn back_off(&mut self, mirror: &mut Mirror, error: Error, now: Instant) {
        let (kind, is_first) = (error.kind(), self.failures == 0);
        let at_least = error.retry_after().unwrap_or_default();
        let at_most = PERSISTENT.delay(self.failures, &mut self.random).max(at_least);
        self.pause = Some(Order::Wait { at_least, at_most });
        self.failures += 1;
        self.just_listed &= kind == ErrorKind::Expired;
        if kind == ErrorKind::Expired && self.streaming == Streaming::Unneeded {
            self.streaming = Streaming::Needed;
        }
        let position_is_void = matches!(kind, ErrorKind::Expired | ErrorKind::UnknownKind | ErrorKind::TaskFailed);
        if position_is_void || !matches!(self.phase, Phase::CheckForRestore | Phase::Watch) {
            self.phase = Phase::List { reason: "the last attempt failed" };
        }
        // These are routine once: a list outlasts the history, and the server warms its own cache of a new CRD.
        let is_warming = error.code() == Some(429) && at_least <= Duration::from_secs(1);
        if is_first && (kind == ErrorKind::Expired || is_warming) {
            return self.notices.push(Notice::Hiccup(error));
        }
        let health = &mut mirror.health;
        (health.error, health.relists.failed) = (Some(error.clone()), self.serving);
        health.failures += 1;
        health.serial += 1;

        let expected = mirror.is_optional && health.kind_is_gone && kind == ErrorKind::UnknownKind;
        let is_known = self.reported.is_some_and(|(known, at)| known == kind && (expected || now - at <= REMINDER));
        if is_known {
            return self.notices.push(Notice::Hiccup(error));
        }
        self.reported = Some((kind, now));
        self.notices.push(if expected { Notice::KindIsGone } else { Notice::Failing(error) });
    }
}

/// Whether proof that the kind does not exist would change what readers see. A built-in kind never empties.
fn may_turn_out_gone(mirror: &Mirror) -> bool {
    match mirror.health.has_listed {
        _ if mirror.is_gone() => false,
        true => !is_built_in(&mirror.spec.kind),
        false => mirror.is_optional,
    }
}
