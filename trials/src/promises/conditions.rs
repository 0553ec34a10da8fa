//! What a write may land on, and in which order: `docs/consistency.md`, "What a write rests on".

use super::sightings::{Landing, Lens, is_before_any_restore, landings, sightings};
use crate::model::{
    history::{Answer, Author, Call, History, RunId},
    objects::{Found, Place, Resource},
    plan::{CallSort, Manner, Plan},
    script::Part,
};

pub fn check(history: &History, plan: &Plan) -> Result<(), String> {
    for (call, run) in history.calls.iter().filter_map(|call| Some((call, call.run?))) {
        let landed: Vec<_> = landings(call, history).filter(|it| is_before_any_restore(history, it.after.at)).collect();
        let blame = |promise: &str| format!("{promise}: see {} of run {run}", call.stamp);
        check_count(call, &landed).map_err(blame)?;
        for landing in &landed {
            check_basis(call, run, landing, history, plan).map_err(blame)?;
            check_order(call, run, landing, history).map_err(blame)?;
        }
        check_prune(call, run, history).map_err(blame)?;
    }
    Ok(())
}

fn require(holds: bool, promise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(promise) }
}

fn check_count(call: &Call, landed: &[Landing<'_>]) -> Result<(), &'static str> {
    match call.step.sort {
        _ if call.step.is(Manner::DryRun) => require(landed.is_empty(), "a dry run stores nothing"),
        CallSort::CreateGenerated => {
            require(landed.iter().all(|it| it.place == landed[0].place), "a repeated create makes one object")
        }
        CallSort::AppendSlot | CallSort::RemoveFirstSlot => require(landed.len() < 2, "a JSON patch lands once"),
        _ => Ok(()),
    }
}

fn check_basis(
    call: &Call,
    run: RunId,
    landing: &Landing<'_>,
    history: &History,
    plan: &Plan,
) -> Result<(), &'static str> {
    let (step, before) = (&call.step, &landing.before.found);
    if step.sort == CallSort::Own {
        let controller = before.as_ref().map(|it| it.controller.as_ref());
        let is_ours = controller
            .is_none_or(|uid| uid.map_or(step.is(Manner::Adopt), |uid| *uid == history.runs[run].primary.uid));
        require(is_ours, "`own` refuses what the primary does not control")?;
        require(before.is_none() || !step.is(Manner::CreateOnly), "`create_only` leaves what is there")?;
    }
    if matches!(step.sort, CallSort::Edit | CallSort::Replace) && call.given.is_some() {
        return require(
            *before == call.given,
            "an edit or a replacement lands only on the state that it was made from",
        );
    }
    let Some(known) = known_states(call, run, landing, history, plan) else { return Ok(()) };
    let is_outside_the_cache = before.is_some() && Lens::of_cache(step.place.resource, plan).shows(before).is_none();
    if matches!(step.sort, CallSort::Create | CallSort::CreateGenerated)
        || (is_outside_the_cache && known.contains(&None))
    {
        return Ok(());
    }
    if step.is(Manner::Locked) {
        return require(before.is_none() || known.contains(before), "a lock moves only over the run's own writes");
    }
    let uid = |found: &Found| found.as_ref().map(|it| it.uid.clone());
    let is_known = known.iter().any(|state| uid(state) == uid(before));
    match (known.iter().all(Option::is_none), step.sort) {
        (true, _) => require(is_known, "a seen absence is a condition")?,
        (false, CallSort::Own) => {}
        (false, _) => require(is_known, "a write does not land on another object of the same name")?,
    }
    let slots = |found: &Found| found.as_ref().map(|it| it.slots.clone());
    let rests_on_slots =
        matches!(step.sort, CallSort::SetSlots | CallSort::RemoveFirstSlot) && step.place.resource == Resource::Racks;
    require(
        !rests_on_slots || known.iter().any(|state| slots(state) == slots(before)),
        "a patch of a list rests on that list as it was seen",
    )
}

/// The state that the run's code had last read, and all that it saw or made from then until the write landed. `None` if
/// it had not read the object.
fn known_states(call: &Call, run: RunId, landing: &Landing<'_>, history: &History, plan: &Plan) -> Option<Vec<Found>> {
    let mut seen: Vec<_> = history.calls_of(run).flat_map(|call| sightings(call, history, plan)).collect();
    // A view or a key leaves a write to rest on what was read before it.
    seen.retain(|it| it.call.step.part == Part::Whole);
    // A list that lacks an object is no seen absence.
    seen.retain(|it| it.place == *landing.place && (it.found.is_some() || it.call.step.sort != CallSort::List));
    let reads = seen.iter().filter(|it| it.call.step.is_read() && it.call.ended() < call.began);
    let since = reads.map(|it| it.call.ended()).max()?;
    seen.retain(|it| it.call.ended() >= since && it.call.began < landing.after.at && !std::ptr::eq(it.call, call));
    let mut known: Vec<Found> = seen.into_iter().map(|it| it.found).collect();

    let others = history.calls_of(run).filter(|other| !std::ptr::eq(*other, call) && other.began < landing.after.at);
    for other in
        others.filter(|other| other.step.writes_its_place() && other.step.place.resource == landing.place.resource)
    {
        let is_during = |at| other.began < at && at < other.ended().min(landing.after.at);
        let made = history
            .timeline(landing.place)
            .iter()
            .filter(|it| it.author == Author::Process(call.process) && is_during(it.at));
        known.extend(made.map(|change| change.found.clone()));
        known.extend(matches!(other.step.sort, CallSort::Delete | CallSort::Prune).then_some(None));
    }
    Some(known)
}

fn check_order(call: &Call, run: RunId, landing: &Landing<'_>, history: &History) -> Result<(), &'static str> {
    // A request that outlives its sender's patience is beyond anybody's order.
    if landing.after.author != Author::Process(call.process) {
        return Ok(());
    }
    let later =
        history.calls_of(run).filter(|other| other.began > call.began).flat_map(|other| landings(other, history));
    let is_overtaken = later.into_iter().any(|other| other.place == landing.place && other.after.at < landing.after.at);
    require(!is_overtaken, "a run's writes to one object land in the order in which they were first polled")?;
    let next = history.runs[run + 1..].iter().find(|next| next.is_in_line_with(&history.runs[run]));
    require(next.is_none_or(|next| landing.after.at < next.began), "the next run waits for the writes of the last")
}

fn check_prune(call: &Call, run: RunId, history: &History) -> Result<(), &'static str> {
    let Some(Answer::Pruned(names)) = call.answer() else { return Ok(()) };
    for name in names {
        let place = Place { resource: call.step.place.resource, name: name.clone() };
        let owns_it = |other: &Call| {
            other.step.sort == CallSort::Own && other.step.place == place && !other.step.is(Manner::DryRun)
        };
        require(
            !history.calls_of(run).any(|other| owns_it(other) && other.began < call.began),
            "`prune` spares what the run has tried to own",
        )?;
        let mut states = history.timeline(&place).iter().filter_map(|change| change.found.as_ref());
        require(
            states.any(|it| it.controller.as_ref() == Some(&history.runs[run].primary.uid)),
            "`prune` takes only children",
        )?;
    }
    Ok(())
}
