//! The real world, or the simulated one that this thread has entered.

use crate::model::{hash, upstream::jiff::Timestamp};
use std::{
    cell::RefCell,
    io,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};
use tokio::{task::JoinHandle, time::Timeout};
use tracing::{Dispatch, dispatcher, subscriber::NoSubscriber};

/// Virtual time is tokio's, when it is paused. The rest is here.
pub(crate) struct World {
    seed: u64,
    random: fastrand::Rng,
    ids: u64,
    began: Instant,
    began_at: Timestamp,
}

thread_local! {
    static SIMULATION: RefCell<Option<World>> = const { RefCell::new(None) };
}

impl World {
    pub fn new(seed: u64, time: Timestamp) -> Self {
        Self { seed, random: fastrand::Rng::with_seed(seed), ids: 0, began: now(), began_at: time }
    }
}

/// Puts this thread in a simulated world, or with `None` in the real one. Returns the one that it was in.
pub(crate) fn enter(world: Option<World>) -> Option<World> {
    hash::salt_thread(world.as_ref().map(|world| world.seed));
    SIMULATION.replace(world)
}

fn simulated<T>(read: impl FnOnce(&mut World) -> T) -> Option<T> {
    SIMULATION.with_borrow_mut(|simulation| simulation.as_mut().map(read))
}

pub(crate) fn is_simulated() -> bool {
    simulated(|_| ()).is_some()
}

pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub(crate) fn wall_clock() -> Timestamp {
    let time = simulated(|it| it.began_at.checked_add(now() - it.began).unwrap_or(Timestamp::MAX));
    time.unwrap_or_else(Timestamp::now)
}

#[cfg(feature = "servers")]
pub(crate) fn sleep_until(deadline: Instant) -> tokio::time::Sleep {
    tokio::time::sleep_until(deadline.into())
}

pub(crate) fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    tokio::time::timeout_at(deadline.into(), future)
}

pub(crate) fn random() -> fastrand::Rng {
    simulated(|it| it.random.fork()).unwrap_or_default()
}

/// Must come before anything is cached.
pub(crate) fn salt_hashes() {
    hash::salt_process(fastrand::u64(..));
}

/// A number that this process never gives out again.
pub(crate) fn next_id() -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(0);
    let next = |it: &mut World| {
        it.ids += 1;
        it.ids
    };
    simulated(next).unwrap_or_else(|| IDS.fetch_add(1, Relaxed))
}

pub(crate) fn host_name() -> Option<String> {
    std::env::var("HOSTNAME").ok().filter(|_| !is_simulated())
}

/// On the runtime of the caller.
pub(crate) fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(task)
}

/// Runs a future that may block, on a thread where that holds up nothing else. It goes on if the handle is dropped.
#[cfg(feature = "servers")]
pub(crate) fn spawn_isolated<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    if is_simulated() {
        return spawn(task);
    }
    let (runtime, logs) = (tokio::runtime::Handle::current(), dispatcher::get_default(Dispatch::clone));
    tokio::task::spawn_blocking(move || dispatcher::with_default(&logs, || runtime.block_on(task)))
}

/// Starts `work` at once. The thread belongs to no runtime, and if it hangs it holds up no exit.
pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    debug_assert!(!is_simulated(), "a simulation has one thread");
    let logs = dispatcher::get_default(|logs| (!logs.is::<NoSubscriber>()).then(|| Dispatch::clone(logs)));
    let work = move || {
        let _logs = logs.as_ref().map(dispatcher::set_default);
        work();
    };
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}
