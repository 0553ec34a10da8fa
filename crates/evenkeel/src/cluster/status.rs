use super::cache::Cache;
use crate::{
    env::{self, metrics::series},
    model::Error,
};
use evenkeel_core::object::Record;
use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

/// The state of one cache, from [`Client::caches`](crate::Client::caches).
#[derive(Clone, Debug)]
pub struct CacheStatus {
    name: String,
    objects: usize,
    bytes: usize,
    last_contact: Option<Duration>,
    error: Option<Error>,
    relists: u64,
}

impl CacheStatus {
    /// The resource and the scope, as in the `cache` label of the metrics. The wording may change.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many objects it shows.
    pub fn objects(&self) -> usize {
        self.objects
    }

    /// The memory of its packed objects, and of the decoded objects and bodies that it has in the hot set.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How long ago the quietest of its watches heard from the server. `None` if one never has.
    pub fn last_contact(&self) -> Option<Duration> {
        self.last_contact
    }

    /// Why one of its watches is failing, if one is. Reads go on from what it last knew.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

impl Cache {
    pub fn status(&self) -> CacheStatus {
        let (mut objects, mut bytes, mut relists) = (0, 0.0, 0);
        let (mut heard, mut error) = (Vec::new(), None);
        for feed in self.feeds(None) {
            feed.read(|mirror| {
                for record in mirror.store.records(None) {
                    objects += 1;
                    bytes += (size_of::<Arc<Record>>() + record.hot_bytes()) as f64 + record.bytes();
                }
                relists += mirror.health.relists.count;
                heard.push(mirror.health.heard);
                error = error.take().or_else(|| mirror.health.error.clone());
            });
        }
        let last_contact = heard.into_iter().min().flatten().map(|heard| env::now() - heard);
        CacheStatus { name: self.name(), objects, bytes: bytes as usize, last_contact, error, relists }
    }

    pub fn set_metrics(&self) {
        let status = self.status();
        let (metrics, labels) = (&self.decoder.telemetry.metrics, [("cache", status.name())]);
        series(&metrics.cache_objects, &labels).set(status.objects as f64);
        series(&metrics.cache_bytes, &labels).set(status.bytes as f64);
        series(&metrics.cache_silence, &labels).set(status.last_contact.unwrap_or_default().as_secs_f64());
        series(&metrics.cache_failing, &labels).set(status.error.is_some().into());
        series(&metrics.relists, &labels).inner().fetch_max(status.relists, Relaxed);
        series(&metrics.undecodable, &labels).inner().fetch_max(self.decoder.undecodable.get(), Relaxed);
    }

    /// It stays the same while namespaces come and go.
    fn name(&self) -> String {
        match self.has_followed {
            true => format!("{} in the operator's namespaces", self.spec.in_any_namespace()),
            false => self.spec.to_string(),
        }
    }
}
