//! The sample that CI runs. `docs/maintainers/trials.md` says how to run more.

use evenkeel_trials::live;
use std::ops::Range;

fn keeps_every_promise(seeds: Range<u64>) {
    let mut runs = 0;
    for seed in seeds.clone() {
        let outcome = live(seed, false);
        assert_eq!(outcome.breach, None, "hear the story with `cargo run -p evenkeel-trials -- {seed}`");
        runs += outcome.runs;
    }
    assert!(runs > 10 * seeds.count(), "only {runs} runs were put to the test");
}

// In two tests, so that two cores share them.
#[test]
fn every_promise_is_kept_on_the_first_days() {
    keeps_every_promise(0..150);
}

#[test]
fn every_promise_is_kept_on_the_next_days() {
    keeps_every_promise(150..300);
}

#[test]
fn a_seed_decides_every_request_and_its_time() {
    let stories: Vec<_> = (0..12).map(|seed| live(seed, true).story).collect();
    assert!(stories[0] != stories[1], "the seed makes no difference");
    // On another thread and in another order, so that nothing can carry over from day to day.
    let again = std::thread::spawn(|| (0..12).rev().map(|seed| live(seed, true).story).collect::<Vec<_>>());
    for (seed, (first, second)) in stories.iter().zip(again.join().unwrap().iter().rev()).enumerate() {
        first.iter().zip(second).for_each(|(first, second)| assert_eq!(first, second, "seed {seed}"));
        assert_eq!(first.len(), second.len(), "seed {seed}");
    }
}

/// These hold for today's generator. A find that a real server can be made to show has a test there too.
#[test]
fn what_was_found_stays_mended() {
    let finds = [
        (3185, "a resend after a seen absence"),
        (10471, "a skip by a version that a restore has given to another state"),
        (12089, "a live read before the first list"),
        (13536, "a response whose version a restore has given to another state"),
        (14517, "a restore that undoes a finalizer's release"),
        (38390, "a write that passes over the end of a deletion, after a restore"),
        (48763, "a locked `create_only` of a child that has changed"),
        (71983, "a restore that undoes this process's deletion"),
        (81428, "the check's own fault: a namesake that came and went unseen"),
        (85675, "a write that passes over the start of a deletion, after a restore"),
    ];
    for (seed, find) in finds {
        assert_eq!(live(seed, false).breach, None, "{find}, at seed {seed}");
    }
}
