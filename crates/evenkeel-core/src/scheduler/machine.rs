use super::{
    backlog::Gap,
    ending::Ending,
    messages::{Cause, Ended, Mapped, Notice, Opinion, Started},
    pace::{Hold, Pace, explain},
    queue::{Lane, Queue, Slot, Stage},
    workers::Workers,
};
use crate::{
    journal::{Interest, Report},
    model::{
        CacheId, HashMap, Key, Kind,
        backoff::Backoff,
        pacer::Rate,
        shard::{Buckets, bucket_of},
    },
    object::Record,
    tracker::{Interests, Judgement, News, Route, Subscriptions},
};
use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

/// Conflicts are quiet until this many come in a row.
const QUIET_CONFLICTS: u32 = 10;
const SLOWED_REPORT_PERIOD: Duration = Duration::from_secs(300);
/// An object counts as slowed between its holds too, and so for this long after each.
const STILL_SLOWED: Duration = Duration::from_secs(10);

/// What a controller has declared.
pub struct Rules {
    pub kind: Kind,
    pub primaries: CacheId,
    /// The caches whose objects wake their owners.
    pub owned: Vec<CacheId>,
    pub finalizer: Option<String>,
    pub manager: String,
    pub workers: usize,
    pub backoff: Backoff,
    pub retry_rate: Rate,
    pub period: Duration,
}

pub struct Scheduler {
    rules: Rules,
    primaries: HashMap<Key, Primary>,
    workers: Workers,
    // These four only find primaries. All that is known of one is in its record.
    queue: Queue,
    interests: Interests,
    running: BTreeSet<(Instant, Key)>,
    slowed: BTreeSet<(Instant, Key)>,
    /// For the driver to take.
    pub notices: Vec<Notice>,
}

#[derive(Default)]
struct Primary {
    slot: Slot,
    subscriptions: Subscriptions,
    pace: Pace,
    run: Option<Run>,
    slowed: Option<Slowed>,
}

struct Run {
    since: Instant,
    /// The primary has left the cache, and is forgotten when this run ends.
    went: Option<Arc<Record>>,
    /// Another has taken its name since, and will start afresh.
    successor: Option<Arc<News>>,
}

struct Slowed {
    until: Instant,
    reported: Instant,
}

/// How busy a controller is.
pub struct Load {
    pub primaries: usize,
    pub running: usize,
    /// Those of them that wait without a worker.
    pub aside: usize,
    pub slowed: usize,
    pub queued_live: usize,
    pub queued_routine: usize,
    pub retries_waiting: usize,
    /// How many objects have ever been put in the queue.
    pub adds: u64,
    pub oldest_wait: Duration,
    pub longest_run: Duration,
    /// The summed age of the runs under way.
    pub unfinished: Duration,
}

/// Where one primary stands.
pub struct PrimaryState {
    pub position: &'static str,
    pub timer: Option<(Instant, Cause)>,
    pub slowed: bool,
    pub waits_on: Vec<Interest>,
}

impl Scheduler {
    pub fn new(rules: Rules, random: fastrand::Rng) -> Self {
        let queue = Queue::new(rules.primaries, rules.backoff, rules.retry_rate, rules.period, random);
        let (primaries, interests, running, slowed, notices) = Default::default();
        Self { workers: Workers::new(rules.workers), rules, primaries, queue, interests, running, slowed, notices }
    }

    /// Takes the primaries that the cache holds when the controller starts.
    pub fn begin(&mut self, mut keys: Vec<Key>, now: Instant) {
        keys.sort_unstable();
        for key in keys {
            self.primaries.entry(key.clone()).or_default();
            self.wake(&key, Cause::Start, now);
        }
    }

    /// Runs start only in these buckets from now on. Returns those in which one may start or is under way.
    pub fn serve(&mut self, buckets: Buckets, now: Instant) -> Buckets {
        let before = std::mem::replace(&mut self.queue.served, buckets);
        let changed = (before - buckets) | (buckets - before);
        let concerned = self.primaries.iter().take_while(|_| !changed.is_empty()).filter(|(key, _)| changed.has(key));
        let mut concerned: Vec<(Key, bool)> = concerned.map(|(key, it)| (key.clone(), it.run.is_some())).collect();
        concerned.sort_unstable();
        for (key, is_running) in concerned {
            match buckets.has(&key) {
                true => self.wake(&key, Cause::TakenOver, now),
                false if is_running => {}
                false => self.let_go(&key),
            }
        }
        buckets | self.running.iter().map(|(_, key)| bucket_of(key)).collect()
    }

