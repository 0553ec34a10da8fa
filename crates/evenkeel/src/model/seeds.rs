//! Seeds for the simulations.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Simulates each of the first `count` seeds. `EVENKEEL_SEEDS` sets another count, and `EVENKEEL_SEED` picks one.
pub(crate) fn for_each_seed(count: u64, mut simulate: impl FnMut(fastrand::Rng)) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = setting("EVENKEEL_SEED").map_or(0..setting("EVENKEEL_SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    for seed in seeds {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| simulate(fastrand::Rng::with_seed(seed)))) {
            eprintln!("repeat this failure with EVENKEEL_SEED={seed}");
            resume_unwind(panic);
        }
    }
}
