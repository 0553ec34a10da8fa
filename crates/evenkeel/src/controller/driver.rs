//! The task that brings a controller's scheduler its messages, and starts the runs that it asks for.

use super::{
    inbox::{Inbox, Message, Receiver},
    inspector::Inspector,
    labelled::Suspect,
    meters::Meters,
    notices,
    relay::{Relay, ToDriver},
    runner::{Finished, Runner},
};
use crate::{
    cluster::{Listener, decoder::Decoder},
    env::{self, Happening, Phase},
    model::{Error, HashMap, Key, Result, shard::Buckets},
};
use evenkeel_core::{
    demand::SWEEP_PERIOD,
    scheduler::{Cause, Mapped, Opinion, Rules, Scheduler, Started},
    tracker::News,
    write::OWNER_LABEL,
};
use futures_util::{
    FutureExt, StreamExt,
    stream::{BoxStream, SelectAll, select_all},
};
use std::{
    future::poll_fn,
    panic::AssertUnwindSafe,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};
use tokio::{sync::oneshot, task::JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// While anything runs, the gauges that show ages are set this often.
const GAUGE_PERIOD: Duration = Duration::from_secs(1);
/// How long a stop waits for the last Events to be sent.
const LAST_EVENTS: Duration = Duration::from_secs(2);

pub(crate) struct Driver {
    pub runner: Arc<Runner>,
    scheduler: Scheduler,
    meters: Meters,
    tasks: JoinSet<()>,
    inbox: Receiver,
    at_work: CancellationToken,
    /// What tells each run that has come back that it has a worker.
    returning: HashMap<Key, Vec<oneshot::Sender<()>>>,
    /// `None` while its runs have started nothing.
    next_sweep: Option<Instant>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.runner.demand().stop_all();
        self.vacate();
    }
}

impl Driver {
    pub fn new(runner: Runner) -> Result<Self> {
        let (controller, client) = (&runner.controller, runner.client.0.present());
        let settings = &controller.settings;
        let rules = Rules {
            kind: controller.kind.clone(),
            primaries: runner.primaries().ok_or_else(|| Error::misuse("a controller must cache its primaries"))?.id,
            owned: controller.owned.iter().filter_map(|kind| Some(client.cache_of(kind)?.cache.id)).collect(),
            finalizer: settings.finalizer.clone(),
            manager: controller.manager.clone(),
            workers: settings.workers,
            backoff: settings.backoff,
            retry_rate: settings.retry_rate,
            period: settings.period,
        };
        let meters = Meters::new(&client.connection.telemetry().metrics, runner.name(), settings.workers);
        let inbox = Inbox::open(rules.primaries, meters.changes_waiting.clone());
        let scheduler = Scheduler::new(rules, env::random());
        let ends = inbox.0.clone();
        runner.background.wake.get_or_init(|| Box::new(move |key| ends.send(Message::WorkEnded(key))));
        runner.demand().audience.get_or_init(|| Arc::new(ToDriver(inbox.0.clone())));
        let (tasks, at_work, returning, next_sweep) = Default::default();
        Ok(Self { runner: Arc::new(runner), scheduler, meters, tasks, inbox, at_work, returning, next_sweep })
    }

    pub fn inspector(&self) -> Inspector {
        Inspector { runner: self.runner.clone(), inbox: self.inbox.0.clone(), at_work: self.at_work.clone() }
    }

    /// Runs until `stop`, and then lets the runs under way finish. Dropping the future cancels them.
    ///
    /// The caches must have synced.
    pub async fn run(mut self, stop: CancellationToken) {
        self.follow_buckets(env::now());
        let _relays = self.listen();
        self.at_work.cancel();
        let (runner, at_work) = (self.runner.clone(), self.runner.until_stopped());
        runner.strays.suspect(Suspect::ChildrenOf(None));
        let streams = std::mem::take(&mut *runner.controller.streams.lock());
        let mut streams = select_all(streams.into_iter().map(|keys| self.until_it_panics(keys)));
        tokio::select! {
            biased;
            () = runner.recorder.run() => {}
            () = runner.strays.run() => {}
            () = self.work(&stop, &mut streams) => {}
        }
        // For its next driver, in a cluster that has been rebuilt.
        runner.controller.streams.lock().extend(streams);
        drop(at_work);
        self.vacate();
        let _ = env::timeout(LAST_EVENTS, runner.recorder.flush()).await;
    }

