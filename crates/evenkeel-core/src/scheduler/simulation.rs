//! The real mirror, journal, writer and scheduler against a model server. Only the messages are carried here.
//!
//! Each primary reads a pointer, follows it to an object or a list, and writes what it found to an output of its own.
//! A pointer may lead to another primary's output. So a lost wake-up shows as a wrong output at rest.

use super::{Cause, Ending, Opinion, Rules, Scheduler, tests::rules};
use crate::{
    journal::{Aspect, Interest, Journal, Report, Subject, Viewer},
    model::{
        Address, CacheId, CacheSpec, ClusterId, Error, ErrorKind, Key, Labels, Result, Shape, Version, backoff::Backoff,
    },
    object::Record,
    reflector::{Lesson, Mirror, Origin},
    store::{Mark, Query, Step},
    testing::{
        fixtures::{Sample, Server, at, kind, label},
        seeds::for_each_seed,
    },
    tracker::News,
    write::{Cached, Host, Intent, Notes, Outgoing, Preconditions, QuantityPaths, Reply, Sent, WriteOptions, Writer},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

const PRIMARIES: [&str; 3] = ["a", "b", "c"];
const INPUTS: [&str; 2] = ["x", "y"];
const CLUSTER: ClusterId = ClusterId(0);
/// The primaries themselves never change, so they have a cache of their own.
const CACHE: CacheId = CacheId(1);

enum Message {
    Changed(Arc<News>),
    Asked(Key, Interest),
    Ended(Key, Box<Report>, Ending),
}

/// What the runs and the rest of the world share.
struct Shared {
    random: fastrand::Rng,
    server: Server,
    mirror: Mirror,
    inbox: VecDeque<Message>,
    /// Each write whose condition held: who made it, from which version, and to which.
    clean_writes: Vec<(Key, Option<Version>, Version)>,
    troubled: bool,
}

impl Shared {
    fn publish(&mut self) {
        let news = |step| Message::Changed(Arc::new(News { cache: CACHE, kind: kind(), step }));
        self.inbox.extend(self.mirror.steps.drain(..).map(news));
    }
}

/// One run, and its way to the world.
struct Run {
    primary: Key,
    journal: Journal,
    shared: Arc<Mutex<Shared>>,
}

/// Lets anything else happen.
async fn pause() {
    let mut paused = false;
    poll_fn(|_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending }).await;
}

fn named(role: &str, primary: &Key) -> Key {
    format!("{role}-{primary}").into()
}

fn value(record: Option<&Arc<Record>>) -> String {
    record.and_then(|record| label(record, "value")).unwrap_or("none").into()
}

fn query() -> Query {
    Query { labels: Labels::from("value=1").into_selector().unwrap(), ..Query::default() }
}

fn follow<'a>(pointer: &str, get: impl Fn(&Key) -> Option<&'a Arc<Record>>) -> String {
    let listed = INPUTS.iter().filter(|name| get(&(**name).into()).is_some_and(|record| query().matches(record)));
    match pointer {
        "list" => listed.fold("l".into(), |names: String, name| names + name),
        _ => format!("v{}", value(get(&pointer.into()))),
    }
}

impl Run {
    fn ask(&self, subject: Subject, aspect: Aspect) {
        self.shared
            .lock()
            .inbox
            .push_back(Message::Asked(self.primary.clone(), Interest { cache: CACHE, subject, aspect }));
    }

    async fn pause_or_fail(&self) -> Result<()> {
        pause().await;
        let shared = &mut *self.shared.lock();
        if shared.troubled && shared.random.u8(..25) == 0 { Err(Error::misuse("it fails")) } else { Ok(()) }
    }

    async fn get(&self, key: &Key) -> Result<String> {
        self.pause_or_fail().await?;
        self.subscribe(key);
        let shown = self.shared.lock().mirror.store.get(key).cloned();
        self.journal.read(Address::new(CLUSTER, &kind(), key), shown.as_ref(), Shape::Whole);
        Ok(value(shown.as_ref()))
    }

