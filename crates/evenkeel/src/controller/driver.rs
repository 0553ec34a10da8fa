//! The task that feeds a controller's tracker and queue, and starts its runs.

#[cfg(feature = "servers")]
pub(crate) mod inspect;

use super::{
    events::Event,
    meters::Meters,
    outcome::Action,
    pace::{Hold, Pace, explain},
    queue::{Cause, Lane, Next, Queue},
    run::{Failed, Runner, Sort},
    tracker::{Hit, Ties, Tracker},
};
use crate::{
    cache::{Cache, Listener, Record, Step, live},
    client::{
        connection::View,
        journal::{Interest, Report},
    },
    model::{Freshness, HashMap, Key, panic::contain, upstream::kube::core::PartialObjectMeta},
};
use futures_util::{StreamExt, stream::select_all};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// While anything runs, waits or is held, the gauges that show ages are set this often.
const GAUGE_PERIOD: Duration = Duration::from_secs(1);
/// Messages that are taken in before the next runs start, so that a burst of changes costs one run.
const BATCH: usize = 256;
/// Conflicts are quiet until this many come in a row.
const QUIET_CONFLICTS: u32 = 10;
/// An object that is slowed is reported again this often.
const REMINDER: Duration = Duration::from_secs(300);

/// One channel carries them all, because the tracker relies on their order.
enum Message {
    Changed(Hit),
    Asked(Key, Interest),
    Ended(Key, Result<Action, Failed>, Box<Report>),
    #[cfg(feature = "servers")]
    Inspect(Box<dyn FnOnce(&Driver) + Send>),
}

struct Feed {
    cache: usize,
    sender: mpsc::UnboundedSender<Message>,
}

impl Listener for Feed {
    fn changed(&self, step: &Step) {
        let _ = self.sender.send(Message::Changed(Arc::new((self.cache, step.clone()))));
    }
}

struct Active {
    since: Instant,
    self_scheduled: bool,
    /// The primary has gone, and is forgotten when this run ends.
    gone: bool,
}

pub(crate) struct Driver {
    runner: Arc<Runner>,
    meters: Meters,
    tracker: Tracker,
    queue: Queue,
    paces: HashMap<Key, Pace>,
    /// Until when each slowed object is held, and when that was last reported.
    slowed: HashMap<Key, (Instant, Instant)>,
    active: HashMap<Key, Active>,
    tasks: JoinSet<()>,
    sender: mpsc::UnboundedSender<Message>,
    inbox: mpsc::UnboundedReceiver<Message>,
    #[cfg(feature = "servers")]
    diary: Option<inspect::Diary>,
}

fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl Driver {
    pub fn new(runner: Arc<Runner>) -> Self {
        let (settings, metrics) = (&runner.blueprint.settings, &runner.client.0.connection.transport.metrics);
        let (sender, inbox) = mpsc::unbounded_channel();
        Self {
            meters: Meters::new(metrics, runner.name(), settings.workers),
            tracker: Tracker::default(),
            queue: Queue::new(settings.backoff, settings.period, fastrand::Rng::new()),
            paces: HashMap::default(),
            slowed: HashMap::default(),
            active: HashMap::default(),
            tasks: JoinSet::new(),
            sender,
            inbox,
            #[cfg(feature = "servers")]
            diary: None,
            runner,
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.runner.client.0.clone()
    }

    /// Runs until `stop`, and then lets the runs under way finish. Dropping the future cancels them.
    ///
    /// The caches must have synced.
    pub async fn run(mut self, stop: CancellationToken) {
        let _feeds = self.subscribe();
        #[cfg(feature = "servers")]
        if let Some(diary) = &mut self.diary {
            diary.begin_work();
        }
        let recorder = self.runner.recorder.clone();
        tokio::select! {
            () = self.work(&stop) => {}
            () = recorder.run() => {}
        }
        let _ = tokio::time::timeout(Duration::from_secs(2), recorder.flush()).await;
    }

    fn subscribe(&mut self) -> Vec<Arc<Feed>> {
        let (runner, mut feeds, mut listed) = (self.runner.clone(), Vec::new(), Vec::new());
        for cache in runner.client.0.caches.iter().map(|bound| &bound.cache) {
            let feed = Arc::new(Feed { cache: cache.id, sender: self.sender.clone() });
            let is_primary = cache.kind().same_endpoint(&runner.blueprint.kind);
            cache.listen(Arc::<Feed>::downgrade(&feed), |records| {
                listed.extend(records.take_while(|_| is_primary).map(|record| record.key.clone()))
            });
            feeds.push(feed);
        }
        listed.sort_unstable();
        for key in listed {
            self.queue.admit(&key);
            self.queue.wake(&key, Cause::Start, now());
        }
        feeds
    }

    async fn work(&mut self, stop: &CancellationToken) {
        let mut streams = select_all(std::mem::take(&mut *self.runner.blueprint.streams.lock()));
        let mut messages = Vec::new();
        let (mut alarm, mut stopped) = (Box::pin(tokio::time::sleep(Duration::ZERO)), Box::pin(stop.cancelled()));
        loop {
            self.queue.tick(now());
            let stopping = stop.is_cancelled();
            while !stopping && self.active.len() < self.runner.blueprint.settings.workers && self.start_next() {}
            while self.tasks.try_join_next().is_some() {}
            let busy = self.set_gauges();
            if stopping && self.active.is_empty() {
                return;
            }
            let due = self.queue.next_timer().into_iter().chain(busy.then(|| now() + GAUGE_PERIOD)).min();
            // An early alarm is harmless, and cheaper than setting it again for each message.
            if let Some(due) = due.map(Into::into).filter(|due| alarm.is_elapsed() || *due < alarm.deadline()) {
                alarm.as_mut().reset(due);
            }
            tokio::select! {
                _ = self.inbox.recv_many(&mut messages, BATCH) => messages.drain(..).for_each(|message| self.handle(message)),
                Some(key) = streams.next() => self.wake_from_stream(key),
                () = &mut alarm, if due.is_some() => {}
                () = &mut stopped, if !stopping => {}
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn wake_from_stream(&mut self, key: Key) {
        match self.runner.blueprint.kind.locate(key, None) {
            Ok(key) => self.queue.wake(&key, Cause::Stream, now()),
            Err(error) => {
                tracing::warn!(controller = self.runner.name(), "a key from a trigger stream was ignored: {error}")
            }
        }
    }

    fn start_next(&mut self) -> bool {
        let Some((key, cause, waited)) = self.queue.start(now()) else { return false };
        self.meters.wait_time.observe(waited.as_secs_f64());
        self.tracker.begin(&key);
        #[cfg(feature = "servers")]
        let traced = self.diary.as_mut().map(|diary| diary.started(&self.runner, &key, &cause, waited)).is_some();
        #[cfg(not(feature = "servers"))]
        let traced = false;
        self.active.insert(key.clone(), Active { since: now(), self_scheduled: cause == Cause::Asked, gone: false });

        let span = tracing::info_span!("run", controller = self.runner.name(), object = %key, %cause);
        let (runner, sender) = (self.runner.clone(), self.sender.clone());
        let (asker, questions) = (key.clone(), sender.clone());
        let run = async move {
            let ask = move |interest| drop(questions.send(Message::Asked(asker.clone(), interest)));
            let (result, report) = runner.run(key.clone(), traced, ask).await;
            tracing::debug!(writes = ?report.sent, skipped = report.skipped, failed = result.is_err(), "the run ended");
            let _ = sender.send(Message::Ended(key, result, Box::new(report)));
        };
        self.tasks.spawn(run.instrument(span));
        true
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Changed(hit) => self.changed(&hit),
            Message::Asked(key, interest) => self.tracker.asked(&key, interest),
            Message::Ended(key, result, report) => self.ended(&key, &result, &report),
            #[cfg(feature = "servers")]
            Message::Inspect(question) => question(self),
        }
    }

    fn changed(&mut self, hit: &Hit) {
        let (runner, step) = (self.runner.clone(), &hit.1);
        let Some(cache) = cache_of(&runner, hit) else { return };
        let mut ties = self.ties(cache, step);
        if cache.kind().same_endpoint(&runner.blueprint.kind) {
            match (&step.before, &step.after) {
                (Some(before), None) => self.went(cache, before),
                _ => {
                    self.queue.admit(&step.key);
                    ties.kin.push(step.key.clone());
                }
            }
        }
        for key in self.tracker.changed(hit, ties) {
            self.wake_by(&key, hit);
        }
    }

    fn wake_by(&mut self, key: &Key, hit: &Hit) {
        let Some(cache) = cache_of(&self.runner, hit) else { return };
        self.queue.wake(key, cause(cache, &hit.1), now());
        #[cfg(feature = "servers")]
        if let Some(diary) = self.diary.as_mut().filter(|_| self.queue.describe(key).is_some()) {
            diary.woken(key, hit);
        }
    }

    fn ties(&self, cache: &Cache, step: &Step) -> Ties {
        let (blueprint, kind) = (&self.runner.blueprint, cache.kind());
        let in_scope = |namespace: Option<&str>, name: &str| {
            Key::from_parts(namespace.filter(|_| blueprint.kind.is_namespaced()).unwrap_or_default(), name)
        };
        let mut ties = Ties::default();
        if blueprint.owned.iter().any(|owned| owned.same_endpoint(kind)) {
            let owners =
                step.states().filter_map(|state| state.controller()).filter(|owner| owner.is_a(&blueprint.kind));
            ties.kin.extend(owners.map(|owner| in_scope(step.key.namespace(), owner.name)));
            ties.kin.dedup();
        }
        for (_, mapper) in blueprint.mappers.iter().filter(|(mapped, _)| mapped.same_endpoint(kind)) {
            match mapper(&cache.decoder, step) {
                Some(keys) => ties
                    .mapped
                    .extend(keys.iter().map(|key| in_scope(key.namespace().or(step.key.namespace()), key.name()))),
                None => ties.mapped.extend(self.queue.keys().cloned()),
            }
        }
        let mut filters = blueprint.filters.iter().filter(|filter| filter.applies_to(kind)).peekable();
        ties.filtered = filters.peek().is_some() && !filters.any(|filter| filter.passes(&cache.decoder, step));
        ties
    }

    /// A primary has left the cache.
    fn went(&mut self, cache: &Cache, last: &Arc<Record>) {
        match self.active.get_mut(&last.key) {
            Some(active) => active.gone = true,
            None => self.forget(&last.key),
        }
        if self.runner.blueprint.settings.finalizer.is_some()
            && !(cache.spec.labels.is_empty() && cache.spec.fields.is_empty())
        {
            self.tasks.spawn(warn_if_stranded(self.runner.clone(), last.clone()));
        }
    }

    fn forget(&mut self, key: &Key) {
        self.tracker.forget(key);
        self.queue.forget(key);
        self.paces.remove(key);
        self.slowed.remove(key);
        #[cfg(feature = "servers")]
        if let Some(diary) = &mut self.diary {
            diary.forget(key);
        }
        if let Err(panic) = contain(|| self.runner.blueprint.reconciler.gone(key)) {
            tracing::error!(controller = self.runner.name(), object = %key, "`on_gone` panicked: {panic}");
        }
    }

    fn ended(&mut self, key: &Key, result: &Result<Action, Failed>, report: &Report) {
        let (runner, now) = (self.runner.clone(), now());
        let Some(active) = self.active.remove(key) else { return };
        self.meters.count_run(result, now - active.since);
        self.meters.skipped.inc_by(report.skipped);
        #[cfg(feature = "servers")]
        if let Some(diary) = &mut self.diary {
            diary.ended(key, result, report, now - active.since);
        }
        if active.gone {
            self.forget(key);
            // A successor starts afresh.
            if runner.primaries().is_some_and(|cache| cache.shown(key).is_some()) {
                self.queue.admit(key);
                self.queue.wake(
                    key,
                    Cause::Changed { kind: runner.blueprint.kind.clone(), key: key.clone(), verb: "appeared" },
                    now,
                );
            }
            return;
        }

        let verdict = self.tracker.end(key, report, result.is_err());
        self.meters.echoes.inc_by(verdict.echoes);
        match verdict.woken_by {
            Some(hit) => self.wake_by(key, &hit),
            None if report.stale => self.queue.wake(key, Cause::StaleAnswer, now),
            None => {}
        }
        let next = match result {
            Ok(action) => Next::After(action.delay),
            Err(Failed { failure, sort: Sort::Overtaken }) => {
                if self.queue.failures(key) >= QUIET_CONFLICTS {
                    tracing::warn!(controller = runner.name(), object = %key, "its runs keep meeting conflicts: {failure}");
                }
                Next::Retry(None)
            }
            Err(Failed { failure, .. }) if failure.is_terminal() => Next::Terminal,
            Err(Failed { failure, .. }) => Next::Retry(failure.retry_after),
        };
        let hold = self.paces.entry(key.clone()).or_default().judge(
            &report.effects,
            !report.deleted.is_empty(),
            active.self_scheduled,
            now,
        );
        self.queue.finish(key, next, hold.as_ref().map(|hold| hold.delay), now);
        if let Some(hold) = hold {
            self.report_slowed(key, &hold, now);
        }
    }

    fn report_slowed(&mut self, key: &Key, hold: &Hold<'_>, now: Instant) {
        let reported =
            self.slowed.get(key).map(|(_, reported)| *reported).filter(|reported| now - *reported < REMINDER);
        self.slowed.insert(key.clone(), (now + hold.delay, reported.unwrap_or(now)));
        if reported.is_none() {
            let reason = hold
                .evidence
                .map_or("it deletes again and again".into(), |effect| explain(effect, &self.runner.blueprint.manager));
            let message = format!("its runs keep writing, so they are slowed: {reason}");
            tracing::warn!(controller = self.runner.name(), object = %key, "{message}");
            if let Some(primary) = self.runner.primaries().and_then(|cache| cache.shown(key)) {
                self.runner.recorder.record(&primary, Event::warning("Slowed", message));
            }
        }
    }

    /// Says whether any of them will change by the mere passing of time.
    fn set_gauges(&mut self) -> bool {
        let (meters, now) = (&self.meters, now());
        // An object counts as slowed between its holds too.
        self.slowed.retain(|_, (until, _)| now < *until + Duration::from_secs(10));
        let ages = || self.active.values().map(|active| (now - active.since).as_secs_f64());
        meters.adds.inc_by(self.queue.adds - meters.adds.get().min(self.queue.adds));
        meters.active.set(self.active.len() as f64);
        meters.unfinished.set(ages().fold(0.0, |sum, age| sum + age));
        meters.longest.set(ages().fold(0.0, f64::max));
        meters.oldest_wait.set(self.queue.oldest_wait(now).as_secs_f64());
        meters.slowed.set(self.slowed.len() as f64);
        for lane in [Lane::Live, Lane::Routine] {
            meters.depth[lane as usize].set(self.queue.depth(lane) as f64);
        }
        !self.active.is_empty() || !self.slowed.is_empty()
    }
}

fn cache_of<'a>(runner: &'a Runner, hit: &Hit) -> Option<&'a Cache> {
    runner.client.0.caches.iter().map(|bound| &*bound.cache).find(|cache| cache.id == hit.0)
}

fn cause(cache: &Cache, step: &Step) -> Cause {
    let verb = match (&step.before, &step.after) {
        (None, _) => "appeared",
        (_, None) => "went",
        _ => "changed",
    };
    Cause::Changed { kind: cache.kind().clone(), key: step.key.clone(), verb }
}

/// Leaving the selectors is not deletion, so no cleanup is due. But nobody will remove the finalizer either.
async fn warn_if_stranded(runner: Arc<Runner>, last: Arc<Record>) {
    let (kind, finalizer) = (&runner.blueprint.kind, &runner.blueprint.settings.finalizer);
    let live = live::get(&runner.client.0.connection.transport, (kind, &last.key), &Freshness::Latest, true).await;
    let live = live
        .ok()
        .flatten()
        .filter(|live| live.uid() == last.uid())
        .and_then(|live| live.decode::<PartialObjectMeta>(kind).ok());
    if let Some(finalizer) = finalizer
        .as_ref()
        .filter(|name| live.is_some_and(|live| live.metadata.finalizers.unwrap_or_default().contains(name)))
    {
        let message = format!(
            "it has left the controller's selectors but keeps the finalizer {finalizer}; make it match again before deleting it"
        );
        tracing::warn!(controller = runner.name(), object = %last.key, "{message}");
        runner.recorder.record(&last, Event::warning("LeftSelector", message));
    }
}
