use std::time::Duration;

/// Longer delays are cut to this, so that adding one to an instant cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A delay that doubles with each failure, up to a cap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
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