    async fn reconcile(&self) -> Result<()> {
        let pointer = self.get(&named("pointer", &self.primary)).await?;
        self.pause_or_fail().await?;
        let differs = Arc::new(|before: &Record, after: &Record| label(before, "value") != label(after, "value"));
        let (subject, least) = match pointer.as_str() {
            "list" => (Subject::Query(query()), Aspect::Membership),
            name => (Subject::Key(name.into()), Aspect::View(Viewer { id: 1, name: "value", differs })),
        };
        self.ask(subject, if self.random().bool() { least } else { Aspect::Whole });
        let found = {
            let shared = self.shared.lock();
            follow(&pointer, |key| shared.mirror.store.get(key))
        };
        let key = named("output", &self.primary);
        if self.get(&key).await? != found {
            self.write(key, &found).await?;
        }
        self.pause_or_fail().await
    }

    async fn write(&self, key: Key, found: &str) -> Result<()> {
        let (mut object, is_under_election) = (json!({"metadata": {"labels": {"value": found}}}), self.random().bool());
        // A caller may state a version that the cache has not reached.
        if let Some(stored) = self.random().bool().then(|| self.shared.lock().server.stored(&key).cloned()).flatten() {
            object = Preconditions::of(&stored).put_in(object);
        }
        let (kind, options, cache) = (&kind(), &WriteOptions::default(), &CacheSpec::everything(kind()));
        let intent = Intent::new(object, QuantityPaths::none(), kind, &key)?;
        let (cache, run) = (Some(cache), Some(&self.journal));
        let writer =
            Writer { host: self, cluster: CLUSTER, kind, key, options, cache, journal: run, is_under_election };
        writer.finish(writer.apply(intent).await).await.map(drop)
    }

    /// The model server's apply.
    fn serve(&self, key: &Key, mut body: Value) -> Result<Reply> {
        let (conditions, shared) = (Preconditions::take_from(&mut body), &mut *self.shared.lock());
        let before = shared.server.stored(key).cloned();
        if before.as_ref().map_or(conditions.uid.is_some(), |stored| !conditions.are_met_by(stored)) {
            return Err(Error::new(ErrorKind::Conflict, "it has changed"));
        }
        let after = shared.server.write(key, &[("value", body["metadata"]["labels"]["value"].as_str().unwrap())]);
        if conditions.version.is_some() {
            let from = before.as_ref().map(|before| before.version.clone());
            shared.clean_writes.push((self.primary.clone(), from, after.version.clone()));
        }
        Ok(Reply { created: before.is_none(), body: after.decode::<Value>(&kind())?.to_string().into_bytes() })
    }
}

impl Host for Run {
    type Marks = Mark;

    fn subscribe(&self, key: &Key) {
        self.ask(Subject::Key(key.clone()), Aspect::Whole);
    }

    async fn cached(&self, key: &Key) -> Result<Cached> {
        Ok(self.shared.lock().mirror.store.get(key).cloned().map_or(Cached::Absent, Cached::Present))
    }

    async fn body(&self, key: &Key) -> Result<Option<Arc<Record>>> {
        self.live(key).await
    }

    async fn live(&self, key: &Key) -> Result<Option<Arc<Record>>> {
        let mark = self.marks(key);
        pause().await;
        let (found, version) = {
            let server = &self.shared.lock().server;
            (server.stored(key).cloned(), at(server.version()))
        };
        pause().await;
        let shared = &mut *self.shared.lock();
        match &found {
            Some(record) => _ = shared.mirror.take_in(&mark, &kind(), record, Origin::Present),
            None => shared.mirror.take_listed_name(&mark, key, None, version),
        }
        shared.publish();
        Ok(found)
    }

    async fn catch_up(&self, key: &Key) {
        self.live(key).await.unwrap();
    }

    async fn schema(&self) -> Option<Arc<Value>> {
        None
    }

    fn marks(&self, _: &Key) -> Mark {
        self.shared.lock().mirror.store.mark()
    }

    async fn send(&self, key: &Key, request: &Outgoing) -> Sent {
        pause().await;
        let result = self.serve(key, request.body.clone());
        pause().await;
        Sent { result, lost: false }
    }

    fn teach(&self, key: &Key, mark: &Mark, lesson: &Lesson) -> bool {
        let shared = &mut *self.shared.lock();
        let passed = shared.mirror.learn(mark, &kind(), key, lesson);
        assert!(!shared.mirror.health.awaits_restore(), "a restore is suspected where there was none");
        shared.publish();
        passed
    }

    async fn settle(&self, _: &Key) {}

    fn notes<R>(&self, _: &Key, _: impl FnOnce(&mut Notes) -> R) -> Option<R> {
        None
    }

