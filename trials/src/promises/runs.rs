//! When a run may happen: `docs/controllers.md`, and "Election" in `docs/operating.md`.

use super::sightings::{is_before_any_restore, leader_at};
use crate::model::{
    history::{Author, Change, History, Run, RunId},
    objects::{FINALIZER, Resource},
    plan::{CallSort, Plan},
    script::Ending,
};
use std::time::Duration;

/// Without faults, a change has reached every cache within this.
const DELIVERY: Duration = Duration::from_secs(1);

pub fn check(history: &History, plan: &Plan) -> Result<(), String> {
    for (id, run) in history.runs.iter().enumerate() {
        let blame = |promise: &str| Err(format!("{promise}: see run {id}"));
        if plan.is_elected && leader_at(history, run.began) != Some(run.process) {
            return blame("no run starts past the fence");
        }
        if run.is_cleanup != run.primary.terminating || (plan.has_finalizer && !run.primary.is_held_by(FINALIZER)) {
            return blame("the finalizer comes before the first run, and a terminating primary goes to the cleanup");
        }
        let Some(last) = history.runs[..id].iter().rposition(|last| last.is_in_line_with(run)) else { continue };
        if history.runs[last].ended.is_none_or(|ended| ended > run.began) {
            return blame("an object never has two runs at once");
        }
        if plan.has_no_faults() && leaves_no_cause(last, run, history, plan) {
            return blame("its own writes do not wake it");
        }
    }
    let is_fenced = |(process, moment): &&(_, _)| plan.is_elected && leader_at(history, *moment) != Some(*process);
    if let Some((process, moment)) = history.writes_sent.iter().find(is_fenced) {
        return Err(format!("no write leaves past the fence: see p{process} at {moment}"));
    }
    check_releases(history, plan)
}

/// Whether nothing that the manual names could have made `next` follow the run `id`.
fn leaves_no_cause(id: RunId, next: &Run, history: &History, plan: &Plan) -> bool {
    let (run, calls) = (&history.runs[id], history.calls_of(id));
    let any = |sorts: &[CallSort]| calls.clone().any(|call| sorts.contains(&call.step.sort));
    let deletes = any(&[CallSort::Delete, CallSort::Prune]);
    let may_outdate_status =
        any(&[CallSort::SetStatus, CallSort::SetStatusField]) && calls.clone().any(|call| call.step.writes_its_place());
    let is_plain =
        run.ending == Some(Ending::Done) && !run.is_cleanup && calls.clone().all(|call| call.answer().is_some());
    let overlaps =
        |other: &Run| other.began < next.began && other.time + 10 * DELIVERY > run.time && !other.is_in_line_with(run);
    let is_news = |change: &Change| {
        let is_own = change.author == Author::Process(run.process) && change.at > run.began && change.found.is_some();
        let was_given = change.found.as_ref() == Some(&run.primary);
        change.at < next.began && change.time + DELIVERY > run.time && !is_own && !was_given
    };
    let mut timelines = history.timelines().filter(|(place, _)| place.resource != Resource::Leases);
    is_plain
        && plan.caching.is_on
        && !(deletes || may_outdate_status || history.runs.iter().any(overlaps))
        && !timelines.any(|(_, timeline)| timeline.iter().any(is_news))
}

fn check_releases(history: &History, plan: &Plan) -> Result<(), String> {
    let units = history.timelines().filter(|(place, _)| place.resource == Resource::Units);
    for pair in units.flat_map(|(_, timeline)| timeline.windows(2)) {
        let (before, after) = (&pair[0], &pair[1]);
        let Some(held) = before.found.as_ref().filter(|it| it.is_held_by(FINALIZER)) else { continue };
        let is_release =
            after.author != Author::Other && after.found.as_ref().is_none_or(|it| !it.is_held_by(FINALIZER));
        let has_cleaned_up = |controller: &&str| {
            let has_finished = |run: &&Run| run.is_cleanup && run.ending == Some(Ending::Done) && run.began < after.at;
            history
                .runs
                .iter()
                .filter(has_finished)
                .any(|run| run.controller == *controller && run.primary.uid == held.uid)
        };
        if is_release && is_before_any_restore(history, after.at) && !plan.controllers.iter().all(has_cleaned_up) {
            return Err(format!("the finalizer goes only when every cleanup has finished: see {after:?}"));
        }
    }
    Ok(())
}
