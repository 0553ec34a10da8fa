use crate::{
    env::{Happening, Telemetry, metrics::Counter},
    model::{CacheSpec, Kind, Object, Result},
};
use evenkeel_core::object::{
    Record,
    hot::{Demand, HotSet},
    weight::Scales,
};
use std::sync::Arc;

/// Decodes the records of one cache, and offers the results to the hot set.
pub(crate) struct Decoder {
    kind: Kind,
    pub(super) undecodable: Counter,
    hot: Arc<HotSet>,
    scales: Scales,
    pub telemetry: Arc<Telemetry>,
}

impl Decoder {
    pub fn new(spec: &CacheSpec, hot: Arc<HotSet>, telemetry: Arc<Telemetry>) -> Self {
        Self { kind: spec.kind.clone(), undecodable: Counter::default(), hot, scales: Scales::default(), telemetry }
    }

    pub fn read<T: Object>(&self, record: &Arc<Record>, demand: Demand) -> Result<Arc<T>> {
        let kept = if demand == Demand::Incidental { record.memo().peek() } else { record.memo().read() };
        if let Some(object) = kept {
            return Ok(object);
        }
        let object = Arc::new(self.decode(record)?);
        self.hot.offer(record, &object, demand, || self.scales.weigh::<T>(record, &self.kind));
        Ok(object)
    }

    /// A failure is logged and counted once for each version of an object.
    pub fn decode<T: Object>(&self, record: &Record) -> Result<T> {
        record.decode_object(&self.kind).inspect_err(|error| {
            if record.memo().first_failure() {
                self.undecodable.inc();
                self.telemetry.emit(Happening::Undecodable(error));
            }
        })
    }
}
