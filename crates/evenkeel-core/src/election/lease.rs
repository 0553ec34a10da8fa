//! The Lease, in client-go's form.

use crate::model::{
    Version,
    upstream::{jiff::Timestamp, meta::MicroTime},
};
use serde_json::{Value, json};
use std::time::Duration;

/// What matters of one version of the Lease. Its times are never read.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub version: Version,
    /// Empty once it has been released.
    pub holder: String,
    pub duration: Duration,
    transitions: i64,
}

/// Some fields of the Lease's spec, to be set on condition of a version, or of its absence.
#[derive(Clone, Debug)]
pub struct Write {
    pub over: Option<Version>,
    pub spec: Value,
}

impl Lease {
    pub fn parse(object: &Value) -> Self {
        let spec = &object["spec"];
        Self {
            version: Version::parse(object["metadata"]["resourceVersion"].as_str().unwrap_or_default()),
            holder: spec["holderIdentity"].as_str().unwrap_or_default().into(),
            duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0).min(i32::MAX as u64)),
            transitions: spec["leaseTransitions"].as_i64().unwrap_or(0),
        }
    }
}

impl Write {
    pub(super) fn claim(seen: Option<&Lease>, identity: &str, duration: Duration, time: Timestamp) -> Self {
        let (seconds, time) = (duration.as_secs_f64().ceil() as i32, MicroTime(time));
        let mut spec = json!({"holderIdentity": identity, "leaseDurationSeconds": seconds, "renewTime": time});
        if seen.is_none_or(|seen| seen.holder != identity) {
            spec["leaseTransitions"] =
                seen.map_or(0, |seen| seen.transitions.saturating_add(1).min(i32::MAX.into())).into();
            spec["acquireTime"] = json!(time);
        }
        Self { over: seen.map(|seen| seen.version.clone()), spec }
    }

    pub(super) fn release(seen: &Lease, time: Timestamp) -> Self {
        let spec = json!({"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": MicroTime(time)});
        Self { over: Some(seen.version.clone()), spec }
    }
}
