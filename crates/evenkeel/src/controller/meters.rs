//! One controller's series. They exist at zero from the start, on a standby too.

use crate::env::metrics::{Counter, Family, Gauge, Histogram, Metrics, series};
use evenkeel_core::scheduler::{Ended, Ending, Load};
use std::time::Duration;

const RESULTS: [&str; 4] = ["success", "error", "requeue", "requeue_after"];
/// controller-runtime's two.
const PRIORITIES: [&str; 2] = ["0", "-100"];

pub(crate) struct Meters {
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
    adds: Counter,
    echoes: Counter,
    skipped: Counter,
    /// Of the live lane, and of the routine one.
    depth: [Gauge; 2],
    active: Gauge,
    unfinished: Gauge,
    longest: Gauge,
    oldest_wait: Gauge,
    slowed: Gauge,
    retries_waiting: Gauge,
    pub changes_waiting: Gauge,
    pub changes_dropped: Counter,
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
            runs: RESULTS.map(run),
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
            depth: PRIORITIES.map(depth),
            active: of(&metrics.active_workers, controller),
            unfinished: of_queue(&metrics.unfinished_work, controller),
            longest: of_queue(&metrics.longest_run, controller),
            oldest_wait: of(&metrics.oldest_wait, controller),
            slowed: of(&metrics.slowed, controller),
            retries_waiting: of(&metrics.retries_waiting, controller),
            changes_waiting: of(&metrics.changes_waiting, controller),
            changes_dropped: of(&metrics.changes_dropped, controller),
        }
    }

    /// Removes every series of the controller.
    pub fn remove(metrics: &Metrics, controller: &str) {
        let (controller, name) = (("controller", controller), ("name", controller));
        metrics.remove(&[controller]);
        metrics.remove(&[controller, name]);
        RESULTS.into_iter().for_each(|result| metrics.remove(&[controller, ("result", result)]));
        PRIORITIES.into_iter().for_each(|priority| metrics.remove(&[controller, name, ("priority", priority)]));
    }

    pub fn count_run(&self, ending: Ending, ended: &Ended, skipped: u64) {
        self.run_time.observe(ended.took.as_secs_f64());
        self.work_time.observe(ended.took.as_secs_f64());
        self.echoes.inc_by(ended.echoes);
        self.skipped.inc_by(skipped);
        let [success, error, requeue, requeue_after] = &self.runs;
        let counters: &[&Counter] = match ending {
            Ending::Done => &[success],
            Ending::Requeued(Duration::ZERO) => &[requeue],
            Ending::Requeued(_) => &[requeue_after],
            Ending::Overtaken => &[requeue, &self.retries],
            Ending::Failed { .. } => &[error, &self.errors, &self.retries],
            Ending::Terminal => &[error, &self.errors, &self.terminal_errors],
            Ending::Panicked => &[error, &self.errors, &self.retries, &self.panics],
            Ending::TimedOut => &[error, &self.errors, &self.retries, &self.timeouts],
        };
        for counter in counters {
            counter.inc();
        }
    }

    pub fn show(&self, load: &Load) {
        self.adds.inc_by(load.adds.saturating_sub(self.adds.get()));
        self.active.set((load.running - load.aside) as f64);
        self.unfinished.set(load.unfinished.as_secs_f64());
        self.longest.set(load.longest_run.as_secs_f64());
        self.oldest_wait.set(load.oldest_wait.as_secs_f64());
        self.slowed.set(load.slowed as f64);
        self.retries_waiting.set(load.retries_waiting as f64);
        self.depth[0].set(load.queued_live as f64);
        self.depth[1].set(load.queued_routine as f64);
    }
}
