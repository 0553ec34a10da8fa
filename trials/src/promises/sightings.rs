//! What each call showed its caller of each object.

use crate::model::{
    history::{Answer, Author, Call, Change, History, Moment, ProcessId},
    objects::{Found, Place, Resource, State},
    plan::{CallSort, Manner, Plan},
    script::Part,
};
use std::sync::Arc;

/// Which objects a call can show. Any other looks absent to it.
#[derive(Clone, Debug, Default)]
pub struct Lens {
    skips_hidden: bool,
    color: Option<&'static str>,
    value: Option<&'static str>,
    controller: Option<String>,
}

impl Lens {
    /// That of the kind's cache.
    pub fn of_cache(resource: Resource, plan: &Plan) -> Self {
        Self { skips_hidden: plan.caching.is_selective && resource != Resource::Units, ..Self::default() }
    }

    fn of_list(call: &Call, history: &History, plan: &Plan) -> Self {
        let step = &call.step;
        Self {
            color: step.is(Manner::ByColor).then_some(step.color),
            value: step.is(Manner::ByIndex).then_some(step.value),
            controller: call.run.filter(|_| step.is(Manner::Owned)).map(|run| history.runs[run].primary.uid.clone()),
            ..Self::of_cache(step.place.resource, plan)
        }
    }

    pub fn shows<'a>(&self, found: &'a Found) -> Option<&'a Arc<State>> {
        let fits = |wanted: Option<&str>, has: &Option<String>| wanted.is_none() || wanted == has.as_deref();
        found.as_ref().filter(|it| {
            !(self.skips_hidden && it.hidden)
                && fits(self.color, &it.color)
                && fits(self.value, &it.value)
                && fits(self.controller.as_deref(), &it.controller)
        })
    }
}

pub struct Sighting<'a> {
    pub call: &'a Call,
    pub place: Place,
    pub found: Found,
    pub lens: Lens,
}

impl Sighting<'_> {
    /// Whether the object would have looked so in this state.
    pub fn fits(&self, change: &Change) -> bool {
        self.would_show(change) == self.found
    }

    pub fn would_show(&self, change: &Change) -> Found {
        self.lens.shows(&change.found).map(|state| match self.call.step.part {
            Part::Whole => state.clone(),
            Part::Value => State::glimpse(&state.name, state.value.clone()),
            Part::Key => State::glimpse(&state.name, None),
        })
    }
}

/// A list is a sighting of every object that its kind has ever had.
pub fn sightings<'a>(call: &'a Call, history: &History, plan: &Plan) -> Vec<Sighting<'a>> {
    let resource = if call.step.sets_status() { Resource::Units } else { call.step.place.resource };
    match call.answer() {
        Some(Answer::One(found)) if call.step.sort == CallSort::Get => {
            let lens = Lens::of_cache(resource, plan);
            let place = call.step.place.clone();
            let whole = |metadata: &Arc<State>| {
                let states =
                    history.timeline(&place).iter().take_while(|it| it.at < call.ended()).flat_map(|it| &it.found);
                states.filter(|it| (&it.uid, &it.version) == (&metadata.uid, &metadata.version)).last().cloned()
            };
            let found = found.as_ref().filter(|_| call.step.is(Manner::Metadata)).and_then(whole).or(found.clone());
            vec![Sighting { call, place, found, lens }]
        }
        Some(Answer::One(Some(written))) if !call.step.is(Manner::DryRun) => {
            // The write that takes off the last finalizer returns an object that is never stored.
            let found = Some(written.clone()).filter(|it| !it.terminating || !it.finalizers.is_empty());
            vec![Sighting { call, place: Place { resource, name: written.name.clone() }, found, lens: Lens::default() }]
        }
        Some(Answer::Many(objects)) => {
            let lens = Lens::of_list(call, history, plan);
            let places = history.timelines().map(|(place, _)| place).filter(|place| place.resource == resource);
            let sight = |place: &Place| {
                let found = objects.iter().find(|object| object.name == place.name).cloned();
                Sighting { call, place: place.clone(), found, lens: lens.clone() }
            };
            places.map(sight).collect()
        }
        _ => Vec::new(),
    }
}

/// A change that carries a call's stamp for the first time since another.
pub struct Landing<'a> {
    pub place: &'a Place,
    pub before: &'a Change,
    pub after: &'a Change,
}

pub fn landings<'a>(call: &'a Call, history: &'a History) -> impl Iterator<Item = Landing<'a>> {
    let is_stamped = |change: &Change| change.found.as_ref().is_some_and(|it| it.stamp.as_ref() == Some(&call.stamp));
    let timelines =
        history.timelines().filter(|(place, _)| !call.step.is_read() && place.resource == call.step.place.resource);
    let pairs = timelines.flat_map(|(place, timeline)| {
        timeline.windows(2).map(move |pair| Landing { place, before: &pair[0], after: &pair[1] })
    });
    pairs.filter(move |it| is_stamped(it.after) && !is_stamped(it.before) && it.after.author != Author::Other)
}

/// Who had last written their name in the Lease at this moment.
pub fn leader_at(history: &History, moment: Moment) -> Option<ProcessId> {
    let lease = lease();
    let change = &history.timeline(&lease)[history.index_at(&lease, moment)];
    change.found.as_ref()?.value.as_ref().filter(|holder| !holder.is_empty())?;
    match change.author {
        Author::Process(process) | Author::Late(process) => Some(process),
        Author::Other => None,
    }
}

pub fn lease() -> Place {
    Place { resource: Resource::Leases, name: crate::operator::LEASE.into() }
}

/// A restore is the stated exception to most promises, so they are checked up to the first.
pub fn is_before_any_restore(history: &History, moment: Moment) -> bool {
    history.restored.is_none_or(|restored| moment < restored)
}
