//! Kubernetes Events, merged and limited in rate.

use crate::{
    model::{
        HashMap, Key, Kind,
        bucket::Bucket,
        digest,
        error::clip,
        pacer::{Pacer, Rate},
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
/// Of all of a controller's events together. Those that wait are merged meanwhile.
const RATE: Rate = Rate { per_second: 10.0, burst: 500 };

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

/// The object that an event is about.
#[derive(Clone, Copy)]
pub struct About<'a> {
    pub kind: &'a Kind,
    pub key: &'a Key,
    pub uid: &'a str,
}

impl<'a> About<'a> {
    pub fn of(kind: &'a Kind, record: &'a Record) -> Self {
        Self { kind, key: &record.key, uid: record.uid() }
    }
}

/// The events of one controller that are yet to be sent, and those that more may be merged into.
pub struct Outbox {
    reporter: String,
    /// So that no other process gives its events the same names.
    salt: u64,
    pacer: Pacer,
    /// How many have found the queue full.
    pub dropped: u64,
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
    pub fn new(reporter: String, mut random: fastrand::Rng) -> Self {
        let (series, allowances, queue) = Default::default();
        Self { reporter, salt: random.u64(..), pacer: Pacer::new(RATE), dropped: 0, series, allowances, queue }
    }

    pub fn record(&mut self, object: About<'_>, event: &Event, now: Instant, time: Timestamp) {
        // A series that was forgotten gets the same name again, and so makes no second object.
        let id = digest((self.salt, object.uid, event));
        if self.queue.len() >= CAPACITY && !self.series.get(&id).is_some_and(|series| series.queued) {
            self.dropped += 1;
            return;
        }
        self.make_room();
        let mut series = self.series.remove(&id).unwrap_or_else(|| self.new_series(id, object, event, now, time));
        (series.count, series.last) = (series.count.saturating_add(1), now);
        let allowance = self.allowances.entry(digest((object.uid, &event.reason))).or_insert_with(|| Bucket::full(now));
        // An event over the allowance is still counted, and the next one that is sent says so.
        if !series.queued && allowance.try_take(BURST, REFILL, now) {
            series.queued = true;
            self.queue.push_back(id);
        }
        self.series.insert(id, series);
    }

    fn new_series(&self, id: u64, about: About<'_>, event: &Event, now: Instant, time: Timestamp) -> Series {
        // An Event's name must be a DNS name, and its object's need not be.
        let stem: String =
            about.key.name().chars().filter(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')).take(200).collect();
        let name = format!("{}.{id:016x}", stem.trim_matches('-'));
        let key = Key::from_parts(about.key.namespace().unwrap_or("default"), name.trim_start_matches('.'));
        let object = json!({
            "involvedObject": {
                "apiVersion": about.kind.api_version(),
                "kind": about.kind.name(),
                "namespace": about.key.namespace(),
                "name": about.key.name(),
                "uid": about.uid,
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

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    /// Takes the turn to send one event, or says when that comes.
    pub fn take_turn(&mut self, now: Instant) -> Result<(), Instant> {
        if self.pacer.take_turn(now) { Ok(()) } else { Err(self.pacer.next_turn().unwrap_or(now)) }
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

    /// Forgets the older half. The price is a count that starts again, or an allowance that is renewed early.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::HashSet,
        testing::fixtures::{Sample, kind},
    };

    #[test]
    fn thousands_of_failing_objects_send_ten_events_a_second_and_make_one_event_object_each() {
        let (mut outbox, start) = (Outbox::new("us".into(), fastrand::Rng::with_seed(1)), Instant::now());
        let objects: Vec<_> = (0..10_000).map(|n| Sample::new(&n.to_string(), n, 1).record()).collect();
        let (mut sent, mut names) = (0, HashSet::default());
        for (tenths, batch) in objects.chunks(5).cycle().take(30_000).enumerate() {
            let now = start + Duration::from_millis(100) * tenths as u32;
            batch.iter().for_each(|it| {
                outbox.record(About::of(&kind(), it), &Event::warning("Failed", ""), now, Timestamp::UNIX_EPOCH)
            });
            while outbox.waiting() > 0 && outbox.take_turn(now).is_ok() {
                let due = outbox.take(Timestamp::UNIX_EPOCH).unwrap();
                names.insert((due.object["involvedObject"]["uid"].to_string(), due.key));
                sent += 1;
            }
        }
        assert!((30_000..=30_500).contains(&sent) && outbox.dropped > 0, "{sent}");
        assert_eq!(names.len(), names.iter().map(|(uid, _)| uid).collect::<HashSet<_>>().len());
    }
}