    fn listen(&mut self) -> Vec<Arc<dyn Listener>> {
        let (client, mut relays, mut primaries) = (&self.runner.client.0, Vec::new(), Vec::new());
        for cache in client.present().caches.iter().map(|used| &used.cache) {
            let relay: Arc<dyn Listener> = Arc::new(Relay::new(cache, self.inbox.0.clone()));
            let is_primary = cache.kind().same_endpoint(&self.runner.controller.kind);
            client.listen(cache.id, &Arc::downgrade(&relay), |mirror| {
                primaries.extend(mirror.store.records(None).take_while(|_| is_primary).map(|it| it.key.clone()));
            });
            relays.push(relay);
        }
        self.scheduler.begin(primaries, env::now());
        relays
    }

    async fn work(&mut self, stop: &CancellationToken, streams: &mut SelectAll<BoxStream<'static, Key>>) {
        let (mut alarm, mut stopped) = (Box::pin(env::sleep(Duration::ZERO)), Box::pin(stop.cancelled()));
        let mut messages = Vec::new();
        loop {
            let (now, stopping) = (env::now(), stop.is_cancelled());
            self.follow_buckets(now);
            self.scheduler.tick(now);
            self.sweep(now);
            while let Some(key) = self.scheduler.resume() {
                self.returning.remove(&key);
            }
            while !stopping
                && self.runner.client.0.bare.check_fence().is_ok()
                && let Some(started) = self.scheduler.start(now)
            {
                self.spawn(started);
            }
            while self.tasks.try_join_next().is_some() {}
            let load = self.scheduler.load(now);
            self.meters.show(&load);
            if stopping && load.running == 0 {
                return;
            }
            let gauges = (load.running > 0).then(|| now + GAUGE_PERIOD);
            let due = [self.scheduler.next_timer(), gauges, self.next_sweep].into_iter().flatten().min();
            // An early alarm is harmless, and cheaper than setting it again for each message.
            if let Some(due) = due.map(Into::into).filter(|due| alarm.is_elapsed() || *due < alarm.deadline()) {
                alarm.as_mut().reset(due);
            }
            // Both sources have their turn each time, so that neither starves the other and no order is drawn by lot.
            let streamed = poll_fn(|cx| {
                let has_messages = self.inbox.poll_batch(cx, &mut messages).is_ready();
                match streams.poll_next_unpin(cx) {
                    Poll::Ready(Some(key)) => Poll::Ready(Some(key)),
                    _ if has_messages || (due.is_some() && alarm.poll_unpin(cx).is_ready()) => Poll::Ready(None),
                    _ if stopping => Poll::Pending,
                    _ => stopped.poll_unpin(cx).map(|()| None),
                }
            });
            let streamed = streamed.await;
            messages.drain(..).for_each(|message| self.deliver(message));
            streamed.into_iter().for_each(|key| self.wake_from_stream(key));
            tokio::task::coop::consume_budget().await;
        }
    }

    fn follow_buckets(&mut self, now: Instant) {
        if let Some(tenancy) = &self.runner.tenancy {
            tenancy.follow(&self.runner.controller.name, |buckets| self.scheduler.serve(buckets, now));
            self.act_on_notices();
        }
    }

    fn vacate(&self) {
        self.runner.tenancy.iter().for_each(|it| it.follow(&self.runner.controller.name, |_| Buckets::NONE));
    }

    fn sweep(&mut self, now: Instant) {
        if self.next_sweep.take_if(|due| *due <= now).is_some() {
            self.runner.demand().sweep(|id| self.scheduler.is_depended_on(id));
        }
        if self.next_sweep.is_none() && !self.runner.demand().is_empty() {
            self.next_sweep = Some(now + SWEEP_PERIOD);
        }
    }

