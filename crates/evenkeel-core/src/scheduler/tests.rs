use super::*;
use crate::{
    journal::{Aspect, Claim, Interest, Report, Subject},
    model::{CacheId, Key, backoff::Backoff, pacer::Rate},
    object::Record,
    store::Step,
    testing::fixtures::{Sample, at, kind},
    tracker::News,
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const SECOND: Duration = Duration::from_secs(1);
const FAILED: Ending = Ending::Failed { retry_after: None };

pub(super) fn rules() -> Rules {
    Rules {
        kind: kind(),
        primaries: CacheId(0),
        owned: Vec::new(),
        finalizer: None,
        manager: "us".into(),
        workers: 16,
        backoff: Backoff { first: Duration::from_millis(5), most: 300 * SECOND },
        retry_rate: Rate { per_second: 10.0, burst: 100 },
        period: 36_000 * SECOND,
    }
}

fn started(keys: impl IntoIterator<Item = impl Into<Key>>) -> (Scheduler, Instant) {
    let (mut scheduler, now) = (Scheduler::new(rules(), fastrand::Rng::with_seed(1)), Instant::now());
    scheduler.begin(keys.into_iter().map(Into::into).collect(), now);
    (scheduler, now)
}

/// Makes the next run, if there is one.
fn run(scheduler: &mut Scheduler, ending: Ending, report: &Report, now: Instant) -> Option<Started> {
    scheduler.tick(now);
    let run = scheduler.start(now)?;
    scheduler.ended(&run.key, ending, report, now);
    Some(run)
}

#[test]
fn an_object_that_is_woken_while_it_runs_runs_once_more_and_not_at_once() {
    let (mut scheduler, now) = started(["a"]);
    let key = scheduler.start(now).unwrap().key;
    (0..3).for_each(|_| scheduler.wake(&key, Cause::Stream, now));
    assert!(scheduler.start(now).is_none());
    scheduler.ended(&key, Ending::Done, &Report::default(), now);
    assert!(run(&mut scheduler, Ending::Done, &Report::default(), now).is_some());
    assert!(scheduler.start(now).is_none());
}

#[test]
fn a_live_change_goes_before_the_first_list_which_still_gets_its_share() {
    let (mut scheduler, now) = started((0..2000).map(|n| n.to_string()));
    let busy = Key::from("1999");
    let mut order = Vec::new();
    for _ in 0..400 {
        scheduler.wake(&busy, Cause::Stream, now);
        order.push(run(&mut scheduler, Ending::Done, &Report::default(), now).unwrap().key);
    }
    assert_eq!(order[0], busy);
    assert_eq!(order.iter().filter(|key| **key != busy).count(), 100);
}

#[test]
fn early_triggers_do_not_inflate_the_backoff_and_a_success_resets_it() {
    let retry_after_ten_seconds = |edits: u32| {
        let (mut scheduler, start) = started(["a"]);
        for millis in 0..10_000 {
            let now = start + Duration::from_millis(millis.into());
            if edits > 0 && millis % (10_000 / edits) == 0 {
                scheduler.wake(&"a".into(), Cause::Stream, now);
            }
            run(&mut scheduler, FAILED, &Report::default(), now);
        }
        let (retry, now) = (scheduler.next_timer().unwrap() - start, start + 10 * SECOND);
        for ending in [Ending::Done, FAILED] {
            scheduler.wake(&"a".into(), Cause::Stream, now);
            run(&mut scheduler, ending, &Report::default(), now).unwrap();
        }
        assert!(scheduler.next_timer().unwrap() <= now + Duration::from_millis(5));
        retry
    };
    assert_eq!(retry_after_ten_seconds(30), retry_after_ten_seconds(0));
}

#[test]
fn a_hold_delays_every_cause_and_loses_none() {
    let (mut scheduler, now) = started(["a"]);
    let deletes = Report { deleted: vec!["uid".into()], ..Report::default() };
    while run(&mut scheduler, Ending::Done, &deletes, now).is_some() {
        scheduler.wake(&"a".into(), Cause::Stream, now);
        assert!(scheduler.load(now).adds < 100, "it is never held");
    }
    let next = run(&mut scheduler, Ending::Done, &Report::default(), now + SECOND).unwrap();
    assert!(matches!(next.cause, Cause::Stream));
}

#[test]
fn a_terminal_failure_waits_for_a_change_and_a_success_for_the_period() {
    let (mut scheduler, now) = started(["a"]);
    run(&mut scheduler, Ending::Terminal, &Report::default(), now).unwrap();
    assert_eq!(scheduler.next_timer(), None);
    scheduler.wake(&"a".into(), Cause::Stream, now);
    run(&mut scheduler, Ending::Done, &Report::default(), now).unwrap();
    assert!((now + 34_200 * SECOND..now + 37_800 * SECOND).contains(&scheduler.next_timer().unwrap()));
}

#[test]
fn an_outdated_status_costs_one_more_run_and_never_a_chain() {
    let (mut scheduler, now) = started(["a"]);
    let outdated = Report { status_is_outdated: true, ..Report::default() };
    assert_eq!((0..5).filter_map(|_| run(&mut scheduler, Ending::Done, &outdated, now)).count(), 2);
}

const OTHERS: CacheId = CacheId(1);

fn news(cache: CacheId, before: Option<Arc<Record>>, after: Option<Arc<Record>>) -> Arc<News> {
    let (key, version) =
        (before.iter().chain(&after).next().unwrap().key.clone(), after.as_ref().map(|it| it.version.clone()));
    Arc::new(News { cache, kind: kind(), step: Step { key, before, after, version, relisted: false } })
}

fn busy(version: u64) -> Arc<Record> {
    Sample::new("busy", 1, version).record()
}

fn change_to(version: u64) -> Arc<News> {
    news(OTHERS, Some(busy(version - 1)), Some(busy(version)))
}

fn start_reading_the_busy_object(scheduler: &mut Scheduler, now: Instant) -> Option<Key> {
    let key = scheduler.start(now)?.key;
    scheduler
        .asked(&key, Interest { cache: OTHERS, subject: Subject::Key(busy(1).key.clone()), aspect: Aspect::Whole });
    Some(key)
}

#[test]
fn a_change_visits_no_primary_that_already_waits_and_each_hears_again_after_its_run() {
    let (mut scheduler, now) = started((0..1000).map(|n| n.to_string()));
    for round in 1..3 {
        let mut runs = 0;
        while let Some(key) = start_reading_the_busy_object(&mut scheduler, now) {
            scheduler.ended(&key, Ending::Done, &Report::default(), now);
            runs += 1;
        }
        let mut visits = 0;
        for change in (0..100).map(|n| change_to(round * 100 + n)) {
            visits += scheduler.visits(&change);
            scheduler.changed(&change, Opinion::default(), now);
        }
        assert_eq!((runs, visits), (1000, 2000));
    }
}

#[test]
fn a_long_run_keeps_only_the_ends_of_a_row_of_steps_and_still_tells_its_own_from_one_of_anothers() {
    for foreign in [None, Some(2), Some(500), Some(999)] {
        let (mut scheduler, now) = started(["a"]);
        let key = start_reading_the_busy_object(&mut scheduler, now).unwrap();
        let changes: Vec<_> = (2..1000).map(change_to).collect();
        changes.iter().for_each(|change| scheduler.changed(change, Opinion::default(), now));
        assert_eq!(changes.iter().filter(|change| Arc::strong_count(change) > 1).count(), 2);

        let claim = |to| Claim { uid: busy(1).uid().into(), from: Some(at(to - 1)), to: at(to) };
        let claims = (2..1000).filter(|to| Some(*to) != foreign).map(claim).collect();
        scheduler.ended(&key, Ending::Done, &Report { claims, ..Report::default() }, now);
        assert_eq!(scheduler.start(now).is_some(), foreign.is_some(), "{foreign:?}");
    }
}

#[test]
fn past_the_bound_on_waiting_steps_every_primary_runs_and_none_is_missed_that_came_or_went() {
    let (mut scheduler, now) = started(["stays", "goes", "replaced"]);
    while run(&mut scheduler, Ending::Done, &Report::default(), now).is_some() {}
    let (mut backlog, change) = (Backlog::new(rules().primaries), change_to(2));
    let queued = (0..1_000_000).take_while(|_| matches!(backlog.admit(&change), Admission::Queued { .. })).count();
    assert!((10_000..300_000).contains(&queued), "{queued}");

    let primary = |name, uid| Some(Sample::new(name, uid, 5).record());
    for (before, after) in [
        (primary("goes", 1), None),
        (primary("replaced", 1), None),
        (None, primary("replaced", 2)),
        (None, primary("comes", 1)),
        (None, primary("brief", 1)),
        (primary("brief", 1), None),
    ] {
        assert!(matches!(backlog.admit(&news(rules().primaries, before, after)), Admission::Dropped));
    }
    scheduler.missed(&backlog.close_gap(), now);
    assert_eq!(scheduler.notices.len(), 2, "two have gone");
    let runs = std::iter::from_fn(|| run(&mut scheduler, Ending::Done, &Report::default(), now));
    let mut names: Vec<_> = runs.map(|run| run.key.to_string()).collect();
    names.sort();
    assert_eq!(names, ["comes", "replaced", "stays"]);
}

#[test]
fn thousands_that_fail_are_retried_ten_times_a_second_and_recover_at_once() {
    let (mut scheduler, start) = started((0..3000).map(|n| n.to_string()));
    let mut runs = 0;
    for millis in 0..10_000 {
        while run(&mut scheduler, FAILED, &Report::default(), start + Duration::from_millis(millis)).is_some() {
            runs += 1;
        }
    }
    assert!((3190..=3200).contains(&runs), "{runs}");
    assert!(scheduler.load(start + 10 * SECOND).retries_waiting > 2990);

    let recovered = std::iter::from_fn(|| run(&mut scheduler, Ending::Done, &Report::default(), start + 11 * SECOND));
    assert_eq!(recovered.count(), 3000);
}

#[test]
fn neither_a_change_nor_a_first_failure_waits_behind_lasting_failures() {
    let (mut scheduler, start) = started((0..300).map(|n| n.to_string()).chain(["fresh".into()]));
    let fresh = Key::from("fresh");
    let mut fresh_runs = Vec::new();
    for tenths in 0..1000 {
        let now = start + SECOND * tenths / 10;
        if tenths == 900 {
            scheduler.wake(&fresh, Cause::Stream, now);
        }
        scheduler.tick(now);
        while let Some(Started { key, cause, .. }) = scheduler.start(now) {
            let succeeds = key == fresh && !matches!(cause, Cause::Stream);
            scheduler.ended(&key, if succeeds { Ending::Done } else { FAILED }, &Report::default(), now);
            fresh_runs.extend((key == fresh).then_some(tenths));
        }
    }
    assert_eq!(fresh_runs, [0, 900, 901]);
}

#[test]
fn an_edited_primary_goes_before_those_that_a_busy_object_woke_which_still_get_their_share() {
    let (mut scheduler, now) = started((1000..2000).map(|n| n.to_string()));
    while let Some(key) = start_reading_the_busy_object(&mut scheduler, now) {
        scheduler.ended(&key, Ending::Done, &Report::default(), now);
    }
    scheduler.changed(&change_to(2), Opinion::default(), now);
    let (state, mut order) = (|version| Some(Sample::new("1500", 1, version).record()), Vec::new());
    for version in 1..=400 {
        scheduler.changed(&news(rules().primaries, state(version), state(version + 1)), Opinion::default(), now);
        order.push(run(&mut scheduler, Ending::Done, &Report::default(), now).unwrap().key.to_string());
    }
    assert_eq!((order[0].as_str(), order.iter().filter(|name| *name != "1500").count()), ("1500", 100));
}

#[test]
fn no_later_wake_up_overtakes_an_edited_primary() {
    for earlier_runs in 0..4 {
        let (mut scheduler, now) = started(["edited", "woken"]);
        let next = |scheduler: &mut Scheduler| run(scheduler, Ending::Done, &Report::default(), now).map(|it| it.key);
        while next(&mut scheduler).is_some() {}
        for _ in 0..earlier_runs {
            scheduler.wake(&"woken".into(), Cause::Stream, now);
            next(&mut scheduler);
        }
        let state = |version| Some(Sample::new("edited", 1, version).record());
        scheduler.changed(&news(rules().primaries, state(1), state(2)), Opinion::default(), now);
        scheduler.wake(&"woken".into(), Cause::Stream, now);
        assert_eq!(next(&mut scheduler), Some("edited".into()));
    }
}
