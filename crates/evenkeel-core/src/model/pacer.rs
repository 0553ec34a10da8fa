use std::time::{Duration, Instant};

/// So many at once, and then one in each interval.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub burst: u32,
    pub interval: Duration,
}

/// Keeps to a rate, and knows when the next turn comes.
pub struct Pacer {
    rate: Rate,
    /// When the whole burst is to be had again.
    rested_at: Option<Instant>,
}

impl Pacer {
    pub fn new(rate: Rate) -> Self {
        Self { rate, rested_at: None }
    }

    /// `None` if there is no need to wait.
    pub fn next_turn(&self) -> Option<Instant> {
        self.rested_at?.checked_sub(self.rate.interval.saturating_mul(self.rate.burst.saturating_sub(1)))
    }

    pub fn take_turn(&mut self, now: Instant) -> bool {
        let is_due = self.next_turn().is_none_or(|turn| turn <= now);
        if is_due {
            self.rested_at = Some(self.rested_at.map_or(now, |at| at.max(now)) + self.rate.interval);
        }
        is_due
    }

    pub fn give_back(&mut self) {
        self.rested_at = self.rested_at.and_then(|at| at.checked_sub(self.rate.interval));
    }
}
