//! What must come true once nothing disturbs the operator: no wake-up is lost, no ghost stays, and no cleanup is left.

use super::sightings::{Lens, Sighting, landings, leader_at, sightings};
use crate::model::{
    history::{Answer, Author, Call, Change, History, Moment, ProcessId, RunId},
    objects::{FINALIZER, Fields, Found, Place, Resource, State},
    plan::{CallSort, Manner, Plan},
    script::Ending,
};
use std::sync::Arc;

/// `processes` are those that are alive.
pub fn check(history: &History, plan: &Plan, processes: &[ProcessId]) -> Result<(), String> {
    let leader = if plan.is_elected { leader_at(history, Moment::MAX) } else { processes.first().copied() };
    let leader = leader.filter(|leader| processes.contains(leader)).ok_or("a replica takes over the Lease")?;
    let units = history.timelines().filter(|(place, _)| place.resource == Resource::Units);
    for unit in units.filter_map(|(place, _)| history.present(place).as_ref()) {
        for controller in &plan.controllers {
            let is_its_run = |id: &RunId| {
                let run = &history.runs[*id];
                (run.process, run.controller, &run.primary.name) == (leader, controller, &unit.name)
            };
            let id = (0..history.runs.len()).rfind(is_its_run).filter(|id| history.runs[*id].primary.uid == unit.uid);
            let id = id.ok_or_else(|| format!("every primary is served: {controller} has not run {unit:?}"))?;
            LastRun { id, history, plan }.check(unit).map_err(|breach| format!("{breach}: see run {id}"))?;
        }
    }
    Ok(())
}

struct LastRun<'a> {
    id: RunId,
    history: &'a History,
    plan: &'a Plan,
}