    fn let_go(&mut self, key: &Key) {
        self.clear(key);
        self.primaries.insert(key.clone(), Primary::default());
        self.notices.push(Notice::Moved(key.clone()));
    }

    /// A key that names no known primary is ignored.
    pub fn wake(&mut self, key: &Key, cause: Cause, now: Instant) {
        if let Some(primary) = self.primaries.get_mut(key) {
            self.queue.wake(key, &mut primary.slot, cause, now);
        }
    }

    /// A run is about to read this.
    pub fn asked(&mut self, key: &Key, interest: Interest) {
        if let Some(primary) = self.primaries.get_mut(key) {
            primary.subscriptions.asked(key, interest, &mut self.interests);
        }
    }

    /// It runs the user's indexes and views.
    pub fn changed(&mut self, news: &Arc<News>, opinion: Opinion, now: Instant) {
        if news.cache == self.rules.primaries {
            self.follow_primary(news);
        }
        for (key, route) in self.concerned(news, opinion) {
            let Some(primary) = self.primaries.get_mut(&key) else { continue };
            // So a busy object costs as much as the primaries that it newly wakes, and not as all who read it.
            if let (Route::Asked(interest), true) = (&route, primary.slot.is_woken()) {
                primary.subscriptions.mute(&key, interest, &mut self.interests);
            }
            if primary.subscriptions.hear(news, route) {
                self.queue.wake(&key, &mut primary.slot, Cause::Changed(news.clone()), now);
            }
        }
    }

    /// Wakes those who depend on a watch, a link or a kind.
    pub fn state_changed(&mut self, id: CacheId, news: &Arc<str>, now: Instant) {
        let mut concerned: Vec<Key> = self.interests.primaries(&Interest::in_state_of(id)).cloned().collect();
        concerned.sort_unstable();
        concerned.iter().for_each(|key| self.wake(key, Cause::State(news.clone()), now));
    }

    pub fn is_depended_on(&self, id: CacheId) -> bool {
        self.interests.primaries(&Interest::in_state_of(id)).next().is_some()
    }

    /// A cache has other namespaces from now on. A run under way still reads the old ones, so it may ask after a step
    /// that it will not be shown.
    pub fn rescoped(&mut self, id: CacheId, now: Instant) {
        let news: Arc<str> = "the operator's namespaces have changed".into();
        let running: Vec<Key> = self.running.iter().map(|(_, key)| key.clone()).collect();
        running.iter().for_each(|key| self.wake(key, Cause::State(news.clone()), now));
        self.state_changed(id, &news, now);
    }

    /// Steps have been dropped, and any primary may have been concerned.
    pub fn missed(&mut self, gap: &Gap, now: Instant) {
        gap.comings_and_goings().for_each(|news| self.follow_primary(news));
        self.wake_all(&Cause::Gap, now);
    }

    pub fn wake_all(&mut self, cause: &Cause, now: Instant) {
        for (key, primary) in &mut self.primaries {
            self.queue.wake(key, &mut primary.slot, cause.clone(), now);
        }
    }

    fn follow_primary(&mut self, news: &Arc<News>) {
        let step = &news.step;
        let run = self.primaries.get_mut(&step.key).and_then(|primary| primary.run.as_mut());
        match (run, &step.before, &step.after) {
            (Some(run), Some(last), None) => (run.went, run.successor) = (run.went.take().or(Some(last.clone())), None),
            (Some(run), None, _) if run.went.is_some() => run.successor = Some(news.clone()),
            (Some(_), ..) => {}
            (None, Some(last), None) if self.queue.served.has(&step.key) => self.forget(last.clone()),
            (None, Some(last), None) => {
                self.clear(&step.key);
                self.notices.push(Notice::GoneElsewhere(last.clone()));
            }
            (None, ..) => drop(self.primaries.entry(step.key.clone()).or_default()),
        }
    }

