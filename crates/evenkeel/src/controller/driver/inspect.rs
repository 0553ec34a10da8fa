//! What a driver tells the debug page. Questions join its inbox, so it needs no lock, and each answer is of one moment.

use super::{Driver, Message, cache_of, now};
use crate::{
    cache::Cache,
    client::{
        journal::{Report, Subject},
        trace::{Difference, describe},
    },
    controller::{
        history::{History, Outcome, PastRun, Summary},
        outcome::Action,
        queue::{Cause, Lane},
        run::{Failed, Runner, Sort},
        tracker::Hit,
    },
    model::{HashMap, Key, error::clip, upstream::jiff::Timestamp},
};
use serde::Serialize;
use std::{
    cmp::Reverse,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::{mpsc, oneshot};

const MOST_ROWS: usize = 50;
const SLOWEST_ROWS: usize = 5;
const MOST_WAITS: usize = 24;
const LONGEST_ERROR: usize = 1000;

/// What a driver keeps only while there is a debug page.
#[derive(Default)]
pub(super) struct Diary {
    history: History,
    /// The first change that each waiting object has been woken by.
    wakers: HashMap<Key, Hit>,
    running: HashMap<Key, PastRun>,
    at_work: Arc<AtomicBool>,
}

/// Asks one driver.
pub(crate) struct Inspector {
    runner: Arc<Runner>,
    sender: mpsc::UnboundedSender<Message>,
    at_work: Arc<AtomicBool>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ControllerView {
    pub name: String,
    pub kind: String,
    /// False while it waits for its caches or for the Lease.
    pub at_work: bool,
    pub objects: usize,
    pub runs: u64,
    pub workers: usize,
    pub running: usize,
    pub queued_live: usize,
    pub queued_routine: usize,
    pub oldest_wait_seconds: f64,
    pub failing: Rows,
    pub slowed: Rows,
    pub slowest: Rows,
    /// The objects whose keys hold the search text, the last to run first.
    pub recent: Rows,
}

#[derive(Default, Serialize)]
pub(crate) struct Rows {
    pub total: usize,
    pub first: Vec<Summary>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectView {
    pub controller: String,
    pub kind: String,
    pub object: String,
    pub state: &'static str,
    pub slowed: bool,
    pub timer: Option<Timer>,
    pub waits_on: Vec<Wait>,
    pub waits_omitted: usize,
    pub total_runs: u64,
    pub runs: Vec<Arc<PastRun>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Timer {
    pub cause: String,
    pub in_seconds: f64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Wait {
    pub relation: Relation,
    pub kind: String,
    pub subject: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Relation {
    Absent,
    Read,
    Listed,
    Owned,
}

impl Inspector {
    pub fn name(&self) -> &str {
        self.runner.name()
    }

    pub async fn controller(&self, search: &str) -> ControllerView {
        let search = search.to_owned();
        let view = self.ask(move |driver| driver.controller_view(&search)).await.unwrap_or_default();
        let (kind, workers) = (self.runner.blueprint.kind.to_string(), self.runner.blueprint.settings.workers);
        ControllerView { name: self.name().into(), kind, workers, ..view }
    }

    pub async fn object(&self, key: Key) -> Option<ObjectView> {
        self.ask(move |driver| driver.object_view(&key)).await
    }

    async fn ask<T: Send + 'static>(&self, question: impl FnOnce(&Driver) -> Option<T> + Send + 'static) -> Option<T> {
        self.at_work.load(Relaxed).then_some(())?;
        let (reply, answer) = oneshot::channel();
        self.sender.send(Message::Inspect(Box::new(move |driver| drop(reply.send(question(driver)))))).ok()?;
        answer.await.ok()?
    }
}

impl Diary {
    pub fn begin_work(&mut self) {
        self.at_work.store(true, Relaxed);
    }

    pub fn woken(&mut self, key: &Key, hit: &Hit) {
        self.wakers.entry(key.clone()).or_insert_with(|| hit.clone());
    }

    pub fn started(&mut self, runner: &Runner, key: &Key, cause: &Cause, waited: Duration) {
        let hit =
            self.wakers.remove(key).filter(|hit| matches!(cause, Cause::Changed { key, .. } if *key == hit.1.key));
        let difference = hit.and_then(|hit| {
            let (kind, after) = (cache_of(runner, &hit)?.kind(), hit.1.after.as_ref()?);
            Some(Difference::between(kind, hit.1.before.as_ref().unwrap_or(after), after))
        });
        let run = PastRun {
            started: Timestamp::now(),
            waited_seconds: waited.as_secs_f64(),
            took_seconds: 0.0,
            cause: cause.to_string(),
            changed_by: difference.as_ref().and_then(Difference::author).map(Into::into),
            changed_fields: difference.as_ref().map(Difference::fields).unwrap_or_default(),
            trace: Default::default(),
            outcome: Outcome::Done,
            error: None,
        };
        self.running.insert(key.clone(), run);
    }

    pub fn ended(&mut self, key: &Key, result: &Result<Action, Failed>, report: &Report, took: Duration) {
        let Some(run) = self.running.remove(key) else { return };
        let outcome = match result {
            Ok(action) if action.delay.is_none() => Outcome::Done,
            Ok(_) => Outcome::Requeued,
            Err(Failed { sort: Sort::Overtaken, .. }) => Outcome::Overtaken,
            Err(Failed { sort: Sort::Panic, .. }) => Outcome::Panicked,
            Err(Failed { sort: Sort::Timeout, .. }) => Outcome::TimedOut,
            Err(Failed { failure, .. }) if failure.is_terminal() => Outcome::Terminal,
            Err(_) => Outcome::Failed,
        };
        let error = result.as_ref().err().map(|failed| clip(failed.failure.to_string(), LONGEST_ERROR));
        let trace = report.trace.clone().unwrap_or_default();
        self.history.record(key, PastRun { took_seconds: took.as_secs_f64(), trace, outcome, error, ..run });
    }

    pub fn forget(&mut self, key: &Key) {
        self.history.forget(key);
        self.wakers.remove(key);
    }
}

impl Driver {
    /// From now on it keeps a history of its runs.
    pub fn inspector(&mut self) -> Inspector {
        let at_work = self.diary.get_or_insert_default().at_work.clone();
        Inspector { runner: self.runner.clone(), sender: self.sender.clone(), at_work }
    }

    fn controller_view(&self, search: &str) -> Option<ControllerView> {
        let history = &self.diary.as_ref()?.history;
        let latest = |summary: &Summary| Reverse(summary.started);
        let those = |wanted: &dyn Fn(&Key, &Summary) -> bool| {
            history.summaries().filter(|(key, summary)| wanted(key, summary)).map(|(_, summary)| summary).collect()
        };
        let longest = |summary: &Summary| Reverse(Duration::from_secs_f64(summary.took_seconds));
        Some(ControllerView {
            at_work: true,
            objects: self.queue.keys().count(),
            runs: history.total,
            running: self.active.len(),
            queued_live: self.queue.depth(Lane::Live),
            queued_routine: self.queue.depth(Lane::Routine),
            oldest_wait_seconds: self.queue.oldest_wait(now()).as_secs_f64(),
            failing: rows(those(&|_, summary| summary.outcome.is_failure()), MOST_ROWS, latest),
            slowed: rows(those(&|key, _| self.slowed.contains_key(key)), MOST_ROWS, latest),
            slowest: rows(those(&|_, _| true), SLOWEST_ROWS, longest),
            recent: rows(those(&|_, summary| summary.object.contains(search)), MOST_ROWS, latest),
            ..ControllerView::default()
        })
    }

    fn object_view(&self, key: &Key) -> Option<ObjectView> {
        let (state, timer) = self.queue.describe(key)?;
        let (total_runs, runs) = self.diary.as_ref()?.history.of(key);
        let caches = &self.runner.client.0.caches;
        let waits = self.tracker.records(key).filter_map(|interest| {
            let cache = &caches.iter().find(|bound| bound.cache.id == interest.cache)?.cache;
            let relation = self.relation(key, cache, &interest.subject)?;
            Some(Wait { relation, kind: cache.kind().to_string(), subject: describe(&interest.subject) })
        });
        let mut waits_on: Vec<Wait> = waits.collect();
        waits_on.sort_unstable();
        let waits_omitted = waits_on.drain(MOST_WAITS.min(waits_on.len())..).count();
        Some(ObjectView {
            controller: self.runner.name().into(),
            kind: self.runner.blueprint.kind.to_string(),
            object: key.to_string(),
            state,
            slowed: self.slowed.contains_key(key),
            timer: timer.map(|(due, cause)| Timer {
                cause: cause.to_string(),
                in_seconds: due.saturating_duration_since(now()).as_secs_f64(),
            }),
            waits_on,
            waits_omitted,
            total_runs,
            runs,
        })
    }

    /// `None` for the primary itself.
    fn relation(&self, primary: &Key, cache: &Cache, subject: &Subject) -> Option<Relation> {
        let Subject::Key(key) = subject else { return Some(Relation::Listed) };
        let kind = &self.runner.blueprint.kind;
        if key == primary && cache.kind().same_endpoint(kind) {
            return None;
        }
        let Some(shown) = cache.shown(key) else { return Some(Relation::Absent) };
        let owned = shown.controller().is_some_and(|owner| owner.is_a(kind) && owner.name == primary.name());
        Some(if owned { Relation::Owned } else { Relation::Read })
    }
}

fn rows<O: Ord>(mut all: Vec<&Summary>, most: usize, order: impl Fn(&Summary) -> O) -> Rows {
    all.sort_unstable_by_key(|summary| order(summary));
    Rows { total: all.len(), first: all.into_iter().take(most).cloned().collect() }
}
