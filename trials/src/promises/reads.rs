//! What a read may show: `docs/consistency.md`, "What is promised".

use super::sightings::{Sighting, is_before_any_restore, landings, lease, sightings};
use crate::model::{
    history::{Answer, Author, Call, History, Moment, ProcessId, Run},
    objects::{Place, Resource},
    plan::{CallSort, Manner, Plan},
};
use std::collections::BTreeMap;

/// From `since` on, a process may be shown nothing of an object from before this index of its timeline.
struct Floor {
    process: ProcessId,
    since: Moment,
    index: usize,
    /// A write has confirmed it, so it binds the process's successors too.
    is_written: bool,
}

struct Floors<'a> {
    history: &'a History,
    plan: &'a Plan,
    by_place: BTreeMap<Place, Vec<Floor>>,
}

enum Showing<'a> {
    Call(&'a Call),
    Primary(&'a Run),
}

pub fn check(history: &History, plan: &Plan) -> Result<(), String> {
    let calls = history.calls.iter().filter(|call| call.end.is_some()).map(|call| (call.ended(), Showing::Call(call)));
    let mut showings: Vec<_> = calls.chain(history.runs.iter().map(|run| (run.began, Showing::Primary(run)))).collect();
    showings.retain(|(moment, _)| is_before_any_restore(history, *moment));
    showings.sort_by_key(|(moment, _)| *moment);
    let mut floors = Floors { history, plan, by_place: BTreeMap::new() };
    showings.into_iter().try_for_each(|(_, showing)| match showing {
        Showing::Call(call) => floors.take_call(call),
        Showing::Primary(run) => floors.take_primary(run),
    })
}

impl Floors<'_> {
    fn take_call(&mut self, call: &Call) -> Result<(), String> {
        for sighting in sightings(call, self.history, self.plan) {
            let Sighting { place, found, .. } = &sighting;
            let (timeline, last) = (self.history.timeline(place), self.history.index_at(place, call.ended()));
            let first_fit = |least: usize, promise: &str| {
                (least..=last).find(|index| sighting.fits(&timeline[*index])).ok_or_else(|| {
                    let (stamp, since) = (&call.stamp, &timeline[least]);
                    format!("{promise}: {stamp} showed {place:?} as {found:?}, which it has not been since {since:?}")
                })
            };
            if let Some((least, promise)) = self.freshness_of(&sighting) {
                first_fit(least, promise)?;
            }
            let has_floor = self.plan.is_cached(place.resource) && !may_be_older_than_the_cache(call);
            let floor = if has_floor { self.floor(place, call.process, call.began, call.run.is_some()) } else { 0 };
            let index = first_fit(floor, "read your writes, never backwards, and an error is never an absence")?;
            if has_floor {
                self.raise(place, call, index);
            }
        }
        self.take_unshown_writes(call)
    }

    /// A deletion shows no object, and nor does a write whose response was lost.
    fn take_unshown_writes(&mut self, call: &Call) -> Result<(), String> {
        let (history, place) = (self.history, &call.step.place);
        for landing in landings(call, history).filter(|it| it.after.at < call.ended() && call.answer().is_none()) {
            self.raise(landing.place, call, history.index_at(landing.place, landing.after.at));
        }
        let Some(answer @ (Answer::Gone | Answer::Terminating)) =
            call.answer().filter(|_| !call.step.is(Manner::DryRun))
        else {
            return Ok(());
        };
        // What it meant may have gone before the call, and another object may have the name by now.
        let (timeline, least) = (
            history.timeline(place),
            self.floor(place, call.process, call.run.map_or(0, |run| history.runs[run].began), true),
        );
        let is_deleted = |index: &usize| match &timeline[*index].found {
            None => true,
            Some(object) => object.terminating && matches!(answer, Answer::Terminating),
        };
        let index = (least..=history.index_at(place, call.ended())).find(is_deleted);
        let index = index
            .ok_or_else(|| format!("a deletion is reported only once it is so: {} gave {answer:?}", call.stamp))?;
        self.raise(place, call, index);
        Ok(())
    }

    fn take_primary(&mut self, run: &Run) -> Result<(), String> {
        let (history, place) = (self.history, Place { resource: Resource::Units, name: run.primary.name.clone() });
        // It was read at some time after the last run ended.
        let last = history.runs.iter().rfind(|other| other.is_in_line_with(run) && other.began < run.began);
        let least = self.floor(&place, run.process, last.and_then(|last| last.ended).unwrap_or_default(), true);
        let timeline = history.timeline(&place);
        let index = (least..timeline.len()).find(|index| timeline[*index].found.as_ref() == Some(&run.primary));
        let index = index.ok_or_else(|| format!("never backwards: {run:?} came after {:?}", timeline[least]))?;
        let floor = Floor { process: run.process, since: run.began, index, is_written: false };
        self.by_place.entry(place).or_default().push(floor);
        Ok(())
    }

    /// The oldest state that the call itself allows, and the promise that says so.
    fn freshness_of(&self, Sighting { call, place, .. }: &Sighting<'_>) -> Option<(usize, &'static str)> {
        let (history, step) = (self.history, &call.step);
        let present = history.index_at(place, call.began);
        if !step.is_read() {
            let is_cleanup = call.run.is_some_and(|run| history.runs[run].is_cleanup);
            return is_cleanup
                .then_some((present, "a write that no later run could mend is never skipped on the cache's word"));
        }
        match step.freshness() {
            Some(Manner::AtLeast) if *place == step.place && call.given.is_some() => {
                let given = history.timeline(place).iter().position(|change| change.found == call.given)?;
                Some((given, "`AtLeast` reaches its version"))
            }
            Some(Manner::Latest) => Some((present, "`Latest` is the cluster as it is now")),
            None if !self.plan.is_cached(place.resource) => {
                Some((present, "a kind without a cache is read as it is now"))
            }
            _ => None,
        }
    }

    fn floor(&self, place: &Place, process: ProcessId, before: Moment, is_in_run: bool) -> usize {
        let inherited = self.inherits_until(process).filter(|_| is_in_run || !self.plan.is_elected).unwrap_or_default();
        let binds = |floor: &&Floor| match floor.process == process {
            true => floor.since < before,
            false => floor.is_written && floor.since < inherited,
        };
        self.by_place.get(place).into_iter().flatten().filter(binds).map(|floor| floor.index).max().unwrap_or_default()
    }

    /// A process sees every write that another had confirmed before this.
    fn inherits_until(&self, process: ProcessId) -> Option<Moment> {
        if !self.plan.is_elected {
            return (!self.plan.caching.first_list_may_lag).then(|| self.history.starts[process]);
        }
        let is_its_own = |author: Author| author == Author::Process(process) || author == Author::Late(process);
        self.history.timeline(&lease()).iter().find(|change| is_its_own(change.author)).map(|change| change.at)
    }

    fn raise(&mut self, place: &Place, call: &Call, index: usize) {
        let floor = Floor { process: call.process, since: call.ended(), index, is_written: !call.step.is_read() };
        self.by_place.entry(place.clone()).or_default().push(floor);
    }
}

/// A list from the server's own cache is a snapshot of its own.
fn may_be_older_than_the_cache(call: &Call) -> bool {
    call.step.sort == CallSort::List && matches!(call.step.freshness(), Some(Manner::Any | Manner::AtLeast))
}
