use std::time::{Duration, Instant};

/// A token bucket.
#[derive(Debug)]
pub struct Bucket {
    spent: f64,
    at: Instant,
}

impl Bucket {
    pub fn full(now: Instant) -> Self {
        Self { spent: 0.0, at: now }
    }

    pub fn spent(&self) -> f64 {
        self.spent
    }

    pub fn try_take(&mut self, size: f64, refill: Duration, now: Instant) -> bool {
        self.spent = (self.spent - now.saturating_duration_since(self.at).div_duration_f64(refill)).max(0.0);
        self.at = now;
        let granted = self.spent + 1.0 <= size;
        self.spent = (self.spent + 1.0).min(if granted { size } else { self.spent });
        granted
    }
}
