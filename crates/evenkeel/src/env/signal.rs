//! Telling several tasks that something has changed. They wake in the order in which they began to wait, where tokio's
//! `watch` would draw lots that no simulation can seed.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Signal(Arc<Shared>);

#[derive(Default)]
struct Shared {
    raised: AtomicU64,
    waiting: Notify,
}

#[derive(Clone)]
pub(crate) struct Hearer {
    shared: Arc<Shared>,
    heard: u64,
}

impl Signal {
    pub fn raise(&self) {
        self.0.raised.fetch_add(1, SeqCst);
        self.0.waiting.notify_waiters();
    }

    pub fn hearer(&self) -> Hearer {
        Hearer { shared: self.0.clone(), heard: self.0.raised.load(SeqCst) }
    }

    pub fn has_hearers(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Hearer {
    /// Returns once the signal has been raised since this was made, or last returned.
    pub async fn raised(&mut self) {
        let woken = self.shared.waiting.notified();
        if self.shared.raised.load(SeqCst) == self.heard {
            woken.await;
        }
        self.heard = self.shared.raised.load(SeqCst);
    }
}
