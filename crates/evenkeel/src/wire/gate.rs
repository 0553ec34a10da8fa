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
    lanes: [Arc<Queue>; Lane::ALL.len()],
    state: Mutex<State>,
    waiting: Gauge,
}

struct State {
    shares_connections: bool,
    queues: HashMap<(Lane, u64), Arc<Queue>>,
    pace: Option<Pacer>,
}

/// The requests of one lane, or those of them that are for one resource.
struct Queue {
    places: Arc<Semaphore>,
    answered: Mutex<Instant>,
}

impl Queue {
    fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { places: Arc::new(Semaphore::new(places)), answered: Mutex::new(env::now()) })
    }

    /// `None` if nothing ahead of it was answered for as long as `patience`.
    async fn take_place(self: &Arc<Self>, patience: Duration) -> Option<Place> {
        let (mut place, mut since) = (pin!(self.places.clone().acquire_owned()), env::now());
        loop {
            if let Ok(permit) = env::timeout_at(since + patience, &mut place).await {
                return Some(Place { queue: self.clone(), _permit: permit.ok()? });
            }
            since = Some(*self.answered.lock()).filter(|answered| *answered > since)?;
        }
    }
}

struct Place {
    queue: Arc<Queue>,
    _permit: OwnedSemaphorePermit,
}

/// A request is in flight for as long as this lives.
pub(super) struct Pass([Place; 2]);

impl Pass {
    /// Shows those who wait behind it that the server is at work.
    pub fn note_answer(&self) {
        self.0.iter().for_each(|place| *place.queue.answered.lock() = env::now());
    }
}

/// A turn of the pacer's that is yet to come. It goes back if its request is given up.
struct Reservation<'a>(&'a Mutex<State>);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.lock().pace.iter_mut().for_each(Pacer::give_back);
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
        let pace = rate.map(Pacer::new);
        Self {
            lanes: Lane::ALL.map(|lane| Queue::new(lane.width(false).lane)),
            state: Mutex::new(State { shares_connections: false, queues: HashMap::default(), pace }),
            waiting,
        }
    }

    /// Waits for the pace, and then for a place. `None` if nothing ahead of it was answered for as long as `patience`.
    pub async fn admit(&self, lane: Lane, path: &str, is_paced: bool, patience: Duration) -> Option<Pass> {
        self.waiting.inc();
        let _waiting = Waiting(&self.waiting);
        if let Some(delay) = is_paced.then(|| self.reserve()).flatten() {
            let reservation = Reservation(&self.state);
            env::sleep(delay).await;
            std::mem::forget(reservation);
        }
        let (resource, lane) = (self.queue(lane, resource_of(path)), &self.lanes[lane as usize]);
        let of_resource = resource.take_place(patience).await?;
        Some(Pass([of_resource, lane.take_place(patience).await?]))
    }

    fn queue(&self, lane: Lane, resource: u64) -> Arc<Queue> {
        let State { queues, shares_connections, .. } = &mut *self.state.lock();
        if let Some(queue) = queues.get(&(lane, resource)) {
            return queue.clone();
        }
        // A `kube` client may ask for any number of paths.
        queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        queues.entry((lane, resource)).or_insert(Queue::new(lane.width(*shares_connections).resource)).clone()
    }

    fn reserve(&self) -> Option<Duration> {
        Some(self.state.lock().pace.as_mut()?.reserve(env::now())).filter(|delay| !delay.is_zero())
    }

    /// The server has answered over HTTP/2, so more requests need no more descriptors.
    pub fn widen(&self) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.shares_connections, true) {
            return;
        }
        for lane in Lane::ALL {
            self.lanes[lane as usize].places.add_permits(lane.width(true).lane - lane.width(false).lane);
        }
        for ((lane, _), queue) in &state.queues {
            queue.places.add_permits(lane.width(true).resource - lane.width(false).resource);
        }
    }
}
