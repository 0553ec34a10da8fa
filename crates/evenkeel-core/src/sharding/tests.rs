//! Orderings that the simulation meets too rarely.

use super::{Fences, Member, Terms, table::Table};
use crate::{
    election::{Answer, Lease, Move, Timings},
    model::{ClusterId, Key, upstream::jiff::Timestamp},
};
use serde_json::json;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const SECOND: Duration = Duration::from_secs(1);

/// A member that has read `found` at `sent`, and has heard that its first write is stored at `heard`.
fn joined(found: Option<Lease>, sent: Instant, heard: Instant) -> (Member, Arc<Fences>) {
    let fences = Arc::new(Fences::new(ClusterId(0), &Key::from("lease")));
    let (who, random) = (("a".into(), Terms::new(Vec::new(), "*".into())), fastrand::Rng::with_seed(0));
    let mut member = Member::new(who, (Timings::default(), Duration::MAX), fences.clone(), random, sent);
    member.hear(Answer::Read(found), sent);
    let Move::Write { mut write, .. } = member.next(sent, Timestamp::UNIX_EPOCH) else { panic!("it does not join") };
    write.patch["metadata"]["resourceVersion"] = json!("2");
    member.hear(Answer::Written(Lease::parse(&write.patch)), heard);
    (member, fences)
}

#[test]
fn its_time_counts_from_the_request_however_late_the_response_is() {
    let sent = Instant::now();
    let (_, fences) = joined(None, sent, sent + 9 * SECOND);
    assert!(fences.member.is_open(sent + 9 * SECOND) && !fences.member.is_open(sent + 11 * SECOND));
}

#[test]
fn one_that_steps_down_is_fenced_as_the_leader_and_stays_a_member() {
    let now = Instant::now();
    let (mut member, fences) = joined(None, now, now);
    assert!(fences.leader.is_open(now));
    member.step_down();
    assert!(!fences.leader.is_open(now) && fences.member.is_open(now));
}

#[test]
fn a_leader_that_is_no_replica_is_replaced() {
    let table = json!({
        "format": 1, "buckets": 128, "controllers": [], "namespaces": "*", "epoch": "", "leader": "nobody", "replicas": {},
    });
    let metadata = json!({"resourceVersion": "1", "annotations": {"evenkeel.dev/shards": table.to_string()}});
    let lease = Lease::parse(&json!({"metadata": metadata, "spec": {"holderIdentity": "evenkeel-shards"}}));
    let now = Instant::now();
    assert_eq!(joined(Some(lease), now, now).0.leader(), "a");
}

#[test]
fn fuzzing_no_table_makes_a_replica_take_a_bucket_that_is_held() {
    let sample = json!({
        "format": 1, "buckets": 128, "controllers": [], "namespaces": "*", "epoch": "e", "settling": false, "leader": "b",
        "replicas": {"b": {"beat": 7, "seconds": 15, "buckets": "f0"}, "c": {"beat": 2, "seconds": 9, "buckets": "3", "leaving": true}},
        "handed": {"buckets": "c", "watches": {"v1/pods": "1207"}},
    });
    let (terms, now) = (Terms::new(Vec::new(), "*".into()), Instant::now());
    crate::testing::seeds::fuzz(&[sample.to_string().as_bytes()], |bytes| {
        let annotations = json!({"evenkeel.dev/shards": String::from_utf8_lossy(bytes)});
        let spec = json!({"holderIdentity": "evenkeel-shards", "leaseDurationSeconds": 15});
        let lease =
            Lease::parse(&json!({"metadata": {"resourceVersion": "1", "annotations": annotations}, "spec": spec}));
        let found = Table::on(&lease, &terms).unwrap();
        let fences = Arc::new(Fences::new(ClusterId(0), &Key::from("lease")));
        let (who, random) = (("a".into(), terms.clone()), fastrand::Rng::with_seed(0));
        let mut member = Member::new(who, (Timings::default(), Duration::MAX), fences, random, now);
        member.hear(Answer::Read(Some(lease)), now);
        let Move::Write { write, .. } = member.next(now, Timestamp::UNIX_EPOCH) else { return };

        let found = found.expect("it writes over a table that it cannot read");
        let written = Table::on(&Lease::parse(&write.patch), &terms).unwrap().unwrap();
        for (name, other) in found.replicas.iter().filter(|(name, other)| *name != "a" && other.seconds > 0) {
            assert_eq!(written.replicas.get(name), Some(other));
            assert!((written.held_by("a") & other.buckets).is_empty());
        }
    });
}
