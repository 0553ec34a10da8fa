use crate::{
    env::{
        Happening, Telemetry,
        metrics::{Counter, series},
    },
    model::{CacheSpec, Kind, Object, Result},
};
use evenkeel_core::object::{Record, memo::Budget};
use std::sync::Arc;

/// Decodes the records of one cache, and remembers those that are read again.
pub(crate) struct Decoder {
    kind: Kind,
    undecodable: Counter,
    pub budget: Arc<Budget>,
    pub telemetry: Arc<Telemetry>,
}

impl Decoder {
    pub fn new(spec: &CacheSpec, telemetry: Arc<Telemetry>) -> Self {
        let undecodable = series(&telemetry.metrics.undecodable, &[("cache", &spec.to_string())]);
        Self { kind: spec.kind.clone(), undecodable, budget: Arc::default(), telemetry }
    }

    /// A failure is logged and counted once for each version of an object.
    pub fn read<T: Object>(&self, record: &Record) -> Result<Arc<T>> {
        if let Some(object) = record.remembered() {
            return Ok(object);
        }
        let object = Arc::new(record.decode_object::<T>(&self.kind).inspect_err(|error| {
            if record.memo().first_failure() {
                self.undecodable.inc();
                self.telemetry.emit(Happening::Undecodable(error));
            }
        })?);
        // Most versions are read once. To keep those would only push out the others, and keep the heap cold.
        if record.note_read() {
            self.budget.remember(record.memo(), object.clone(), record.wire_len());
        }
        Ok(object)
    }
}
