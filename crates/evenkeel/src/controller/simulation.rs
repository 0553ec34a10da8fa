//! The real store, tracker and queue against a model server, joined as the driver joins them.
//!
//! Each primary reads a pointer, follows it to an object or a list, and writes what it found to an output of its own.
//! A pointer may lead to another primary's output. So a lost wake-up shows as a wrong output at rest.

use super::{
    queue::{Cause, Next, Queue},
    tracker::{Hit, Ties, Tracker},
};
use crate::{
    cache::{
        Query, Record, Step,
        fixtures::{Server, at, label},
        store::{Fact, Store},
    },
    client::journal::{Claim, Interest, Report, Subject},
    model::{Key, Labels, Version, backoff::Backoff, seeds::for_each_seed},
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

const PRIMARIES: [&str; 3] = ["a", "b", "c"];
const INPUTS: [&str; 2] = ["x", "y"];
const PERIOD: Duration = Duration::from_secs(36_000);

enum Message {
    Changed(Hit),
    Asked(Key, Interest),
    Ended(Key, Box<Report>, bool),
}

enum Stage {
    ReadPointer,
    Follow(String),
    Compare(String),
    Write { found: String, seen: Option<Version> },
    Respond(Arc<Record>),
    End,
    Ended,
}

struct World {
    random: fastrand::Rng,
    now: Instant,
    server: Server,
    store: Store,
    tracker: Tracker,
    queue: Queue,
    inbox: VecDeque<Message>,
    runs: BTreeMap<Key, (Stage, Report)>,
    /// Each write that met no conflict: who made it, from which version, and to which.
    clean_writes: Vec<(Key, Option<Version>, Version)>,
    debts: BTreeMap<Key, Debts>,
}

/// What the tracker owes one primary. A retry or a repair could hide a miss from the outputs.
#[derive(Default)]
struct Debts {
    /// The keys that were read by the last run that succeeded, and by those that have failed since.
    kept: BTreeSet<Key>,
    asked: BTreeSet<Key>,
    /// Somebody else has changed what the present run has read.
    overtaken: bool,
}

fn named(role: &str, primary: &Key) -> Key {
    format!("{role}-{primary}").into()
}

fn value(record: Option<&Arc<Record>>) -> String {
    record.and_then(|record| label(record, "value")).unwrap_or("none").into()
}

fn query() -> Query {
    Query { labels: Labels::from("value=1").0.unwrap(), ..Query::default() }
}

fn follow<'a>(pointer: &str, get: impl Fn(&Key) -> Option<&'a Arc<Record>>) -> String {
    let listed = INPUTS.iter().filter(|name| get(&(**name).into()).is_some_and(|record| query().matches(record)));
    match pointer {
        "list" => listed.fold("l".into(), |names: String, name| names + name),
        _ => format!("v{}", value(get(&pointer.into()))),
    }
}

impl World {
    fn publish(&mut self, steps: Vec<Step>) {
        self.inbox.extend(steps.into_iter().map(|step| Message::Changed(Arc::new((0, step)))));
    }

    fn ask(&mut self, primary: &Key, subject: Subject) {
        self.inbox.push_back(Message::Asked(primary.clone(), Interest { cache: 0, subject }));
    }

    fn interfere(&mut self) {
        let primary = Key::from(PRIMARIES[self.random.usize(..PRIMARIES.len())]);
        // `a` follows no output, so there is no cycle.
        let pointers = ["x", "y", "list", if primary.name() == "a" { "list" } else { "output-a" }];
        let (key, value) = match self.random.u8(..4) {
            0 => (named("pointer", &primary), pointers[self.random.usize(..4)]),
            1 => (named("output", &primary), ["v1", "l", "lx"][self.random.usize(..3)]),
            _ => (INPUTS[self.random.usize(..2)].into(), ["1", "2"][self.random.usize(..2)]),
        };
        match self.random.u8(..5) {
            0 => self.server.delete(&key),
            _ => drop(self.server.write(&key, &[("value", value)])),
        }
    }

