//! Every metric, under its public name. Those without the `evenkeel_` prefix are controller-runtime's.

use prometheus_client::{
    metrics::{counter, family, gauge, histogram},
    registry::{Metric, Registry},
};
use std::sync::atomic::AtomicU64;

pub(crate) type Counter = counter::Counter;
pub(crate) type Gauge = gauge::Gauge<f64, AtomicU64>;
pub(crate) type Histogram = histogram::Histogram;
pub(crate) type Family<M> = family::Family<Vec<(&'static str, String)>, M, fn() -> M>;

/// The series of `family` with these labels, made at zero if it is new.
pub(crate) fn series<M: Clone>(family: &Family<M>, labels: &[(&'static str, &str)]) -> M {
    family.get_or_create(&owned(labels)).clone()
}

fn owned(labels: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    labels.iter().map(|(name, value)| (*name, (*value).into())).collect()
}

impl Metrics {
    /// Removes the series that each scrape sets anew, so that none is left of a cache or a cluster that has gone.
    pub fn clear_snapshots(&self) {
        let of_caches = [&self.cache_objects, &self.cache_bytes, &self.cache_silence, &self.cache_failing];
        let of_clusters = [&self.cluster_up, &self.cluster_watches, &self.cluster_bytes];
        of_caches.into_iter().chain(of_clusters).for_each(Family::clear);
        [&self.undecodable, &self.relists].into_iter().for_each(Family::clear);
    }
}

macro_rules! metrics {
    ($($field:ident: $kind:ident = $new:expr, $name:literal, $help:literal;)*) => {
        /// The metrics of one client or operator. Nothing is global, so several can share a process.
        pub(crate) struct Metrics {
            pub registry: Registry,
            $(pub $field: Family<$kind>,)*
        }

        impl Default for Metrics {
            fn default() -> Self {
                let mut registry = Registry::default();
                Self { $($field: register(&mut registry, $name, $help, $new),)* registry }
            }
        }

        impl Metrics {
            /// Removes the series with just these labels, from every family.
            pub fn remove(&self, labels: &[(&'static str, &str)]) {
                let labels = owned(labels);
                $(self.$field.remove(&labels);)*
            }
        }
    };
}

fn register<M>(registry: &mut Registry, name: &str, help: &str, new: fn() -> M) -> Family<M>
where
    Family<M>: Metric + Clone,
{
    let family = Family::new_with_constructor(new);
    registry.register(name, help, family.clone());
    family
}

fn run_times() -> Histogram {
    Histogram::new([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0])
}

fn queue_times() -> Histogram {
    Histogram::new([1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0])
}

// The encoder adds `_total` to a counter's name.
metrics! {
    runs: Counter = Counter::default, "controller_runtime_reconcile", "Runs, by result";
    errors: Counter = Counter::default, "controller_runtime_reconcile_errors", "Runs that failed";
    terminal_errors: Counter = Counter::default, "controller_runtime_terminal_reconcile_errors", "Runs that failed for good";
    panics: Counter = Counter::default, "controller_runtime_reconcile_panics", "Runs that panicked";
    timeouts: Counter = Counter::default, "controller_runtime_reconcile_timeouts", "Runs that timed out";
    run_time: Histogram = run_times, "controller_runtime_reconcile_time_seconds", "Length of a run";
    workers: Gauge = Gauge::default, "controller_runtime_max_concurrent_reconciles", "Most runs at once";
    active_workers: Gauge = Gauge::default, "controller_runtime_active_workers", "Runs under way";
    queue_depth: Gauge = Gauge::default, "workqueue_depth", "Objects that wait for a worker";
    queue_adds: Counter = Counter::default, "workqueue_adds", "Objects put in the queue";
    queue_retries: Counter = Counter::default, "workqueue_retries", "Runs scheduled again after a failure";
    queue_wait: Histogram = queue_times, "workqueue_queue_duration_seconds", "Wait for a worker";
    queue_work: Histogram = queue_times, "workqueue_work_duration_seconds", "Time on a worker";
    unfinished_work: Gauge = Gauge::default, "workqueue_unfinished_work_seconds", "Summed age of the runs under way";
    longest_run: Gauge = Gauge::default, "workqueue_longest_running_processor_seconds", "Age of the oldest run under way";
    leader: Gauge = Gauge::default, "leader_election_master_status", "1 while this process holds the Lease";
    requests: Counter = Counter::default, "rest_client_requests", "Requests to the API server";
    requests_waiting: Gauge = Gauge::default, "evenkeel_requests_waiting", "Requests that wait for their turn to be sent";
    webhook_requests: Counter = Counter::default, "controller_runtime_webhook_requests", "Webhook calls, by HTTP status";
    webhook_latency: Histogram = run_times, "controller_runtime_webhook_latency_seconds", "Length of a webhook call";
    webhook_in_flight: Gauge = Gauge::default, "controller_runtime_webhook_requests_in_flight", "Webhook calls under way";
    cache_objects: Gauge = Gauge::default, "evenkeel_cache_objects", "Objects in a cache";
    cache_bytes: Gauge = Gauge::default, "evenkeel_cache_bytes", "Memory that a cache holds";
    cache_silence: Gauge = Gauge::default, "evenkeel_cache_last_contact_seconds", "Time since a cache's watch was last heard from";
    cache_failing: Gauge = Gauge::default, "evenkeel_cache_failing", "1 while a cache cannot list or watch";
    undecodable: Counter = Counter::default, "evenkeel_cache_undecodable_objects", "Object versions that did not fit their Rust type";
    relists: Counter = Counter::default, "evenkeel_cache_relists", "Lists after the first";
    echoes: Counter = Counter::default, "evenkeel_echoes_dropped", "Changes that did not wake the run that made them";
    skipped_applies: Counter = Counter::default, "evenkeel_applies_skipped", "Applies that would have changed nothing";
    slowed: Gauge = Gauge::default, "evenkeel_objects_slowed", "Objects held back because their runs keep writing";
    changes_waiting: Gauge = Gauge::default, "evenkeel_changes_waiting", "Changes that a controller has yet to look at";
    changes_dropped: Counter = Counter::default, "evenkeel_changes_dropped", "Changes that found that backlog full, so that every object ran";
    retries_waiting: Gauge = Gauge::default, "evenkeel_retries_waiting", "Retries that wait for the overall limit";
    events_waiting: Gauge = Gauge::default, "evenkeel_events_waiting", "Events that wait to be sent";
    events_dropped: Counter = Counter::default, "evenkeel_events_dropped", "Events that found that backlog full";
    hot_bytes: Gauge = Gauge::default, "evenkeel_hot_set_bytes", "Memory of the objects that stay decoded, and of fetched bodies";
    hot_budget: Gauge = Gauge::default, "evenkeel_hot_set_budget_bytes", "The most that the hot set may take";
    tasks: Gauge = Gauge::default, "evenkeel_tasks", "Tasks alive on the operator's tokio runtime";
    oldest_wait: Gauge = Gauge::default, "evenkeel_queue_oldest_wait_seconds", "Longest present wait for a worker";
    shard_buckets: Gauge = Gauge::default, "evenkeel_shard_buckets", "Buckets that this replica serves, of 128";
    shard_replicas: Gauge = Gauge::default, "evenkeel_shard_replicas", "Replicas that shard, as this one last saw";
    cluster_up: Gauge = Gauge::default, "evenkeel_cluster_up", "1 while another cluster answers";
    cluster_watches: Gauge = Gauge::default, "evenkeel_cluster_watches", "Watches in another cluster";
    cluster_bytes: Gauge = Gauge::default, "evenkeel_cluster_cache_bytes", "Memory that the caches of another cluster hold";
}
