//! Listens to what happens, and keeps what the page tells of past runs.

use super::runs::{PastAct, PastRun, Runs};
use crate::{
    env::{self, Act, Happening, Observer, Phase},
    model::{CacheId, Destination, HashMap, Key, error::clip},
};
use evenkeel_core::{
    object::difference::Difference,
    scheduler::{Cause, Ending, Started},
};
use parking_lot::Mutex;

const MOST_ACTS: usize = 50;
const LONGEST_ERROR: usize = 1000;

/// By controller. Nothing else is locked under it.
#[derive(Default)]
pub(in crate::operator) struct History(Mutex<HashMap<String, OfController>>);

#[derive(Default)]
struct OfController {
    past: Runs,
    running: HashMap<Key, PastRun>,
}

impl History {
    pub(super) fn of<R>(&self, controller: &str, read: impl FnOnce(&Runs) -> R) -> R {
        self.change(controller, |it| read(&it.past))
    }

    fn change<R>(&self, controller: &str, change: impl FnOnce(&mut OfController) -> R) -> R {
        change(self.0.lock().entry(controller.into()).or_default())
    }

    fn acted(&self, controller: &str, key: &Key, act: &Act<'_>, place: Option<&Destination>) {
        let place = place.map(|place| format!(" {place}")).unwrap_or_default();
        let act = match *act {
            Act::Got { kind, key, found, subscribed } => {
                PastAct::Get { object: format!("{kind} {key}{place}"), found, unsubscribed: !subscribed }
            }
            Act::Listed { kind, query, found } => PastAct::List { query: format!("{kind} {query}{place}"), found },
            Act::Sent { action, created, error } => PastAct::Write {
                action: format!("{action}{place}"),
                created,
                fields: Vec::new(),
                error: error.map(ToString::to_string),
            },
            Act::Skipped { kind, key, status } => {
                PastAct::Skip { object: format!("{}{kind} {key}{place}", if status { "the status of " } else { "" }) }
            }
            Act::Changed { action, kind, before, after } => {
                if self.change(controller, |it| it.running.get(key).is_some_and(|run| run.acts_omitted == 0)) {
                    let (fields, action) =
                        (Difference::between(kind, before, after).fields(), format!("{action}{place}"));
                    self.change(controller, |it| it.running.get_mut(key).map(|run| complete(run, &action, fields)));
                }
                return;
            }
        };
        self.change(controller, |it| match it.running.get_mut(key) {
            Some(run) if run.acts.len() < MOST_ACTS => run.acts.push(act),
            Some(run) => run.acts_omitted += 1,
            None => {}
        });
    }
}

impl Observer for History {
    fn observe(&self, happening: &Happening<'_>) {
        if let Happening::Removed { controller } = happening {
            self.0.lock().remove(*controller);
        }
        let Happening::Primary { controller, key, phase } = happening else { return };
        match phase {
            Phase::Started(started, place_of) => {
                let run = begin(started, place_of);
                self.change(controller, |it| it.running.insert((*key).clone(), run));
            }
            Phase::Acted(act, place) => self.acted(controller, key, act, *place),
            Phase::Ended { ending, took, error, .. } => self.change(controller, |it| {
                if let Some(run) = it.running.remove(key) {
                    let error = error.map(|error| clip(error.into(), LONGEST_ERROR));
                    it.past.record(key, PastRun { took_seconds: took.as_secs_f64(), outcome: *ending, error, ..run });
                }
            }),
            Phase::Gone | Phase::Moved => self.change(controller, |it| it.past.forget(key)),
            Phase::Failed { .. } | Phase::Troubled(_) | Phase::Paused => {}
        }
    }
}

fn begin(Started { cause, waited, .. }: &Started, place_of: impl Fn(CacheId) -> Option<Destination>) -> PastRun {
    let place = if let Cause::Changed(news) = cause { place_of(news.cache) } else { None };
    let difference = match cause {
        Cause::Changed(news) => news
            .step
            .after
            .as_ref()
            .map(|after| Difference::between(&news.kind, news.step.before.as_ref().unwrap_or(after), after)),
        _ => None,
    };
    PastRun {
        started: env::wall_clock(),
        waited_seconds: waited.as_secs_f64(),
        took_seconds: 0.0,
        cause: place.map_or_else(|| cause.to_string(), |place| format!("{cause} {place}")),
        changed_by: difference.as_ref().and_then(Difference::author).map(Into::into),
        changed_fields: difference.as_ref().map(Difference::fields).unwrap_or_default(),
        acts: Vec::new(),
        acts_omitted: 0,
        outcome: Ending::Done,
        error: None,
    }
}

/// Adds what its response showed to the last write of this description.
fn complete(run: &mut PastRun, described: &str, changed: Vec<String>) {
    let last = run.acts.iter_mut().rfind(|act| matches!(act, PastAct::Write { action, .. } if action == described));
    if let Some(PastAct::Write { fields, .. }) = last {
        *fields = changed;
    }
}