    fn restores(&self) -> u64 {
        0
    }

    fn skipped(&self, _: &Key) {}

    fn changed(&self, _: &Key, _: &Outgoing, _: &Record, _: &Record) {}

    fn random(&self) -> fastrand::Rng {
        self.shared.lock().random.fork()
    }
}

/// What the scheduler owes one primary. A retry or a repair could hide a miss from the outputs.
#[derive(Default)]
struct Debts {
    running: bool,
    /// The keys that were read by the last run that succeeded, and by those that have failed since.
    kept: BTreeSet<Key>,
    asked: BTreeSet<Key>,
    /// Somebody else has changed what the present run has read.
    overtaken: bool,
}

struct World {
    random: fastrand::Rng,
    now: Instant,
    shared: Arc<Mutex<Shared>>,
    scheduler: Scheduler,
    runs: BTreeMap<Key, Pin<Box<dyn Future<Output = ()>>>>,
    debts: BTreeMap<Key, Debts>,
}

impl World {
    fn interfere(&mut self) {
        let primary = Key::from(PRIMARIES[self.random.usize(..PRIMARIES.len())]);
        // `a` follows no output, so there is no cycle.
        let pointers = ["x", "y", "list", if primary.name() == "a" { "list" } else { "output-a" }];
        let (key, value) = match self.random.u8(..4) {
            0 => (named("pointer", &primary), pointers[self.random.usize(..4)]),
            1 => (named("output", &primary), ["v1", "l", "lx"][self.random.usize(..3)]),
            _ => (INPUTS[self.random.usize(..2)].into(), ["1", "2"][self.random.usize(..2)]),
        };
        let server = &mut self.shared.lock().server;
        match self.random.u8(..5) {
            0 => server.delete(&key),
            _ => drop(server.write(&key, &[("value", value)])),
        }
    }

    fn is_own(&self, primary: &Key, step: &Step) -> bool {
        let version = |state: &Option<Arc<Record>>| state.as_ref().map(|record| record.version.clone());
        let clean_writes = &self.shared.lock().clean_writes;
        version(&step.after).is_some_and(|to| clean_writes.contains(&(primary.clone(), version(&step.before), to)))
    }

    /// Whether it is queued, or held back with a change as its cause.
    fn is_woken(&self, primary: &Key) -> bool {
        let state = self.scheduler.state_of(primary).unwrap();
        state.position == "queued" || matches!(state.timer, Some((_, Cause::Changed(_) | Cause::PassedAnswer)))
    }

    fn check_debts(&mut self, step: &Step) {
        for primary in PRIMARIES.map(Key::from) {
            let (is_own, is_woken) = (self.is_own(&primary, step), self.is_woken(&primary));
            let debts = self.debts.entry(primary.clone()).or_default();
            if !debts.running {
                assert!(!debts.kept.contains(&step.key) || is_woken, "{primary} forgot a read");
            } else if step.before.is_some() && step.after.is_some() && debts.asked.contains(&step.key) {
                debts.overtaken |= !is_own;
            }
        }
    }

    fn deliver_message(&mut self) {
        let Some(message) = self.shared.lock().inbox.pop_front() else { return };
        match message {
            Message::Asked(primary, interest) => {
                if let (Subject::Key(key), Aspect::Whole) = (&interest.subject, &interest.aspect) {
                    self.debts.entry(primary.clone()).or_default().asked.insert(key.clone());
                }
                self.scheduler.asked(&primary, interest);
            }
            Message::Changed(news) => {
                self.scheduler.changed(&news, Opinion::default(), self.now);
                self.check_debts(&news.step);
            }
            Message::Ended(primary, report, ending) => {
                self.scheduler.ended(&primary, ending, &report, self.now).unwrap();
                let is_woken = self.is_woken(&primary);
                let Debts { running, kept, asked, overtaken } = self.debts.entry(primary.clone()).or_default();
                assert!(!std::mem::take(overtaken) || is_woken, "{primary} took a change for its own");
                kept.retain(|_| !ending.is_success());
                kept.append(asked);
                *running = false;
            }
        }
    }

