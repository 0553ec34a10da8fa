//! Time, which always comes from the caller.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// A moment, as the time since the Unix epoch.
pub type Time = Duration;

/// The API's form, in whole seconds.
pub fn format(time: Time) -> String {
    let timestamp = i64::try_from(time.as_secs()).ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
    format!("{:.0}", timestamp.unwrap_or(Timestamp::MAX))
}

/// A moment before the epoch counts as the epoch.
pub fn parse(text: &str) -> Option<Time> {
    Some(Time::from_secs(text.parse::<Timestamp>().ok()?.as_second().try_into().unwrap_or(0)))
}