    fn concerned(&self, news: &News, opinion: Opinion) -> Vec<(Key, Route)> {
        let (rules, step) = (&self.rules, &news.step);
        let key_of = |namespace: Option<&str>, name: &str| {
            let namespace = namespace.or(step.key.namespace()).filter(|_| rules.kind.is_namespaced());
            Key::from_parts(namespace.unwrap_or_default(), name)
        };
        let mut concerned: Vec<(Key, Route)> = match opinion.mapped {
            Mapped::Keys(keys) => keys.iter().map(|key| (key_of(key.namespace(), key.name()), Route::Mapped)).collect(),
            Mapped::Everybody => self.primaries.keys().map(|key| (key.clone(), Route::Mapped)).collect(),
        };
        // No filter may keep a primary from getting its finalizer back.
        if news.cache == rules.primaries && (!opinion.filtered || self.lacks_finalizer(step.after.as_deref())) {
            concerned.push((step.key.clone(), if opinion.filtered { Route::Mapped } else { Route::Kin }));
        }
        if opinion.filtered {
            return concerned;
        }
        if rules.owned.contains(&news.cache) {
            let mut owners: Vec<&str> = Vec::new();
            let controllers = step.states().filter_map(|state| state.controller());
            owners.extend(controllers.filter(|owner| owner.is_a(&rules.kind)).map(|owner| owner.name));
            owners.dedup();
            concerned.extend(owners.into_iter().map(|name| (key_of(None, name), Route::Kin)));
        }
        for interest in self.interests.changed_by(news.cache, step) {
            concerned
                .extend(self.interests.primaries(&interest).map(|key| (key.clone(), Route::Asked(interest.clone()))));
        }
        concerned
    }

    fn lacks_finalizer(&self, primary: Option<&Record>) -> bool {
        let Rules { kind, finalizer, .. } = &self.rules;
        finalizer.as_ref().zip(primary).is_some_and(|(name, it)| !it.terminating && !it.has_finalizer(kind, name))
    }

    fn forget(&mut self, last: Arc<Record>) {
        self.clear(&last.key);
        self.notices.push(Notice::Gone(last));
    }

    fn clear(&mut self, key: &Key) {
        if let Some(mut primary) = self.primaries.remove(key) {
            debug_assert!(primary.run.is_none(), "{key} is forgotten while it runs");
            self.queue.remove(key, &mut primary.slot);
            primary.subscriptions.cancel(key, &mut self.interests);
            primary.slowed.map(|slowed| self.slowed.remove(&(slowed.until, key.clone())));
        }
    }

