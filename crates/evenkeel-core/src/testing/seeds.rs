//! Seeds for the simulations and the fuzzing.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Simulates each of the first `count` seeds. `EVENKEEL_SEEDS` sets another count, and `EVENKEEL_SEED` picks one.
pub fn for_each_seed(count: u64, mut simulate: impl FnMut(fastrand::Rng)) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = setting("EVENKEEL_SEED").map_or(0..setting("EVENKEEL_SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    for seed in seeds {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| simulate(fastrand::Rng::with_seed(seed)))) {
            eprintln!("repeat this failure with EVENKEEL_SEED={seed}");
            resume_unwind(panic);
        }
    }
}

/// Gives `parse` the samples, and a hundred corruptions of them for each seed.
///
/// Under `tools/fuzz/run`, libFuzzer makes the inputs and this never returns. So call it once, at the end of a test
/// that has `fuzzing` in its path.
pub fn fuzz(samples: &[&[u8]], mut parse: impl FnMut(&[u8])) {
    const TOKENS: [&[u8]; 12] = [
        b"\"",
        b"\\",
        b"\\ud800",
        b"null",
        b"[]",
        b"{}",
        b"\n",
        b"\0",
        "é".as_bytes(),
        b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        b"340282366920938463463374607431768211455",
        b"e-2147483648",
    ];
    #[cfg(fuzzing)]
    driver::take_over(samples, &mut parse);
    samples.iter().for_each(|sample| parse(sample));
    for_each_seed(30, |mut random| {
        for _ in 0..100 {
            let mut bytes = samples[random.usize(..samples.len())].to_vec();
            for _ in 0..=random.u8(..4) {
                let (start, other) = (random.usize(..=bytes.len()), samples[random.usize(..samples.len())]);
                let end = bytes.len().min(start + [0, 1, 1, 8][random.usize(..4)]);
                let from = random.usize(..=other.len());
                let replacement = match random.u8(..6) {
                    0 => Vec::new(),
                    1 => vec![random.u8(..)],
                    2 => vec![random.u8(b' '..b'~')],
                    3 => TOKENS[random.usize(..TOKENS.len())].to_vec(),
                    4 => other[from..other.len().min(from + 20)].to_vec(),
                    _ => bytes[start..end].repeat(random.usize(..200)),
                };
                bytes.splice(start..end, replacement);
            }
            parse(&bytes);
        }
    });
}

/// As [`fuzz`], for a check that takes several JSON values.
#[cfg(test)]
pub(crate) fn fuzz_json<const N: usize>(
    samples: &[[serde_json::Value; N]],
    mut check: impl FnMut([serde_json::Value; N]),
) {
    let texts: Vec<Vec<u8>> = samples.iter().map(|sample| serde_json::to_vec(&sample[..]).unwrap()).collect();
    fuzz(&Vec::from_iter(texts.iter().map(Vec::as_slice)), |bytes| {
        if let Ok(Ok(values)) = serde_json::from_slice::<Vec<_>>(bytes).map(TryInto::try_into) {
            check(values);
        }
    });
}