    fn step_run(&mut self, primary: Key, may_fail: bool) {
        let (stage, mut report) = self.runs.remove(&primary).unwrap();
        let output = named("output", &primary);
        let failed = may_fail && self.random.u8(..25) == 0 && !matches!(stage, Stage::Respond(_));
        let next = match stage {
            Stage::Ended => Stage::Ended,
            stage if failed || matches!(stage, Stage::End) => {
                self.inbox.push_back(Message::Ended(primary.clone(), Box::new(report.clone()), failed));
                Stage::Ended
            }
            Stage::ReadPointer => {
                self.ask(&primary, Subject::Key(named("pointer", &primary)));
                Stage::Follow(value(self.store.get(&named("pointer", &primary))))
            }
            Stage::Follow(pointer) => {
                let subject =
                    if pointer == "list" { Subject::Query(query()) } else { Subject::Key(pointer.as_str().into()) };
                self.ask(&primary, subject);
                Stage::Compare(follow(&pointer, |key| self.store.get(key)))
            }
            Stage::Compare(found) => {
                self.ask(&primary, Subject::Key(output.clone()));
                let shown = self.store.get(&output);
                // A caller may state a version that the cache has not reached.
                let known = if self.random.u8(..4) == 0 { self.server.stored(&output) } else { shown };
                let seen = known.map(|record| record.version.clone());
                if value(shown) == found { Stage::End } else { Stage::Write { found, seen } }
            }
            Stage::Write { found, seen } => {
                let conflicts = self.server.stored(&output).map(|stored| &stored.version) != seen.as_ref();
                let record = self.server.write(&output, &[("value", &found)]);
                // After a conflict the write is sent again without its condition, and claims nothing.
                if !conflicts {
                    report.claims.push(Claim {
                        uid: record.uid().into(),
                        from: seen.clone(),
                        to: record.version.clone(),
                    });
                    self.clean_writes.push((primary.clone(), seen, record.version.clone()));
                }
                Stage::Respond(record)
            }
            Stage::Respond(record) => {
                let mut steps = Vec::new();
                self.store.offer(&output, Fact::Present(record.clone()), &mut steps);
                report.stale = self.store.get(&output).is_none_or(|shown| !shown.same_version(&record));
                self.publish(steps);
                Stage::End
            }
            Stage::End => unreachable!(),
        };
        self.runs.insert(primary, (next, report));
    }

    fn wake(&mut self, primary: &Key, hit: &Hit) {
        let version = |state: &Option<Arc<Record>>| state.as_ref().map(|record| record.version.clone());
        if let Some(to) = version(&hit.1.after) {
            let step = (primary.clone(), version(&hit.1.before), to);
            assert!(!self.clean_writes.contains(&step), "G4: woken by its own write: {step:?}");
        }
        self.queue.wake(primary, Cause::Stream, self.now);
    }

    fn check_debts(&mut self, step: &Step, woken: &[Key]) {
        for (primary, debts) in &mut self.debts {
            if !self.runs.contains_key(primary) {
                assert!(!debts.kept.contains(&step.key) || woken.contains(primary), "G3: {primary} forgot a read");
            } else if let (Some(before), Some(after), true) =
                (&step.before, &step.after, debts.asked.contains(&step.key))
            {
                let write = (primary.clone(), Some(before.version.clone()), after.version.clone());
                debts.overtaken |= !self.clean_writes.contains(&write);
            }
        }
    }

