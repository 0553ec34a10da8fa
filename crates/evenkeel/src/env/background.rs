//! evenkeel's own thread, for the watches, the Lease and the probes. It calls none of the user's code but `Drop`.
//!
//! So a reconciler that blocks cannot hold any of them up. And on the program's runtime each piece of a list would
//! pass between threads, which costs more than packing it.

use super::{
    gather::gather,
    sender::on_behalf_of,
    world::{is_simulated, spawn_thread},
};
use evenkeel_core::traffic::Sender;
use parking_lot::Mutex;
use std::{
    cell::Cell,
    future::poll_fn,
    io,
    sync::{Arc, OnceLock, Weak, mpsc},
};
use tokio::{runtime, sync::oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{Dispatch, dispatcher, subscriber::NoSubscriber};

thread_local! {
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

/// The process has one at most, which ends when this is dropped.
struct Thread {
    runtime: runtime::Handle,
    _alive: oneshot::Sender<()>,
}

impl Thread {
    fn shared() -> io::Result<Arc<Self>> {
        static SHARED: Mutex<Weak<Thread>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let thread = shared.upgrade().map_or_else(|| Self::start().map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&thread);
        Ok(thread)
    }

    /// Blocks for as long as a thread takes to start.
    fn start() -> io::Result<Self> {
        let (report, started) = mpsc::channel();
        let work = move || {
            IS_BACKGROUND.set(true);
            match runtime::Builder::new_current_thread().enable_all().on_thread_park(gather).build() {
                Err(error) => drop(report.send(Err(error))),
                Ok(runtime) => {
                    let (_alive, dropped) = oneshot::channel();
                    drop(report.send(Ok(Self { runtime: runtime.handle().clone(), _alive })));
                    let _ = runtime.block_on(dropped);
                }
            }
        };
        // It outlives whoever starts it, so each task brings its own logs.
        dispatcher::with_default(&Dispatch::none(), || spawn_thread("evenkeel-watch", work))?;
        started.recv().map_err(io::Error::other)?
    }
}

/// One connection's share of the thread. In a simulation there is none, and its tasks run with all the others.
pub(crate) struct Background {
    program: runtime::Handle,
    thread: OnceLock<Option<Arc<Thread>>>,
    /// Each task holds one, which is how they are counted.
    logs: Arc<Option<Dispatch>>,
    dropped: CancellationToken,
}

impl Background {
    /// Its tasks log to where the caller does.
    pub fn new() -> Self {
        let logs = dispatcher::get_default(|logs| (!logs.is::<NoSubscriber>()).then(|| logs.clone()));
        Self {
            program: runtime::Handle::current(),
            thread: if is_simulated() { None.into() } else { OnceLock::new() },
            logs: Arc::new(logs.filter(|_| !is_simulated())),
            dropped: CancellationToken::new(),
        }
    }

    /// Starts the thread, if nobody has.
    pub fn runtime(&self) -> &runtime::Handle {
        let warn = |cause: &io::Error| {
            tracing::warn!(
                "cannot start the thread for watches: {cause}; they run on the program's runtime, where a run that \
                 blocks holds them up; raise the limits on processes and open files"
            );
        };
        let thread = self.thread.get_or_init(|| Thread::shared().inspect_err(warn).ok());
        thread.as_ref().map_or(&self.program, |thread| &thread.runtime)
    }

    /// Makes a task ready to be spawned on the [runtime](Self::runtime).
    pub fn adopt<F: Future>(&self, sender: Sender, task: F) -> impl Future<Output = F::Output> + use<F> {
        // In a box, or each future that wraps it would have room for a copy.
        let (mut task, logs) = (Box::pin(task), self.logs.clone());
        let logging = poll_fn(move |cx| {
            let _logs = logs.as_ref().as_ref().map(dispatcher::set_default);
            task.as_mut().poll(cx)
        });
        on_behalf_of(sender, logging)
    }

    /// Runs a cache's task until `stop`, or until this is dropped.
    pub fn spawn(&self, stop: CancellationToken, task: impl Future<Output = ()> + Send + 'static) {
        let (task, dropped) = (self.adopt(Sender::Cache, task), self.dropped.clone());
        self.runtime().spawn(async move {
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = dropped.cancelled() => {}
                () = task => {}
            }
        });
    }

    /// How many of its tasks are alive on the thread.
    pub fn tasks(&self) -> usize {
        self.thread.get().and_then(Option::as_ref).map_or(0, |_| Arc::strong_count(&self.logs) - 1)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

pub(crate) fn on_background_thread() -> bool {
    IS_BACKGROUND.get()
}