    fn until_it_panics(&self, keys: BoxStream<'static, Key>) -> BoxStream<'static, Key> {
        let telemetry = self.runner.client.connection().transport.telemetry.clone();
        let code = format!("a trigger stream of the controller {:?}", self.runner.name());
        let report = move |panic| {
            telemetry.emit(Happening::Panic {
                code: &code,
                object: None,
                message: &crate::model::panic::message(panic),
            });
        };
        AssertUnwindSafe(keys)
            .catch_unwind()
            .filter_map(move |key| std::future::ready(key.map_err(&report).ok()))
            .boxed()
    }

    fn wake_from_stream(&mut self, key: Key) {
        match self.runner.controller.kind.locate(key.clone(), None) {
            Ok(key) => self.scheduler.wake(&key, Cause::Stream, env::now()),
            Err(error) => {
                self.runner.emit(&key, Phase::Troubled(&format!("a key from a trigger stream was ignored: {error}")));
            }
        }
    }

    fn spawn(&mut self, started: Started) {
        env::note_wake_up();
        self.meters.wait_time.observe(started.waited.as_secs_f64());
        self.runner.emit(&started.key, Phase::Started(&started, &|cache| self.runner.place_of(cache)));
        let Started { key, cause, .. } = started;
        // At this level, so that no filter that lets a line through takes the object's name from it.
        let span = tracing::error_span!("run", controller = self.runner.name(), object = %key, %cause);
        let (runner, inbox) = (self.runner.clone(), self.inbox.0.clone());
        let (asker, questions) = (key.clone(), inbox.clone());
        let run = async move {
            let ask = move |interest| questions.send(Message::Asked(asker.clone(), interest));
            let finished = runner.run(&key, ask).await;
            inbox.send(Message::Ended(key, Box::new(finished)));
        };
        self.tasks.spawn(run.instrument(span));
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Changed(news) => {
                let client = self.runner.client.0.present();
                // Triggers and filters are for the declared caches, whose kinds another cluster may have too.
                let declared = client.cache_by_id(news.cache);
                if declared.is_some()
                    && self.runner.strays.may_be_of(&news.kind)
                    && news.step.after.as_ref().is_some_and(|child| child.label(OWNER_LABEL).is_some())
                {
                    self.runner.strays.suspect(Suspect::Child(news.kind.clone(), news.step.key.clone()));
                }
                let opinion = declared.map(|cache| self.opinion_of(&news, &cache.decoder)).unwrap_or_default();
                self.scheduler.changed(&news, opinion, env::now());
            }
            Message::Missed(gap) => {
                self.meters.changes_dropped.inc_by(gap.dropped);
                let happening = Happening::Overrun { controller: self.runner.name(), dropped: gap.dropped };
                self.runner.client.connection().telemetry().emit(happening);
                self.runner.strays.suspect(Suspect::ChildrenOf(None));
                self.scheduler.missed(&gap, env::now());
            }
            Message::Asked(key, interest) => self.scheduler.asked(&key, interest),
            Message::Ended(key, finished) => self.ended(&key, &finished),
            Message::WorkEnded(key) => self.scheduler.wake(&key, Cause::WorkEnded, env::now()),
            Message::State(Some(id), news) => self.scheduler.state_changed(id, &news, env::now()),
            Message::State(None, news) => self.scheduler.wake_all(&Cause::State(news), env::now()),
            Message::Rescoped(id) => self.scheduler.rescoped(id, env::now()),
            Message::SteppedAside(key) => {
                self.returning.remove(&key);
                self.scheduler.step_aside(&key);
            }
            Message::CameBack(key, grant) if self.scheduler.come_back(&key) => {
                self.returning.entry(key).or_default().push(grant);
            }
            Message::CameBack(..) | Message::Resharded => {}
            Message::Inspect(question) => question(&self.scheduler),
        }
        self.act_on_notices();
    }

    fn act_on_notices(&mut self) {
        for notice in std::mem::take(&mut self.scheduler.notices) {
            notices::act_on(&self.runner, notice, &mut self.tasks);
        }
    }

    /// Asks the user's triggers and filters.
    fn opinion_of(&self, news: &News, decoder: &Decoder) -> Opinion {
        let controller = &self.runner.controller;
        let mappers = controller.mappers.iter().filter(|(kind, _)| kind.same_endpoint(&news.kind));
        let keys: Option<Vec<Vec<Key>>> = mappers.map(|(_, mapper)| mapper(decoder, &news.step)).collect();
        let mut filters = controller.filters.iter().filter(|filter| filter.applies_to(&news.kind)).peekable();
        // Children by label are deleted once the cleanups' finalizer has gone, which another controller may see to.
        let may_release = controller.needs.records_children()
            && news.kind.same_endpoint(&controller.kind)
            && news.step.after.as_ref().is_some_and(|primary| primary.terminating);
        Opinion {
            mapped: keys.map_or(Mapped::Everybody, |keys| Mapped::Keys(keys.concat())),
            filtered: !may_release
                && filters.peek().is_some()
                && !filters.any(|filter| filter.passes(decoder, &news.step)),
        }
    }

    fn ended(&mut self, key: &Key, finished: &Finished) {
        self.returning.remove(key);
        let (ending, report) = (finished.ending(), &finished.report);
        let Some(ended) = self.scheduler.ended(key, ending, report, env::now()) else { return };
        self.meters.count_run(ending, &ended, report.skipped);
        let error = finished.result.as_ref().err().map(|failed| failed.message.as_str());
        self.runner.emit(key, Phase::Ended { ending, took: ended.took, error, report });
        if let Some(error) = error.filter(|_| ended.keeps_conflicting) {
            self.runner.emit(key, Phase::Troubled(&format!("its runs keep meeting conflicts: {error}")));
        }
    }
}
