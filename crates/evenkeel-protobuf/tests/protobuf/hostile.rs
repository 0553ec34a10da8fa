//! Truncated, corrupt, deep and huge input: an error or a value, at a cost in line with its size.

use std::time::{Duration, Instant};

use evenkeel_protobuf::{Envelope, Fields};
use k8s_openapi::api::core::v1::Pod;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::Value;

use crate::build::{POD, REVISION, at, bytes, int, pair, pod, varint};

/// Reads in every way, and returns whether `check` passed. `check` and the deserializer must agree.
fn exercise(wire: &[u8]) -> bool {
    let (checked, read, typed) = {
        let (mut checked, mut read, mut typed) = (None, None, None);
        let walk = allocation_counter::measure(|| checked = Some(POD.message().check(wire)));
        let build = allocation_counter::measure(|| {
            read = Some(POD.read::<Value>(wire));
            typed = Some(POD.read::<Pod>(wire));
        });
        let checked = checked.unwrap();
        assert!(walk.bytes_total <= if checked.is_ok() { 0 } else { 1024 }, "{walk:?}");
        // Two bytes can stand for an empty Volume, the largest item, in a list that doubles as it grows.
        let per_byte = 2 * size_of::<k8s_openapi::api::core::v1::Volume>();
        assert!(build.bytes_max as usize <= 4096 + per_byte * wire.len(), "{build:?}");
        (checked, read.unwrap(), typed.unwrap())
    };
    match &read {
        Ok(value) => {
            assert!(checked.is_ok(), "only check failed: {checked:?}");
            assert_eq!(typed.ok(), serde_json::from_value::<Pod>(value.clone()).ok());
        }
        Err(error) => assert!(checked.is_err() || error.to_string().contains("embedded JSON"), "{error}"),
    }
    checked.is_ok()
}

/// Well-formed fields with small numbers, which get further into the schema than noise does.
fn fields() -> impl Strategy<Value = Vec<u8>> {
    let leaf = prop_oneof![
        (1..20u64, prop_oneof![0..3i64, any::<i64>()]).prop_map(|(number, value)| int(number, value)),
        (1..20u64, vec(any::<u8>(), 0..4)).prop_map(|(number, content)| bytes(number, content)),
    ];
    leaf.prop_recursive(5, 24, 3, |inner| (1..9u64, vec(inner, 0..3)).prop_map(|(number, inner)| at(&[number], &inner)))
}

/// `depth` messages inside one another, with the numbers taken from `numbers` in turn.
fn nested(numbers: &[u64], depth: usize) -> Vec<u8> {
    let mut backwards = Vec::new();
    for level in (0..depth).rev() {
        let head = [varint(numbers[level % numbers.len()] << 3 | 2), varint(backwards.len() as u64)].concat();
        backwards.extend(head.iter().rev());
    }
    backwards.reverse();
    backwards
}

fn on_a_small_stack(work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(1 << 20).spawn(work).unwrap().join().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2048))]

    #[test]
    fn noise_is_survived(wire in vec(any::<u8>(), 0..200)) {
        exercise(&wire);
        let _ = Envelope::open(&[b"k8s\0", &wire[..]].concat());
    }

    #[test]
    fn arbitrary_fields_are_survived(top in 1..4u64, fields in vec(fields(), 0..3)) {
        exercise(&at(&[top], &fields));
    }

    #[test]
    fn a_corrupt_pod_is_survived(changes in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut wire = pod();
        for (place, byte) in changes {
            *place.get_mut(&mut wire) = byte;
        }
        exercise(&wire);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn deep_messages_need_no_deep_stack(top in 1..4u64, numbers in vec(1..20u64, 0..6), depth in 1000..20_000usize) {
        // A string may hold anything, so some paths are valid.
        on_a_small_stack(move || { exercise(&nested(&[&[top], &numbers[..]].concat(), depth)); });
    }

    #[test]
    fn deep_embedded_json_is_an_error(depth in 200..100_000usize) {
        let wire = at(&[2], &[bytes(1, "[".repeat(depth) + &"]".repeat(depth))]);
        on_a_small_stack(move || assert!(REVISION.read::<Value>(&wire).unwrap_err().to_string().contains("too deep")));
    }
}

#[test]
fn nesting_beyond_the_schema_is_an_error() {
    on_a_small_stack(|| {
        assert!(!exercise(&nested(&[2, 2, 8, 1, 2, 2], 100_000)));
        assert!(!exercise(&[0x0b; 100_000]), "groups, which nest without lengths");
    });
}

#[test]
fn a_cut_inside_a_field_is_an_error() {
    let wire = pod();
    // Protobuf has no end mark, so a cut between top-level fields leaves a valid, shorter object.
    let (mut fields, mut ends) = (Fields::new(&wire), vec![0]);
    while fields.next().is_some() {
        ends.push(wire.len() - fields.rest().len());
    }
    assert_eq!(ends.len(), 4);
    for end in 0..=wire.len() {
        assert_eq!(exercise(&wire[..end]), ends.contains(&end), "cut at {end}");
    }
}

#[test]
fn a_claimed_length_allocates_nothing() {
    assert!(!exercise(&at(&[2], &[vec![0x12], varint(1 << 40)])));
}

#[test]
fn time_is_linear_in_the_input() {
    let shapes: [fn(usize) -> Vec<u8>; 5] = [
        |n| at(&[2], &[bytes(2, "").repeat(n)]),
        |n| at(&[1], &[pair(11, "k", "v").repeat(n)]),
        |n| at(&[2, 14], &[bytes(4, vec![1; n])]),
        |n| at(&[2, 14], &[bytes(4, "").repeat(n)]),
        |n| at(&[1], &[[bytes(14, ""), pair(11, "k", "v")].concat().repeat(n), bytes(1, vec![0xff; n])]),
    ];
    let cost = |wire: &[u8], repeats: usize| -> Duration {
        let once = |_| {
            let start = Instant::now();
            for _ in 0..repeats {
                std::hint::black_box((POD.message().check(wire).is_ok(), POD.read::<Value>(wire).is_ok()));
            }
            start.elapsed()
        };
        (0..5).map(once).min().unwrap()
    };
    for (index, shape) in shapes.iter().enumerate() {
        // The same bytes in all, so that a busy machine slows both alike. Quadratic work would give 64 times.
        let (small, large) = (cost(&shape(500), 64), cost(&shape(32_000), 1));
        assert!(large < small * 8, "shape {index}: {small:?} in small objects, {large:?} in one");
    }
}
