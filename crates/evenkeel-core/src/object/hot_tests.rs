use super::{
    Record,
    hot::{Demand, HotSet},
    weight::Scales,
};
use crate::{
    model::upstream::k8s_openapi::api::core::v1::ConfigMap,
    testing::fixtures::{Sample, kind},
};
use serde_json::json;
use std::sync::Arc;

const MIB: usize = 1 << 20;

fn records(count: usize) -> Vec<Arc<Record>> {
    (0..count).map(|n| Sample::new(&n.to_string(), 1, 1).record()).collect()
}

/// Reads each as an object of one MiB, and says how many had to be decoded.
fn misses(set: &HotSet, records: &[Arc<Record>]) -> usize {
    let missed = records.iter().filter(|record| record.memo().read::<u8>().is_none());
    missed.inspect(|record| set.offer(record, &Arc::new(0_u8), Demand::Read, || MIB)).count()
}

fn begin_round(set: &HotSet) {
    set.begin_round().into_iter().for_each(|idle| idle.release());
}

#[test]
fn one_pass_keeps_nothing_two_keep_little_and_three_keep_everything() {
    let (set, records) = (HotSet::new(1000 * MIB), records(100));
    let kept = [(); 3].map(|()| (misses(&set, &records), set.bytes() / MIB).1);
    assert_eq!(kept, [0, 8, 100]);
    assert_eq!(misses(&set, &records), 0);
}

#[test]
fn a_scan_beyond_the_budget_misses_in_proportion() {
    for (count, most) in [(100, 0), (110, 15), (200, 115)] {
        let (set, records) = (HotSet::new(100 * MIB), records(count));
        (0..10).for_each(|_| _ = misses(&set, &records));
        let missed = misses(&set, &records);
        assert!(missed <= most && set.bytes() <= 100 * MIB, "{missed} of {count}");
    }
}

#[test]
fn a_new_favourite_gets_into_a_full_set() {
    let (set, records) = (HotSet::new(20 * MIB), records(21));
    (0..4).for_each(|_| _ = misses(&set, &records[..20]));
    assert!((0..1000).map(|_| misses(&set, &records[20..])).sum::<usize>() < 300);
}

#[test]
fn what_is_idle_for_three_rounds_is_let_go_and_a_view_stays() {
    let (set, records) = (HotSet::new(1000 * MIB), records(20));
    records[19].memo().keep_view(7, &Arc::new("zone"));
    (0..3).for_each(|_| _ = misses(&set, &records));
    for _ in 0..3 {
        assert_eq!((misses(&set, &records[..5]), set.bytes()), (0, 20 * MIB));
        begin_round(&set);
    }
    assert_eq!(set.bytes(), 5 * MIB);
    assert_eq!(records[19].memo().view::<&str>(7).as_deref(), Some(&"zone"));
    assert_eq!((misses(&set, &records[5..]), set.bytes()), (15, 5 * MIB), "old reads still count");
}

#[test]
fn indexes_and_triggers_make_nothing_hot() {
    let (set, records) = (HotSet::new(1000 * MIB), records(100));
    for record in records.iter().cycle().take(1000).filter(|record| record.memo().peek::<u8>().is_none()) {
        set.offer(record, &Arc::new(0_u8), Demand::Incidental, || MIB);
    }
    assert_eq!(set.bytes(), 8 * MIB);
}

#[test]
fn the_budget_is_freed_with_a_record_and_follows_a_value_to_another_copy() {
    let (set, [mut first, copies]) = (HotSet::new(1000 * MIB), [records(2), records(2)]);
    (0..3).for_each(|_| _ = misses(&set, &first));
    copies[0].inherit(&first[0]);
    first.clear();
    assert_eq!((set.bytes(), misses(&set, &copies[..1])), (MIB, 0));
    (0..3).for_each(|_| begin_round(&set));
    assert_eq!(set.bytes(), 0);
}

#[test]
fn a_panic_in_the_drop_of_a_kept_value_goes_no_further() {
    struct Touchy(#[expect(dead_code)] Arc<()>);
    impl Drop for Touchy {
        fn drop(&mut self) {
            panic!("as the test intends");
        }
    }
    let (set, records, held) = (HotSet::new(MIB), records(2), Arc::new(()));
    records.iter().for_each(|record| set.offer(record, &Arc::new(Touchy(held.clone())), Demand::Bulk, || 1));
    let _outlives = records[0].clone();
    drop(records);
    (0..3).for_each(|_| begin_round(&set));
    assert_eq!((Arc::strong_count(&held), set.bytes()), (1, 0));
}

#[test]
fn an_object_weighs_what_its_type_keeps_of_it() {
    let weight = |object: serde_json::Value| {
        let record = Record::from_json(object.to_string().into_bytes(), &kind()).unwrap();
        Scales::default().weigh::<ConfigMap>(&record, &kind()) as f64 / record.wire_len() as f64
    };
    let map =
        |name: &str, data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, name: data});
    let small_entries = serde_json::Value::from_iter((1000..2000).map(|n| (n.to_string(), "x")));
    assert!((1.0..1.1).contains(&weight(map("data", json!({"a": "x".repeat(100_000)})))));
    assert!(weight(map("unknown", json!({"a": "x".repeat(100_000)}))) < 0.02);
    assert!(weight(map("data", small_entries)) > 10.0);
}
