//! Which requests wait for which, how many may be in flight, and how quickly they may leave.

use crate::model::{Error, Result, backoff::FOREVER, digest};
use std::time::{Duration, Instant};

/// How often in a row a request is sent again at once, when the server has turned it away unread.
pub const RESENDS: u32 = 10;

/// On whose behalf a request is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sender {
    #[default]
    Program,
    Cache,
    /// The API server waits for it, maybe in the middle of one of this process's own writes.
    Webhook,
    Lease,
}

/// A request waits only for those of its own lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Apart from writes, since a write may be waiting for a read by some server of the program's own.
    Reads,
    Writes,
    /// Apart from the others, whose runtime may be blocked.
    Caches,
}

/// The most requests in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width {
    pub lane: usize,
    /// Fewer, so that a resource whose server or webhook hangs does not hold up the others.
    pub resource: usize,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Reads, Self::Writes, Self::Caches];

    /// `None` for a request that never waits.
    pub fn of(sender: Sender, is_read: bool) -> Option<Self> {
        match sender {
            Sender::Program if is_read => Some(Self::Reads),
            Sender::Program => Some(Self::Writes),
            Sender::Cache => Some(Self::Caches),
            Sender::Webhook | Sender::Lease => None,
        }
    }

    /// Unless requests share connections, each one in flight takes a descriptor.
    pub fn width(self, shares_connections: bool) -> Width {
        let lane = match (self, shares_connections) {
            (Self::Caches, false) => 8,
            (Self::Caches, true) => 32,
            (Self::Reads, false) => 16,
            (Self::Writes, false) => 20,
            (Self::Reads | Self::Writes, true) => 128,
        };
        Width { lane, resource: lane * 3 / 4 }
    }
}

/// Is the same for the paths of one group's resource, in any version and namespace.
pub fn resource_of(path: &str) -> u64 {
    let mut parts = path.split('/').skip(1);
    let group = if parts.next() == Some("apis") { parts.next() } else { None };
    let (first, third) = (parts.nth(1), parts.nth(1));
    digest((group, if first == Some("namespaces") { third.or(first) } else { first }))
}

/// A limit on requests a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_second: f64,
    pub burst: u32,
}

impl Rate {
    pub fn check(self) -> Result<()> {
        let Self { per_second, burst } = self;
        if per_second.is_finite() && per_second > 0.0 && burst > 0 {
            return Ok(());
        }
        Err(Error::config(format!(
            "a limit of {per_second} requests a second in bursts of {burst} cannot be kept; \
             give two numbers above 0, such as 20 and 30"
        )))
    }
}

/// Hands out the times at which requests may leave, in the order of their asking.
#[derive(Debug)]
pub struct Pace {
    interval: Duration,
    /// How far ahead of the steady rate a burst may get.
    lead: Duration,
    /// When the next request would leave at the steady rate.
    due: Instant,
}

impl Pace {
    pub fn new(rate: Rate, now: Instant) -> Self {
        let interval = Duration::try_from_secs_f64(rate.per_second.recip()).unwrap_or(FOREVER).min(FOREVER);
        Self { interval, lead: interval.saturating_mul(rate.burst.saturating_sub(1)), due: now }
    }

    /// How long the request that asks now must wait.
    pub fn reserve(&mut self, now: Instant) -> Duration {
        let ahead = self.due.saturating_duration_since(now);
        self.due = now + (ahead + self.interval).min(FOREVER);
        ahead.saturating_sub(self.lead)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_leaves_at_once_and_the_rest_at_the_rate_and_a_rest_earns_one_burst_only() {
        let start = Instant::now();
        let mut pace = Pace::new(Rate { per_second: 4.0, burst: 3 }, start);
        for now in [start, start + Duration::from_secs(3600)] {
            assert_eq!([(); 5].map(|()| pace.reserve(now).as_millis()), [0, 0, 0, 250, 500]);
        }
    }

    #[test]
    fn no_rate_overflows_and_one_that_cannot_be_kept_is_refused() {
        let now = Instant::now();
        for per_second in [f64::MIN_POSITIVE, 1e-12, f64::MAX] {
            for burst in [1, u32::MAX] {
                let mut pace = Pace::new(Rate { per_second, burst }, now);
                assert!((0..1000).all(|_| pace.reserve(now) <= FOREVER));
            }
        }
        for (per_second, burst) in [(0.0, 1), (-1.0, 1), (f64::NAN, 1), (f64::INFINITY, 1), (1.0, 0)] {
            assert!(Rate { per_second, burst }.check().is_err());
        }
    }

    #[test]
    fn a_resource_is_its_group_and_its_plural() {
        let resources = [
            &["/api/v1/pods", "/api/v1/namespaces/a/pods", "/api/v1/namespaces/b/pods/c/status"][..],
            &["/api/v1/namespaces", "/api/v1/namespaces/pods"],
            &["/apis/a/v1/pods/b", "/apis/a/v2/namespaces/c/pods"],
            &["/apis/a/v1/jobs"],
            &["", "/", "/version"],
        ];
        for (at, paths) in resources.iter().enumerate() {
            for path in *paths {
                assert_eq!(resources.iter().position(|paths| resource_of(paths[0]) == resource_of(path)), Some(at));
            }
        }
    }
}