    fn start(&mut self) {
        self.scheduler.tick(self.now);
        let Some(started) = self.scheduler.start(self.now) else { return };
        let primary = started.key;
        if let Cause::Changed(news) = &started.cause {
            assert!(!self.is_own(&primary, &news.step), "{primary} is woken by its own write: {news:?}");
        }
        let was_running = std::mem::replace(&mut self.debts.entry(primary.clone()).or_default().running, true);
        assert!(!was_running, "{primary} runs twice at once");
        let journal = Journal::new(Address::new(CLUSTER, &kind(), &primary));
        let run = Run { primary: primary.clone(), journal, shared: self.shared.clone() };
        let whole_run = async move {
            let ending = run.reconcile().await.map_or(Ending::Failed { retry_after: None }, |()| Ending::Done);
            let report = Box::new(run.journal.close());
            run.shared.lock().inbox.push_back(Message::Ended(run.primary.clone(), report, ending));
        };
        self.runs.insert(primary, Box::pin(whole_run));
    }

    fn step_a_run(&mut self) {
        let Some(primary) = self.random.choice(self.runs.keys()).cloned() else { return };
        if self.runs.get_mut(&primary).unwrap().as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            self.runs.remove(&primary);
        }
    }

    fn feed(&self, feed: impl FnOnce(&Server, &mut Mirror)) {
        let shared = &mut *self.shared.lock();
        feed(&shared.server, &mut shared.mirror);
        shared.publish();
    }

    fn advance(&mut self) {
        self.now += Duration::from_millis(1);
        let troubled = self.shared.lock().troubled;
        match self.random.u8(..24) {
            0..2 if troubled => self.interfere(),
            2 if troubled => self.feed(|server, it| server.relist(server.version(), &mut it.store, &mut it.steps)),
            0..5 => self.feed(|server, it| _ = server.deliver(&mut it.store, &mut it.steps)),
            5..8 => self.start(),
            8..16 => self.deliver_message(),
            _ => self.step_a_run(),
        }
    }

    /// With nothing else to do, time jumps to the end of a hold.
    fn is_at_rest(&mut self) -> bool {
        self.start();
        let shared = self.shared.lock();
        let caught_up = shared.mirror.store.reached() == u128::from(shared.server.version());
        if !(self.runs.is_empty() && shared.inbox.is_empty() && caught_up) {
            return false;
        }
        let due = self.scheduler.next_timer().filter(|due| *due < self.now + Duration::from_secs(3600));
        self.now = due.map_or(self.now, |due| due.max(self.now));
        due.is_none()
    }
}

#[test]
fn no_wake_up_is_lost_none_is_an_echo_and_no_object_runs_twice_at_once() {
    for_each_seed(600, |mut random| {
        let backoff = Backoff { first: Duration::from_millis(5), most: Duration::from_millis(50) };
        let mut mirror = Mirror::new(CacheSpec::everything(kind()));
        mirror.store.bookmark(at(1), &mut Vec::new());
        let (server, inbox, clean_writes) = (Server::default(), VecDeque::new(), Vec::new());
        let shared = Shared { random: random.fork(), server, mirror, inbox, clean_writes, troubled: false };
        let (shared, now) = (Arc::new(Mutex::new(shared)), Instant::now());
        let scheduler = Scheduler::new(Rules { backoff, ..rules() }, random.fork());
        let mut world = World { random, now, shared, scheduler, runs: BTreeMap::new(), debts: BTreeMap::new() };
        let primaries = PRIMARIES.map(Key::from);
        world.scheduler.begin(primaries.to_vec(), now);
        // A later change mends what a lost wake-up left wrong, so each burst is short, and is checked by itself.
        for _ in 0..8 {
            world.shared.lock().troubled = true;
            (0..world.random.u8(..120)).for_each(|_| world.advance());
            world.shared.lock().troubled = false;
            let settled = (0..5000).any(|_| {
                world.advance();
                world.is_at_rest()
            });
            assert!(settled, "it does not come to rest");
            let server = &world.shared.lock().server;
            for primary in &primaries {
                let due = follow(&value(server.stored(&named("pointer", primary))), |key| server.stored(key));
                assert_eq!(value(server.stored(&named("output", primary))), due, "{primary} missed a change");
            }
        }
        for key in primaries {
            let before = Some(Sample::new(key.name(), 1, 1).record());
            let step = Step { key, before, after: None, version: None, relisted: false };
            let news = Arc::new(News { cache: rules().primaries, kind: kind(), step });
            world.scheduler.changed(&news, Opinion::default(), world.now);
        }
        assert!(world.scheduler.is_empty(), "subscriptions have outlived their primaries");
    });
}
