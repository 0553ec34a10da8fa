//! What the page shows, gathered from the history and from each controller's scheduler.

use super::{
    history::History,
    runs::{PastRun, Summary},
};
use crate::{
    cluster::{
        Cache,
        remote::{LinkStatus, RemoteLink},
    },
    controller::inspector::Inspector,
    env,
    model::{HashSet, Key, Kind},
};
use evenkeel_core::{journal::Subject, reach::Condition, write::Marks};
use serde::Serialize;
use std::{cmp::Reverse, sync::Arc, time::Duration};

const MOST_ROWS: usize = 50;
const SLOWEST_ROWS: usize = 5;
const MOST_WAITS: usize = 24;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    pub operator: String,
    pub election: bool,
    pub leading: bool,
    pub leader: Option<String>,
    pub controllers: Vec<ControllerView>,
    pub caches: Vec<CacheView>,
    pub clusters: Vec<ClusterView>,
    /// Those that shard.
    pub replicas: Vec<ReplicaView>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReplicaView {
    pub name: String,
    pub buckets: usize,
    pub is_this_process: bool,
}

#[derive(Serialize)]
pub(super) struct ClusterView {
    pub name: String,
    pub up: bool,
    pub watches: usize,
    pub bytes: usize,
    pub error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CacheView {
    pub name: String,
    pub objects: usize,
    pub bytes: usize,
    pub last_contact_seconds: Option<f64>,
    pub error: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ControllerView {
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
pub(super) struct Rows {
    pub total: usize,
    pub first: Vec<Summary>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ObjectView {
    pub controller: String,
    pub kind: String,
    pub object: String,
    pub state: &'static str,
    /// Who has its bucket, if it is sharded.
    pub replica: Option<String>,
    pub slowed: bool,
    pub timer: Option<Timer>,
    pub waits_on: Vec<Wait>,
    pub waits_omitted: usize,
    pub total_runs: u64,
    pub runs: Vec<Arc<PastRun>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Timer {
    pub cause: String,
    pub in_seconds: f64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Wait {
    pub relation: Relation,
    pub kind: String,
    /// Another cluster or identity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    pub subject: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Relation {
    Absent,
    Read,
    Listed,
    Owned,
}

pub(super) fn cluster(name: String, link: &RemoteLink) -> ClusterView {
    let LinkStatus { condition, watches, bytes } = link.status();
    let error = if let Condition::Down(cause) = &condition { Some(cause.to_string()) } else { None };
    ClusterView { name, up: matches!(condition, Condition::Up), watches, bytes, error }
}

pub(super) async fn controller(inspector: &Inspector, history: &History, search: &str) -> ControllerView {
    let controller = &inspector.runner.controller;
    let (name, kind, workers) = (controller.name.to_string(), controller.kind.to_string(), controller.settings.workers);
    let view = ControllerView { name, kind, workers, ..ControllerView::default() };
    let state =
        inspector.ask(|scheduler| (scheduler.load(env::now()), scheduler.slowed().cloned().collect::<HashSet<_>>()));
    let Some((load, slowed)) = state.await else { return view };
    history.of(&controller.name, |runs| {
        let those = |wanted: &dyn Fn(&Key, &Summary) -> bool| {
            runs.summaries().filter(|(key, summary)| wanted(key, summary)).map(|(_, summary)| summary).collect()
        };
        let latest = |summary: &Summary| Reverse(summary.started);
        let longest = |summary: &Summary| Reverse(Duration::from_secs_f64(summary.took_seconds));
        ControllerView {
            at_work: true,
            objects: load.primaries,
            runs: runs.total,
            running: load.running,
            queued_live: load.queued_live,
            queued_routine: load.queued_routine,
            oldest_wait_seconds: load.oldest_wait.as_secs_f64(),
            failing: rows(those(&|_, summary| summary.outcome.is_failure()), MOST_ROWS, latest),
            slowed: rows(those(&|key, _| slowed.contains(key)), MOST_ROWS, latest),
            slowest: rows(those(&|_, _| true), SLOWEST_ROWS, longest),
            recent: rows(those(&|_, summary| summary.object.contains(search)), MOST_ROWS, latest),
            ..view
        }
    })
}

pub(super) async fn object(inspector: &Inspector, history: &History, key: Key) -> Option<ObjectView> {
    let (runner, asked) = (&inspector.runner, key.clone());
    let state = inspector.ask(move |scheduler| scheduler.state_of(&asked)).await??;
    let (total_runs, runs) = history.of(runner.name(), |runs| runs.of(&key));
    let declared = runner.client.0.present();
    let waits = state.waits_on.iter().filter(|interest| !interest.is_in_a_state()).filter_map(|interest| {
        let on_demand = || Some(runner.demand().watch_of_cache(interest.cache)?.cache);
        let cache = &declared.cache_by_id(interest.cache).cloned().or_else(on_demand)?;
        let place = runner.place_of(interest.cache).map(|place| place.to_string());
        let is_the_primary = place.is_none()
            && cache.kind().same_endpoint(&runner.controller.kind)
            && interest.subject == Subject::Key(key.clone());
        (!is_the_primary).then(|| Wait {
            relation: relation(&runner.controller.kind, &key, cache, &interest.subject),
            kind: cache.kind().to_string(),
            place,
            subject: interest.to_string(),
        })
    });
    let mut waits_on: Vec<Wait> = waits.collect();
    waits_on.sort_unstable();
    let waits_omitted = waits_on.drain(MOST_WAITS.min(waits_on.len())..).count();
    Some(ObjectView {
        controller: runner.name().into(),
        kind: runner.controller.kind.to_string(),
        object: key.to_string(),
        state: state.position,
        replica: runner
            .tenancy
            .iter()
            .flat_map(|it| it.replicas())
            .find(|(_, buckets)| buckets.has(&key))
            .map(|it| it.0),
        slowed: state.slowed,
        timer: state.timer.map(|(due, cause)| Timer {
            cause: cause.to_string(),
            in_seconds: due.saturating_duration_since(env::now()).as_secs_f64(),
        }),
        waits_on,
        waits_omitted,
        total_runs,
        runs,
    })
}

fn relation(kind: &Kind, primary: &Key, cache: &Cache, subject: &Subject) -> Relation {
    let Subject::Key(key) = subject else { return Relation::Listed };
    let Some(shown) = cache.shown(key) else { return Relation::Absent };
    let by_reference = shown.controller().is_some_and(|owner| owner.is_a(kind) && owner.name == primary.name());
    let mark = Marks::on(&shown, cache.kind(), "").ok().and_then(|marks| marks.owner);
    let by_label = mark.is_some_and(|owner| owner.is_of(kind) && owner.key() == *primary);
    if by_reference || by_label { Relation::Owned } else { Relation::Read }
}

fn rows<O: Ord>(mut all: Vec<&Summary>, most: usize, order: impl Fn(&Summary) -> O) -> Rows {
    all.sort_unstable_by_key(|summary| order(summary));
    Rows { total: all.len(), first: all.into_iter().take(most).cloned().collect() }
}
