//! Kubernetes Events, merged and limited in rate.

use super::pace::Bucket;
use crate::{
    cache::Record,
    model::{
        ErrorKind, HashMap, Key, Kind, Result, digest,
        error::clip,
        upstream::{jiff::Timestamp, meta::Time},
    },
    wire::{
        request::{MERGE_PATCH, Request},
        transport::Transport,
    },
};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{collections::VecDeque, sync::Arc, time::Duration};
use tokio::{sync::Notify, time::Instant};

/// client-go's allowance.
const BURST: f64 = 25.0;
const REFILL: Duration = Duration::from_secs(300);
/// The most series and allowances that are remembered, and the most events that wait. Further events are dropped.
const CAPACITY: usize = 4096;

/// An event for [`Context::event`](crate::Context::event). A reason is cut at 128 bytes, and a note at 1 KiB.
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

/// Sends the events of one controller.
pub(crate) struct Recorder {
    transport: Arc<Transport>,
    kind: Kind,
    reporter: String,
    state: Mutex<State>,
    queued: Notify,
}

#[derive(Default)]
struct State {
    series: HashMap<u64, Series>,
    allowances: HashMap<u64, Bucket>,
    queue: VecDeque<u64>,
}

/// Equal events on one object.
struct Series {
    key: Key,
    event: Value,
    count: u32,
    last: Instant,
    queued: bool,
    created: bool,
}

impl Recorder {
    pub fn new(transport: Arc<Transport>, kind: Kind, reporter: String) -> Arc<Self> {
        Arc::new(Self { transport, kind, reporter, state: Mutex::default(), queued: Notify::new() })
    }

    pub fn record(&self, object: &Record, event: Event) {
        let (now, id) = (Instant::now(), digest((object.uid(), &event)));
        let state = &mut *self.state.lock();
        if state.queue.len() >= CAPACITY {
            return;
        }
        state.make_room();
        let series = state.series.entry(id).or_insert_with(|| self.new_series(object, &event, now));
        (series.count, series.last) = (series.count.saturating_add(1), now);
        let allowance = state
            .allowances
            .entry(digest((object.uid(), &event.reason)))
            .or_insert_with(|| Bucket::full(now.into_std()));
        // An event over the allowance is still counted, and the next one that is sent says so.
        if !series.queued && allowance.try_take(BURST, REFILL, now.into_std()) {
            series.queued = true;
            state.queue.push_back(id);
            self.queued.notify_one();
        }
    }

    fn new_series(&self, object: &Record, event: &Event, now: Instant) -> Series {
        // An Event's name must be a DNS name, and its object's need not be.
        let stem: String =
            object.key.name().chars().filter(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')).take(200).collect();
        let name = format!("{}.{:016x}", stem.trim_matches('-'), fastrand::u64(..));
        let key = Key::from_parts(object.key.namespace().unwrap_or("default"), name.trim_start_matches('.'));
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": key.namespace(), "name": key.name()},
            "involvedObject": {
                "apiVersion": self.kind.api_version(),
                "kind": self.kind.name(),
                "namespace": object.key.namespace(),
                "name": object.key.name(),
                "uid": object.uid(),
            },
            "type": event.severity,
            "reason": event.reason,
            "message": event.note,
            "source": {"component": self.reporter},
            "reportingComponent": self.reporter,
            "firstTimestamp": Time(Timestamp::now()),
        });
        Series { key, event, count: 0, last: now, queued: false, created: false }
    }

    /// Sends events as they come. Never returns.
    pub async fn run(&self) {
        loop {
            self.flush().await;
            self.queued.notified().await;
        }
    }

    /// Sends what is queued.
    pub async fn flush(&self) {
        while let Some((key, event, created)) = self.next() {
            if let Err(error) = self.send(&key, &event, created).await {
                tracing::warn!("an Event was dropped: {error}");
            }
        }
    }

    fn next(&self) -> Option<(Key, Value, bool)> {
        let mut state = self.state.lock();
        let id = state.queue.pop_front()?;
        let series = state.series.get_mut(&id)?;
        series.queued = false;
        let mut event = series.event.clone();
        (event["count"], event["lastTimestamp"]) =
            (series.count.min(i32::MAX as u32).into(), json!(Time(Timestamp::now())));
        Some((series.key.clone(), event, std::mem::replace(&mut series.created, true)))
    }

    async fn send(&self, key: &Key, event: &Value, created: bool) -> Result<()> {
        let kind = Kind::namespaced("v1", "Event", "events");
        let call = async |request: Request| self.transport.call(&request, true, || Ok(())).await.result.map(drop);
        if created {
            let count = json!({"count": event["count"], "lastTimestamp": event["lastTimestamp"]});
            match call(Request::object("patch", &kind, key).send(Method::PATCH, MERGE_PATCH, &count)).await {
                // Events expire.
                Err(error) if error.is(ErrorKind::NotFound) => {}
                result => return result,
            }
        }
        call(Request::create(&kind, key, event))
            .await
            .or_else(|error| if error.is(ErrorKind::AlreadyExists) { Ok(()) } else { Err(error) })
    }
}

impl State {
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
