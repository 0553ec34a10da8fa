//! One controller's series. They exist at zero from the start, on a standby too.

use super::{
    outcome::Action,
    run::{Failed, Sort},
};
use crate::model::metrics::{Counter, Family, Gauge, Histogram, Metrics, series};
use std::time::Duration;

pub(super) struct Meters {
    /// Success, error, requeue and requeue_after.
    runs: [Counter; 4],
    errors: Counter,
    terminal_errors: Counter,
    panics: Counter,
    timeouts: Counter,
    retries: Counter,
    run_time: Histogram,
    work_time: Histogram,
    pub wait_time: Histogram,
    pub adds: Counter,
    pub echoes: Counter,
    pub skipped: Counter,
    /// By lane.
    pub depth: [Gauge; 2],
    pub active: Gauge,
    pub unfinished: Gauge,
    pub longest: Gauge,
    pub oldest_wait: Gauge,
    pub slowed: Gauge,
}

impl Meters {
    pub fn new(metrics: &Metrics, controller: &str, workers: usize) -> Self {
        fn of<M: Clone>(family: &Family<M>, controller: &str) -> M {
            series(family, &[("controller", controller)])
        }
        fn of_queue<M: Clone>(family: &Family<M>, controller: &str) -> M {
            series(family, &[("controller", controller), ("name", controller)])
        }
        of(&metrics.workers, controller).set(workers as f64);
        let run = |result| series(&metrics.runs, &[("controller", controller), ("result", result)]);
        let depth = |priority| {
            series(&metrics.queue_depth, &[("controller", controller), ("name", controller), ("priority", priority)])
        };
        Self {
            runs: ["success", "error", "requeue", "requeue_after"].map(run),
            errors: of(&metrics.errors, controller),
            terminal_errors: of(&metrics.terminal_errors, controller),
            panics: of(&metrics.panics, controller),
            timeouts: of(&metrics.timeouts, controller),
            retries: of_queue(&metrics.queue_retries, controller),
            run_time: of(&metrics.run_time, controller),
            work_time: of_queue(&metrics.queue_work, controller),
            wait_time: of_queue(&metrics.queue_wait, controller),
            adds: of_queue(&metrics.queue_adds, controller),
            echoes: of(&metrics.echoes, controller),
            skipped: of(&metrics.skipped_applies, controller),
            // controller-runtime's two priorities.
            depth: ["0", "-100"].map(depth),
            active: of(&metrics.active_workers, controller),
            unfinished: of_queue(&metrics.unfinished_work, controller),
            longest: of_queue(&metrics.longest_run, controller),
            oldest_wait: of(&metrics.oldest_wait, controller),
            slowed: of(&metrics.slowed, controller),
        }
    }

    pub fn count_run(&self, result: &Result<Action, Failed>, took: Duration) {
        self.run_time.observe(took.as_secs_f64());
        self.work_time.observe(took.as_secs_f64());
        let [success, error, requeue, requeue_after] = &self.runs;
        let counters = match result {
            Ok(Action { delay: None }) => vec![success],
            Ok(Action { delay: Some(Duration::ZERO) }) => vec![requeue],
            Ok(_) => vec![requeue_after],
            Err(Failed { sort: Sort::Overtaken, .. }) => vec![requeue, &self.retries],
            Err(Failed { sort: Sort::Panic, .. }) => vec![error, &self.errors, &self.retries, &self.panics],
            Err(Failed { sort: Sort::Timeout, .. }) => vec![error, &self.errors, &self.retries, &self.timeouts],
            Err(Failed { failure, .. }) if failure.is_terminal() => vec![error, &self.errors, &self.terminal_errors],
            Err(_) => vec![error, &self.errors, &self.retries],
        };
        for counter in counters {
            counter.inc();
        }
    }
}