    /// Lets time pass.
    pub fn tick(&mut self, now: Instant) {
        while let Some(key) = self.queue.pop_due(now) {
            if let Some(primary) = self.primaries.get_mut(&key) {
                self.queue.ring(&key, &mut primary.slot, now);
            }
        }
        while let Some(key) = self.queue.retries.pop(now) {
            self.wake(&key, Cause::Retry, now);
        }
        while self.slowed.first().is_some_and(|(until, _)| *until <= now)
            && let Some((_, key)) = self.slowed.pop_first()
        {
            self.primaries.entry(key).and_modify(|primary| primary.slowed = None);
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.queue.next_timer().into_iter().chain(self.slowed.first().map(|(until, _)| *until)).min()
    }

    /// Begins the next run, if somebody waits and a worker is free.
    pub fn start(&mut self, now: Instant) -> Option<Started> {
        if !self.workers.may_start(self.running.len()) {
            return None;
        }
        let (key, since) = self.queue.pop()?;
        let primary = self.primaries.get_mut(&key)?;
        let Stage::Waiting { cause, .. } = std::mem::take(&mut primary.slot.stage) else {
            debug_assert!(false, "{key} was in a lane, and did not wait");
            return None;
        };
        primary.slot.stage = Stage::Running { cause: cause.clone(), again: None };
        primary.run = Some(Run { since: now, went: None, successor: None });
        primary.subscriptions.begin(&key, &mut self.interests);
        self.running.insert((now, key.clone()));
        Some(Started { key, cause, waited: now - since })
    }

    /// A run gives up its worker while it waits.
    pub fn step_aside(&mut self, key: &Key) {
        if self.primaries.get(key).is_some_and(|primary| primary.run.is_some()) {
            self.workers.step_aside(key);
        }
    }

    /// Its wait is over. Says whether it must now wait until [`Scheduler::resume`] names it.
    pub fn come_back(&mut self, key: &Key) -> bool {
        self.workers.come_back(key)
    }

    /// Gives a free worker to a run that has come back.
    pub fn resume(&mut self) -> Option<Key> {
        self.workers.resume(self.running.len())
    }

    pub fn ended(&mut self, key: &Key, ending: Ending, report: &Report, now: Instant) -> Option<Ended> {
        let primary = self.primaries.get_mut(key)?;
        let Run { since, went, successor } = primary.run.take()?;
        self.running.remove(&(since, key.clone()));
        self.workers.ended(key);
        if let Some(last) = went {
            self.forget(last);
            if let Some(news) = successor {
                self.primaries.entry(key.clone()).or_default();
                self.wake(key, Cause::Changed(news), now);
            }
            return Some(Ended { took: now - since, echoes: 0, keeps_conflicting: false });
        }

        if !self.queue.served.has(key) {
            self.let_go(key);
            return Some(Ended { took: now - since, echoes: 0, keeps_conflicting: false });
        }

        let Judgement { woken_by, echoes } = match ending.is_success() {
            true => primary.subscriptions.end(key, report, &mut self.interests),
            false => primary.subscriptions.end_failed(key, report, &mut self.interests),
        };
        let Stage::Running { cause, .. } = &primary.slot.stage else { return None };
        let hold = primary.pace.judge(report, cause, now);
        // Never twice in a row, or a run that always makes something after setting its status would not rest.
        let follows_up = report.status_is_outdated && ending.is_success() && !matches!(cause, Cause::OutdatedStatus);
        let again = woken_by.map(Cause::Changed).or(report.saw_passed.then_some(Cause::PassedAnswer));
        if let Some(cause) = again.or(follows_up.then_some(Cause::OutdatedStatus)) {
            self.queue.wake(key, &mut primary.slot, cause, now);
        }
        let keeps_conflicting = ending == Ending::Overtaken && primary.slot.failures >= QUIET_CONFLICTS;
        self.queue.finish(key, &mut primary.slot, ending, hold.as_ref().map(|hold| hold.delay), now);
        if let Some(time) = report.wake_at {
            self.queue.wake_by(key, &mut primary.slot, time);
        }
        if let Some(hold) = hold {
            self.note_slowed(key, &hold, now);
        }
        Some(Ended { took: now - since, echoes, keeps_conflicting })
    }

    fn note_slowed(&mut self, key: &Key, hold: &Hold<'_>, now: Instant) {
        let Some(primary) = self.primaries.get_mut(key) else { return };
        let earlier = primary.slowed.take();
        earlier.as_ref().map(|earlier| self.slowed.remove(&(earlier.until, key.clone())));
        let reported =
            earlier.map(|earlier| earlier.reported).filter(|reported| now - *reported < SLOWED_REPORT_PERIOD);
        let until = now + hold.delay + STILL_SLOWED;
        primary.slowed = Some(Slowed { until, reported: reported.unwrap_or(now) });
        self.slowed.insert((until, key.clone()));
        if reported.is_none() {
            let reason = hold.evidence.map(|effect| explain(effect, &self.rules.manager));
            let reason = reason.unwrap_or_else(|| "it deletes again and again".into());
            self.notices.push(Notice::Slowed { key: key.clone(), reason });
        }
    }

    pub fn load(&self, now: Instant) -> Load {
        let ages = || self.running.iter().map(|(since, _)| now - *since);
        Load {
            primaries: self.primaries.len(),
            running: self.running.len(),
            aside: self.workers.aside(),
            slowed: self.slowed.len(),
            queued_live: self.queue.depth(Lane::Edited) + self.queue.depth(Lane::Live),
            queued_routine: self.queue.depth(Lane::Routine),
            retries_waiting: self.queue.retries.len(),
            adds: self.queue.adds,
            oldest_wait: self.queue.oldest_wait(now),
            longest_run: ages().next().unwrap_or_default(),
            unfinished: ages().sum(),
        }
    }

    pub fn slowed(&self) -> impl Iterator<Item = &Key> {
        self.slowed.iter().map(|(_, key)| key)
    }

    pub fn state_of(&self, key: &Key) -> Option<PrimaryState> {
        let primary = self.primaries.get(key)?;
        let position = match primary.slot.stage {
            Stage::Idle if !self.queue.served.has(key) => "not served by this replica",
            Stage::Idle if primary.slot.retry_place.is_some() => "waiting for its turn to retry",
            Stage::Idle => "idle",
            Stage::Waiting { .. } => "queued",
            Stage::Running { .. } if self.workers.is_aside(key) => "waiting for a watch or a cluster",
            Stage::Running { .. } => "running",
        };
        let waits_on = primary.subscriptions.held().cloned().collect();
        Some(PrimaryState { position, timer: primary.slot.timer.clone(), slowed: primary.slowed.is_some(), waits_on })
    }

    #[cfg(test)]
    pub(super) fn visits(&self, news: &News) -> usize {
        self.concerned(news, Opinion::default()).len()
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.primaries.is_empty() && self.interests.is_empty() && self.queue.next_timer().is_none()
    }
}
