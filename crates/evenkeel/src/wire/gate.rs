//! Where requests wait for their turn. The core's `traffic` says for whom, and for how long.

use crate::env::{self, metrics::Gauge};
use evenkeel_core::{
    model::{
        HashMap,
        pacer::{Pacer, Rate},
    },
    traffic::{Lane, resource_of},
};
use parking_lot::Mutex;
use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) struct Gate {
    lanes: [Arc<Semaphore>; Lane::ALL.len()],
    state: Mutex<State>,
    waiting: Gauge,
}

struct State {
    shares_connections: bool,
    queues: HashMap<(Lane, u64), Arc<Queue>>,
    pace: Option<Pacer>,
    /// When the last request that the pace has held back leaves.
    paced_until: Instant,
}

/// The requests of one lane for one resource.
struct Queue {
    places: Arc<Semaphore>,
    answered: Mutex<Instant>,
}

/// A request is in flight for as long as this lives.
pub(super) struct Pass {
    queue: Arc<Queue>,
    _places: [OwnedSemaphorePermit; 2],
}

impl Pass {
    /// Shows those who wait behind it that the server is at work.
    pub fn note_answer(&self) {
        *self.queue.answered.lock() = env::now();
    }
}

struct Waiting<'a>(&'a Gauge);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Gate {
    pub fn new(rate: Option<Rate>, waiting: Gauge) -> Self {
        let now = env::now();
        let pace = rate.map(Pacer::new);
        Self {
            lanes: Lane::ALL.map(|lane| Arc::new(Semaphore::new(lane.width(false).lane))),
            state: Mutex::new(State { shares_connections: false, queues: HashMap::default(), pace, paced_until: now }),
            waiting,
        }
    }

    /// Waits for a place, and then for the pace. `None` if nothing ahead of it was answered for as long as `patience`.
    pub async fn admit(&self, lane: Lane, path: &str, is_paced: bool, patience: Duration) -> Option<Pass> {
        let queue = self.queue(lane, resource_of(path));
        self.waiting.inc();
        let _waiting = Waiting(&self.waiting);
        let places = self.places(lane, &queue, patience).await?;
        if let Some(delay) = is_paced.then(|| self.reserve()).flatten() {
            env::sleep(delay).await;
        }
        Some(Pass { queue, _places: places })
    }

    async fn places(&self, lane: Lane, queue: &Queue, patience: Duration) -> Option<[OwnedSemaphorePermit; 2]> {
        let mut places = pin!(async {
            let of_resource = queue.places.clone().acquire_owned().await.ok()?;
            Some([of_resource, self.lanes[lane as usize].clone().acquire_owned().await.ok()?])
        });
        let mut since = env::now();
        loop {
            if let Ok(places) = env::timeout_at(since + patience, &mut places).await {
                return places;
            }
            let paced_until = self.state.lock().paced_until;
            since = Some(paced_until.max(*queue.answered.lock())).filter(|moved| *moved > since)?;
        }
    }

    fn queue(&self, lane: Lane, resource: u64) -> Arc<Queue> {
        let State { queues, shares_connections, .. } = &mut *self.state.lock();
        if let Some(queue) = queues.get(&(lane, resource)) {
            return queue.clone();
        }
        // A `kube` client may ask for any number of paths.
        queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        let places = Arc::new(Semaphore::new(lane.width(*shares_connections).resource));
        queues.entry((lane, resource)).or_insert(Arc::new(Queue { places, answered: Mutex::new(env::now()) })).clone()
    }

    fn reserve(&self) -> Option<Duration> {
        let (mut state, now) = (self.state.lock(), env::now());
        let delay = Some(state.pace.as_mut()?.reserve(now)).filter(|delay| !delay.is_zero())?;
        state.paced_until = now + delay;
        Some(delay)
    }

    /// The server has answered over HTTP/2, so more requests need no more descriptors.
    pub fn widen(&self) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.shares_connections, true) {
            return;
        }
        for lane in Lane::ALL {
            self.lanes[lane as usize].add_permits(lane.width(true).lane - lane.width(false).lane);
        }
        for ((lane, _), queue) in &state.queues {
            queue.places.add_permits(lane.width(true).resource - lane.width(false).resource);
        }
    }
}