impl LastRun<'_> {
    fn check(&self, unit: &State) -> Result<(), String> {
        let (history, run) = (self.history, &self.history.runs[self.id]);
        if !matches!(run.ending, Some(Ending::Done | Ending::Terminal)) {
            return Err("a run that fails or asks for another is followed by one".into());
        }
        let has_given_up = |controller: &&str| {
            let last = history.runs.iter().rfind(|it| it.controller == *controller && it.primary.uid == unit.uid);
            last.is_some_and(|last| last.ending == Some(Ending::Terminal))
        };
        if unit.terminating && !self.plan.controllers.iter().any(has_given_up) {
            return Err(format!("a terminating primary is cleaned up and released, but there is {unit:?}"));
        }
        if self.plan.has_finalizer && !unit.is_held_by(FINALIZER) {
            return Err(format!("a primary that lacks its finalizer gets it back, but there is {unit:?}"));
        }
        if self.has_written_over_a_reused_version() {
            return Ok(());
        }
        self.check_primary(unit)?;
        for call in history.calls_of(self.id).filter(|call| self.subscribes(call)) {
            sightings(call, history, self.plan).iter().try_for_each(|sighting| self.check_still_true(sighting))?;
            self.check_still_applied(call)?;
        }
        if run.ending == Some(Ending::Done) && !run.is_cleanup {
            self.check_status(unit)?;
            self.check_follow_up()?;
        }
        Ok(())
    }

    fn check_primary(&self, unit: &State) -> Result<(), String> {
        let (given, place) =
            (&self.history.runs[self.id].primary, Place { resource: Resource::Units, name: unit.name.clone() });
        let is_current = match self.plan.wakes_by_generation {
            true => given.generation == unit.generation,
            false => self.since_the_last_foreign_change(&place).iter().any(|it| it.found.as_ref() == Some(given)),
        };
        if is_current {
            Ok(())
        } else {
            Err(format!("a primary runs when it changes, but {given:?} has become {unit:?}"))
        }
    }

    fn subscribes(&self, call: &Call) -> bool {
        let step = &call.step;
        let is_create = matches!(step.sort, CallSort::Create | CallSort::CreateGenerated);
        self.plan.caching.is_on && !step.is(Manner::Untracked) && !step.sets_status() && !is_create
    }

    fn check_still_true(&self, sighting: &Sighting<'_>) -> Result<(), String> {
        let Sighting { call, place, found, .. } = sighting;
        let cache = Lens::of_cache(place.resource, self.plan);
        let looks_the_same = |change: &Change| {
            let shown: Found = sighting.would_show(change);
            cache.shows(&shown) == cache.shows(found)
        };
        if self.since_the_last_foreign_change(place).into_iter().any(looks_the_same) || self.is_scratch(place) {
            return Ok(());
        }
        let present = self.history.present(place);
        Err(format!("reading is subscribing, but {} showed {place:?} as {found:?}, and it is {present:?}", call.stamp))
    }

    /// The object's states from the last one that this run did not make.
    fn since_the_last_foreign_change(&self, place: &Place) -> Vec<&Change> {
        let timeline = self.history.timeline(place);
        let start_of = |end: usize| {
            timeline[..=end].iter().rposition(|change| !self.may_have_made(place, change)).unwrap_or_default()
        };
        let start = start_of(timeline.len() - 1);
        // A restore brings an earlier state back, as if nothing had come after it.
        let restored = &timeline[start].found;
        let earlier =
            timeline.iter().position(|change| restored.is_some() && change.found == *restored).unwrap_or(start);
        // So does the end of a namesake, which may come and go unseen after the run's own deletion.
        let is_own_deletion = |change: &Change| change.found.is_none() && self.may_have_made(place, change);
        let earlier = timeline[..start]
            .iter()
            .rposition(is_own_deletion)
            .filter(|_| self.history.present(place).is_none())
            .unwrap_or(earlier);
        timeline[start_of(earlier)..=earlier].iter().chain(&timeline[start..]).collect()
    }

    fn may_have_made(&self, place: &Place, change: &Change) -> bool {
        let run = &self.history.runs[self.id];
        let is_aimed_there = |call: &Call| match call.step.sort {
            CallSort::SetStatus | CallSort::SetStatusField => {
                place.resource == Resource::Units && place.name == run.primary.name
            }
            CallSort::CreateGenerated | CallSort::Prune => call.step.place.resource == place.resource,
            _ => call.step.writes_its_place() && call.step.place == *place,
        };
        change.author == Author::Process(run.process)
            && self.history.calls_of(self.id).any(|call| call.began < change.at && is_aimed_there(call))
    }

    /// What a run has made and deleted may take its time to go, unless the run has looked at it since.
    fn is_scratch(&self, place: &Place) -> bool {
        let timeline = self.history.timeline(place);
        let Some(birth) = timeline.windows(2).rposition(|pair| pair[0].found.is_none() && pair[1].found.is_some())
        else {
            return false;
        };
        let is_going = |found: &Found| found.as_ref().is_some_and(|it| it.terminating);
        let life = &timeline[birth + 1..];
        let deletion = life.iter().find(|change| change.found.is_none() || is_going(&change.found));
        let mut seen = self.history.calls_of(self.id).flat_map(|call| sightings(call, self.history, self.plan));
        // Somebody else may have begun the deletion just ahead of it.
        let has_joined_in = self.history.calls_of(self.id).any(|call| {
            let is_deletion = matches!(call.answer(), Some(Answer::Terminating)) && !call.step.is(Manner::DryRun);
            is_deletion && call.step.place == *place && call.began > life[0].at
        });
        self.may_have_made(place, &life[0])
            && deletion.is_some_and(|deletion| has_joined_in || self.may_have_made(place, deletion))
            && !seen.any(|it| it.place == *place && is_going(&it.found))
    }

    /// After a restore a version may name two states, and a write that is conditional on one then passes on the other.
    fn has_written_over_a_reused_version(&self) -> bool {
        self.history.timelines().any(|(place, timeline)| {
            let is_reused = |state: &Arc<State>| {
                let mut states = timeline.iter().flat_map(|change| &change.found);
                states.any(|other| other.version == state.version && other != state)
            };
            timeline
                .windows(2)
                .any(|pair| pair[0].found.as_ref().is_some_and(is_reused) && self.may_have_made(place, &pair[1]))
        })
    }

    /// A run's last write to an object is what stays, even if that was skipped.
    fn check_still_applied(&self, call: &Call) -> Result<(), String> {
        let (step, calls) = (&call.step, self.history.calls_of(self.id));
        let Some(Answer::One(written)) =
            call.answer().filter(|_| step.writes_its_place() && !step.is(Manner::CreateOnly))
        else {
            return Ok(());
        };
        let is_same_object = |other: &Call| other.step.place == step.place || other.step.sort == CallSort::Prune;
        let is_last = !calls
            .clone()
            .any(|other| other.began > call.began && other.step.writes_its_place() && is_same_object(other));
        let is_watched =
            Lens::of_cache(step.place.resource, self.plan).shows(written).is_some_and(|it| !it.terminating);
        let present = self.history.present(&step.place);
        if is_last && is_watched && present.as_ref().is_none_or(|it| it.value.as_deref() != Some(step.value)) {
            return Err(format!(
                "the later write wins, but {} set {}, and there is {present:?}",
                call.stamp, step.value
            ));
        }
        Ok(())
    }

    /// A run that sets its status from a list, and then makes a member of that list, is not the last.
    fn check_follow_up(&self) -> Result<(), String> {
        let (history, calls) = (self.history, self.history.calls_of(self.id));
        let sets_status = |call: &Call| call.step.sets_status() && !call.step.is(Manner::DryRun);
        let Some(status) = calls.clone().rfind(|call| sets_status(call)).filter(|call| call.answer().is_some()) else {
            return Ok(());
        };
        let earlier = history.runs[..self.id].iter().rposition(|run| run.is_in_line_with(&history.runs[self.id]));
        let may_be_the_follow_up = earlier.is_some_and(|earlier| history.calls_of(earlier).any(sets_status));
        let statuses_ended = calls.clone().filter(|call| sets_status(call)).map(Call::ended).max().unwrap_or_default();
        let seen: Vec<_> = calls.clone().flat_map(|call| sightings(call, history, self.plan)).collect();
        for listed in seen.iter().filter(|it| {
            it.call.step.sort == CallSort::List && self.subscribes(it.call) && it.call.ended() < status.began
        }) {
            let mut present = seen.iter().filter(|it| it.place == listed.place && it.found.is_some());
            let is_made_later = |it: &Sighting<'_>| {
                it.call.began > statuses_ended
                    && landings(it.call, history)
                        .any(|landing| landing.before.found.is_none() && landing.after.found == it.found)
                    && it.found == *history.present(&it.place)
            };
            let is_member = listed.lens.shows(history.present(&listed.place)).is_some();
            if !may_be_the_follow_up
                && is_member
                && present.next().is_some_and(is_made_later)
                && present.next().is_none()
            {
                return Err(format!("a status is brought up to date after the run has made {:?}", listed.place));
            }
        }
        Ok(())
    }

    fn check_status(&self, unit: &State) -> Result<(), String> {
        let controller = self.history.runs[self.id].controller;
        let calls =
            self.history.calls_of(self.id).filter(|call| call.step.sets_status() && !call.step.is(Manner::DryRun));
        // A filter may hide what a late request has done to the status.
        if self.plan.wakes_by_generation
            || calls.clone().next().is_none()
            || calls.clone().any(|call| call.answer().is_none())
        {
            return Ok(());
        }
        let mut wanted = Fields::new();
        for step in calls.map(|call| &call.step) {
            if step.sort == CallSort::SetStatus {
                wanted.clear();
            }
            wanted.insert(format!("{controller}-{}", step.color), step.value.into());
        }
        let stored = unit.status.iter().filter(|(name, _)| name.starts_with(controller));
        if stored.eq(&wanted) {
            Ok(())
        } else {
            Err(format!("a run's status calls add up to {wanted:?}, but there is {unit:?}"))
        }
    }
}
