//! The Lease, in client-go's form.

use super::hand_over::{ANNOTATION, Positions};
use crate::model::{
    Version,
    upstream::{jiff::Timestamp, meta::MicroTime},
};
use serde_json::{Value, json};
use std::time::Duration;

const SHARDS: &str = "evenkeel.dev/shards";

/// What matters of one version of the Lease. Its times are never read.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub version: Version,
    /// Empty once it has been released.
    pub holder: String,
    pub duration: Duration,
    transitions: i64,
    hand_over: Option<String>,
    /// The table of the replicas that shard.
    pub(crate) shards: Option<String>,
}

/// A merge patch of the Lease, on condition of a version, or of its absence.
#[derive(Clone, Debug)]
pub struct Write {
    pub over: Option<Version>,
    pub patch: Value,
}

impl Lease {
    pub fn parse(object: &Value) -> Self {
        let spec = &object["spec"];
        Self {
            version: Version::parse(object["metadata"]["resourceVersion"].as_str().unwrap_or_default()),
            holder: spec["holderIdentity"].as_str().unwrap_or_default().into(),
            duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0).min(i32::MAX as u64)),
            transitions: spec["leaseTransitions"].as_i64().unwrap_or(0),
            hand_over: object["metadata"]["annotations"][ANNOTATION].as_str().map(Into::into),
            shards: object["metadata"]["annotations"][SHARDS].as_str().map(Into::into),
        }
    }

    /// What the last holder has left for the present one.
    pub(super) fn inheritance(&self) -> Option<Positions> {
        Positions::from_annotation(self.hand_over.as_ref()?, self.transitions)
    }
}

impl Write {
    pub(crate) fn claim(seen: Option<&Lease>, identity: &str, duration: Duration, time: Timestamp) -> Self {
        let (seconds, time) = (duration.as_secs_f64().ceil() as i32, MicroTime(time));
        let mut spec = json!({"holderIdentity": identity, "leaseDurationSeconds": seconds, "renewTime": time});
        if seen.is_none_or(|seen| seen.holder != identity) {
            spec["leaseTransitions"] =
                seen.map_or(0, |seen| seen.transitions.saturating_add(1).min(i32::MAX.into())).into();
            spec["acquireTime"] = json!(time);
        }
        let mut patch = json!({"spec": spec});
        if seen.is_some_and(|seen| seen.holder == identity && seen.hand_over.is_some()) {
            patch["metadata"]["annotations"][ANNOTATION] = Value::Null;
        }
        Self { over: seen.map(|seen| seen.version.clone()), patch }
    }

    pub(crate) fn with_shards(mut self, table: Option<String>) -> Self {
        self.patch["metadata"]["annotations"][SHARDS] = table.into();
        self
    }

    pub(crate) fn release(seen: &Lease, positions: &Positions, time: Timestamp) -> Self {
        let mut patch =
            json!({"spec": {"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": MicroTime(time)}});
        if let Some(text) = positions.to_annotation(seen.transitions) {
            patch["metadata"]["annotations"][ANNOTATION] = text.into();
        }
        Self { over: Some(seen.version.clone()), patch }
    }
}
