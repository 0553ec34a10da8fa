//! Keeping to a rate.

use super::{Error, Result, backoff::FOREVER};
use std::time::{Duration, Instant};

/// So many at once, and then so many a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_second: f64,
    pub burst: u32,
}

impl Rate {
    pub fn check(self, of_what: &str) -> Result<()> {
        let Self { per_second, burst } = self;
        if per_second.is_finite() && per_second > 0.0 && burst > 0 {
            return Ok(());
        }
        Err(Error::config(format!(
            "a limit of {per_second} {of_what} a second in bursts of {burst} cannot be kept; \
             give two numbers above 0, such as 20 and 30"
        )))
    }
}

pub struct Pacer {
    interval: Duration,
    /// How far ahead of the steady rate a burst may get.
    lead: Duration,
    /// When the next turn would come at the steady rate.
    due: Option<Instant>,
}

impl Pacer {
    pub fn new(rate: Rate) -> Self {
        let interval = Duration::try_from_secs_f64(rate.per_second.recip()).unwrap_or(FOREVER).min(FOREVER);
        Self { interval, lead: interval.saturating_mul(rate.burst.saturating_sub(1)), due: None }
    }

    /// Takes the next turn, and says how long it is until that comes.
    pub fn reserve(&mut self, now: Instant) -> Duration {
        let ahead = self.due.map_or(Duration::ZERO, |due| due.saturating_duration_since(now));
        self.due = Some(now + (ahead + self.interval).min(FOREVER));
        ahead.saturating_sub(self.lead)
    }

    /// `None` if there is no need to wait.
    pub fn next_turn(&self) -> Option<Instant> {
        self.due?.checked_sub(self.lead)
    }

    /// Takes the next turn if it has come, and says whether it has.
    pub fn take_turn(&mut self, now: Instant) -> bool {
        self.next_turn().is_none_or(|turn| turn <= now) && self.reserve(now).is_zero()
    }

    pub fn give_back(&mut self) {
        self.due = self.due.and_then(|due| due.checked_sub(self.interval));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_leaves_at_once_and_the_rest_at_the_rate_and_a_rest_earns_one_burst_only() {
        let start = Instant::now();
        let mut pacer = Pacer::new(Rate { per_second: 4.0, burst: 3 });
        for now in [start, start + Duration::from_secs(3600)] {
            assert_eq!([(); 5].map(|()| pacer.reserve(now).as_millis()), [0, 0, 0, 250, 500]);
        }
    }

    #[test]
    fn no_rate_overflows_and_one_that_cannot_be_kept_is_refused() {
        let now = Instant::now();
        for per_second in [f64::MIN_POSITIVE, 1e-12, f64::MAX] {
            for burst in [1, u32::MAX] {
                let mut pacer = Pacer::new(Rate { per_second, burst });
                assert!((0..1000).all(|_| pacer.reserve(now) <= FOREVER));
            }
        }
        for (per_second, burst) in [(0.0, 1), (-1.0, 1), (f64::NAN, 1), (f64::INFINITY, 1), (1.0, 0)] {
            assert!(Rate { per_second, burst }.check("requests").is_err());
        }
    }
}
