use crate::env;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);

/// Logs how far some work has got: at its start, at its end, and once a second between.
pub(super) struct Progress {
    work: String,
    done: usize,
    total: usize,
    told_at: Instant,
}

impl Progress {
    pub fn start(work: String, done: usize, total: usize) -> Self {
        let progress = Self { work, done, total, told_at: env::now() };
        progress.tell();
        progress
    }

    pub fn step(&mut self) {
        self.done += 1;
        if self.done == self.total || env::now() - self.told_at >= PERIOD {
            self.told_at = env::now();
            self.tell();
        }
    }

    fn tell(&self) {
        tracing::info!("{}: {} of {}", self.work, self.done, self.total);
    }
}
