use super::{happening::Happening, logs, metrics::Metrics};
use std::sync::Arc;

/// Hears of everything, on the thread where it happens. It is never called under one of evenkeel's locks.
pub(crate) trait Observer: Send + Sync {
    fn observe(&self, happening: &Happening<'_>);
}

/// The metrics of one client or operator, and those who listen to it. The logs always do.
#[derive(Default)]
pub(crate) struct Telemetry {
    pub metrics: Metrics,
    pub observers: Vec<Arc<dyn Observer>>,
}

impl Telemetry {
    pub fn emit(&self, happening: Happening<'_>) {
        logs::write(&happening);
        self.observers.iter().for_each(|observer| observer.observe(&happening));
    }
}
