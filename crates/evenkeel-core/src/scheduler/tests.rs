use super::*;
use crate::{
    journal::Report,
    model::{CacheId, Key, backoff::Backoff},
    testing::fixtures::kind,
};
use std::time::{Duration, Instant};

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
