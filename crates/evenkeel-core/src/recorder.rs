//! Kubernetes Events, merged and limited in rate.

use crate::{
    model::{
        HashMap, Key, Kind,
        bucket::Bucket,
        digest,
        error::clip,
        upstream::{jiff::Timestamp, meta::Time},
    },
    object::Record,
};
use serde_json::{Value, json};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// client-go's allowance.
const BURST: f64 = 25.0;
const REFILL: Duration = Duration::from_secs(300);
/// The most series and allowances that are remembered, and the most events that wait. Further events are dropped.
const CAPACITY: usize = 4096;

/// An event for `Context::event`. A reason is cut at 128 bytes, and a note at 1 KiB.
#[derive(Clone, Debug, Hash)]
#[must_use]
pub struct Event {
    severity: &'static str,
    reason: String,
    note: String,
}

impl Event {
    /// Something expected happened. `reason` is one word in UpperCamelCase.
    pub fn normal(reason: &str, note: impl Into<String>) -> Self {
        Self { severity: "Normal", reason: clip(reason.into(), 128), note: clip(note.into(), 1024) }
    }

    /// Something needs attention. `reason` is one word in UpperCamelCase.
    pub fn warning(reason: &str, note: impl Into<String>) -> Self {
        Self { severity: "Warning", ..Self::normal(reason, note) }
    }
}

/// The events of one controller that are yet to be sent, and those that more may be merged into.
pub struct Outbox {
    kind: Kind,
    reporter: String,
    random: fastrand::Rng,
    series: HashMap<u64, Series>,
    allowances: HashMap<u64, Bucket>,
    queue: VecDeque<u64>,
}

/// Equal events on one object.
struct Series {
    key: Key,
    object: Value,
    count: u32,
    last: Instant,
    queued: bool,
    sent_before: bool,
}

/// An Event object, as it is to be stored.
pub struct Due {
    pub key: Key,
    pub object: Value,
    /// The merge patch that is enough, if an earlier state has been sent and has not expired.
    pub update: Option<Value>,
}

impl Outbox {
    pub fn new(kind: Kind, reporter: String, random: fastrand::Rng) -> Self {
        let (series, allowances, queue) = Default::default();
        Self { kind, reporter, random, series, allowances, queue }
    }

    pub fn record(&mut self, object: &Record, event: &Event, now: Instant, time: Timestamp) {
        if self.queue.len() >= CAPACITY {
            return;
        }
        self.make_room();
        let id = digest((object.uid(), event));
        let mut series = self.series.remove(&id).unwrap_or_else(|| self.new_series(object, event, now, time));
        (series.count, series.last) = (series.count.saturating_add(1), now);
        let allowance =
            self.allowances.entry(digest((object.uid(), &event.reason))).or_insert_with(|| Bucket::full(now));
        // An event over the allowance is still counted, and the next one that is sent says so.
        if !series.queued && allowance.try_take(BURST, REFILL, now) {
            series.queued = true;
            self.queue.push_back(id);
        }
        self.series.insert(id, series);
    }

    fn new_series(&mut self, about: &Record, event: &Event, now: Instant, time: Timestamp) -> Series {
        // An Event's name must be a DNS name, and its object's need not be.
        let stem: String =
            about.key.name().chars().filter(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')).take(200).collect();
        let name = format!("{}.{:016x}", stem.trim_matches('-'), self.random.u64(..));
        let key = Key::from_parts(about.key.namespace().unwrap_or("default"), name.trim_start_matches('.'));
        let object = json!({
            "involvedObject": {
                "apiVersion": self.kind.api_version(),
                "kind": self.kind.name(),
                "namespace": about.key.namespace(),
                "name": about.key.name(),
                "uid": about.uid(),
            },
            "type": event.severity,
            "reason": event.reason,
            "message": event.note,
            "source": {"component": self.reporter},
            "reportingComponent": self.reporter,
            "firstTimestamp": Time(time),
        });
        Series { key, object, count: 0, last: now, queued: false, sent_before: false }
    }

    pub fn take(&mut self, time: Timestamp) -> Option<Due> {
        let series = self.series.get_mut(&self.queue.pop_front()?)?;
        series.queued = false;
        let (count, time) = (series.count.min(i32::MAX as u32), json!(Time(time)));
        let sent_before = std::mem::replace(&mut series.sent_before, true);
        let update = sent_before.then(|| json!({"count": count, "lastTimestamp": time}));
        let mut object = series.object.clone();
        (object["count"], object["lastTimestamp"]) = (count.into(), time);
        Some(Due { key: series.key.clone(), object, update })
    }

    /// Forgets the older half. The price is an event that is not merged, or an allowance that is renewed early.
    fn make_room(&mut self) {
        if self.series.len() >= CAPACITY + self.queue.len() {
            let mut ages: Vec<Instant> =
                self.series.values().filter(|series| !series.queued).map(|series| series.last).collect();
            let middle = ages.len() / 2;
            let median = *ages.select_nth_unstable(middle).1;
            self.series.retain(|_, series| series.queued || series.last > median);
        }
        if self.allowances.len() >= CAPACITY {
            let mut levels: Vec<f64> = self.allowances.values().map(Bucket::spent).collect();
            let median = *levels.select_nth_unstable_by(CAPACITY / 2, f64::total_cmp).1;
            self.allowances.retain(|_, allowance| allowance.spent() > median);
        }
    }
}
