//! How long to wait before another try, and when to give up.

use super::Error;
use std::time::{Duration, Instant};

/// Longer delays are cut to this, so that adding one to an instant cannot overflow.
pub const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A fault that lasts is logged again this often.
pub const REMINDER: Duration = Duration::from_secs(60);
/// For what is tried until it works, such as a watch.
pub const PERSISTENT: Backoff = Backoff { first: Duration::from_millis(800), most: Duration::from_secs(30) };

/// A delay that doubles with each failure, up to a cap.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub most: Duration,
}

impl Backoff {
    /// The delay after `earlier` failures in a row and one more. Jitter takes off up to a quarter, so that
    /// processes that failed together do not retry together.
    pub fn delay(self, earlier: u32, random: &mut fastrand::Rng) -> Duration {
        let full = self.first.saturating_mul(1 << earlier.min(31)).min(self.most).min(FOREVER);
        full.mul_f64(1.0 - random.f64() / 4.0)
    }
}

/// The patience of one call: a few more attempts, none of them begun later than a timeout after the first failure.
pub struct Retries {
    failures: u32,
    patience: Duration,
    first_failure: Option<Instant>,
}

impl Retries {
    const ATTEMPTS: u32 = 6;
    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), most: Duration::from_secs(2) };

    pub fn new(patience: Duration) -> Self {
        Self { failures: 0, patience, first_failure: None }
    }

    /// The delay before the next attempt, if there is to be one.
    pub fn after(&mut self, error: &Error, now: Instant, random: &mut fastrand::Rng) -> Option<Duration> {
        let delay = Self::BACKOFF.delay(self.failures, random).max(error.retry_after().unwrap_or_default());
        let spent = now - *self.first_failure.get_or_insert(now);
        self.failures += 1;
        (error.is_passing() && self.failures < Self::ATTEMPTS && spent + delay < self.patience).then_some(delay)
    }
}