    fn handle(&mut self) {
        match self.inbox.pop_front() {
            None => {}
            Some(Message::Asked(primary, interest)) => {
                if let Subject::Key(key) = &interest.subject {
                    self.debts.entry(primary.clone()).or_default().asked.insert(key.clone());
                }
                self.tracker.asked(&primary, interest);
            }
            Some(Message::Changed(hit)) => {
                let owner = hit.1.key.name().strip_prefix("output-").map(Key::from);
                let ties = Ties { kin: owner.into_iter().collect(), ..Ties::default() };
                let woken = self.tracker.changed(&hit, ties);
                self.check_debts(&hit.1, &woken);
                woken.iter().for_each(|primary| self.wake(primary, &hit));
            }
            Some(Message::Ended(primary, report, failed)) => {
                self.runs.remove(&primary);
                let woken_by = self.tracker.end(&primary, &report, failed).woken_by;
                let Debts { kept, asked, overtaken } = self.debts.entry(primary.clone()).or_default();
                assert!(!std::mem::take(overtaken) || woken_by.is_some(), "G3: {primary} took a change for its own");
                kept.retain(|_| failed);
                kept.append(asked);
                if let Some(hit) = woken_by {
                    self.wake(&primary, &hit);
                } else if report.stale {
                    self.queue.wake(&primary, Cause::StaleAnswer, self.now);
                }
                self.queue.finish(&primary, if failed { Next::Retry(None) } else { Next::After(None) }, None, self.now);
            }
        }
    }

    fn start(&mut self) {
        self.queue.tick(self.now);
        if let Some((primary, ..)) = self.queue.start(self.now) {
            self.tracker.begin(&primary);
            let earlier = self.runs.insert(primary.clone(), (Stage::ReadPointer, Report::default()));
            assert!(earlier.is_none(), "G9: {primary} runs twice at once");
        }
    }

    fn advance(&mut self, troubled: bool) {
        self.now += Duration::from_millis(1);
        let mut steps = Vec::new();
        match self.random.u8(..24) {
            0..2 if troubled => self.interfere(),
            2 if troubled => self.server.relist(self.server.version(), &mut self.store, &mut steps),
            0..5 => drop(self.server.deliver(&mut self.store, &mut steps)),
            5..8 => self.start(),
            8..17 => self.handle(),
            _ => {
                if let Some(primary) = self.random.choice(self.runs.keys()).cloned() {
                    self.step_run(primary, troubled);
                }
            }
        }
        self.publish(steps);
    }

    fn is_at_rest(&mut self) -> bool {
        self.start();
        let only_periodic = self.queue.next_timer().is_none_or(|due| due > self.now + PERIOD / 2);
        let caught_up = self.store.reached() == u128::from(self.server.version());
        self.runs.is_empty() && self.inbox.is_empty() && only_periodic && caught_up
    }
}

#[test]
fn no_wake_up_is_lost_none_is_an_echo_and_no_object_runs_twice_at_once() {
    for_each_seed(600, |mut random| {
        let backoff = Backoff { first: Duration::from_millis(5), most: Duration::from_millis(50) };
        let (queue, server, now) = (Queue::new(backoff, PERIOD, random.fork()), Server::new(), Instant::now());
        let (store, tracker, inbox, runs, clean_writes, debts) = Default::default();
        let mut world = World { random, now, server, store, tracker, queue, inbox, runs, clean_writes, debts };
        world.store.bookmark(at(1), &mut Vec::new());
        let primaries = PRIMARIES.map(Key::from);
        for primary in &primaries {
            world.queue.admit(primary);
            world.queue.wake(primary, Cause::Start, now);
        }
        // A later change mends what a lost wake-up left wrong, so each burst is short, and is checked by itself.
        for _ in 0..8 {
            (0..world.random.u8(..120)).for_each(|_| world.advance(true));
            let settled = (0..5000).any(|_| {
                world.advance(false);
                world.is_at_rest()
            });
            assert!(settled, "G5: it does not come to rest");
            for primary in &primaries {
                let stored = |key: &Key| world.server.stored(key);
                let due = follow(&value(stored(&named("pointer", primary))), stored);
                assert_eq!(value(stored(&named("output", primary))), due, "G3: {primary} missed a change");
            }
        }
        primaries.iter().for_each(|primary| world.tracker.forget(primary));
        assert!(world.tracker.is_empty(), "records have outlived their primaries");
    });
}
