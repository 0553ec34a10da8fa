//! What a replica's sharded controllers and its part in the Lease tell each other.

use crate::{
    env::Signal,
    model::{HashMap, shard::Buckets},
};
use evenkeel_core::sharding::Fences;
use parking_lot::Mutex;
use std::sync::Arc;

pub(crate) struct Tenancy {
    /// This replica's name on the Lease.
    #[cfg_attr(not(feature = "servers"), expect(dead_code, reason = "only the debug page asks"))]
    pub identity: String,
    pub fences: Arc<Fences>,
    /// Raised when a controller has left a bucket.
    pub vacated: Signal,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    serving: Buckets,
    /// By controller, the buckets in which it may start a run or has one under way.
    occupied: HashMap<Arc<str>, Buckets>,
    replicas: Vec<(String, Buckets)>,
}

impl Tenancy {
    pub fn new(identity: String, fences: Arc<Fences>) -> Self {
        Self { identity, fences, vacated: Signal::default(), state: Mutex::default() }
    }

    /// `serve` takes the buckets to serve, and gives those that the controller occupies. Both are of one moment, so no
    /// bucket counts as drained that a controller is about to enter.
    pub(super) fn follow(&self, controller: &Arc<str>, serve: impl FnOnce(Buckets) -> Buckets) {
        let mut state = self.state.lock();
        let occupied = serve(state.serving);
        let before = state.occupied.insert(controller.clone(), occupied).unwrap_or_default();
        drop(state);
        if !(before - occupied).is_empty() {
            self.vacated.raise();
        }
    }

    /// Says whether the controllers must be told.
    pub fn serve(&self, buckets: Buckets, replicas: Vec<(String, Buckets)>) -> bool {
        let mut state = self.state.lock();
        state.replicas = replicas;
        std::mem::replace(&mut state.serving, buckets) != buckets
    }

    pub fn occupied(&self) -> Buckets {
        self.state.lock().occupied.values().fold(Buckets::NONE, |all, buckets| all | *buckets)
    }

    /// Each with its buckets, as the Lease last showed them.
    #[cfg(feature = "servers")]
    pub fn replicas(&self) -> Vec<(String, Buckets)> {
        self.state.lock().replicas.clone()
    }
}
