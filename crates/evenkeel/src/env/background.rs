//! evenkeel's own thread, for the watches, the Lease and the probes. It calls none of the user's code but `Drop`.
//!
//! So a reconciler that blocks cannot hold any of them up. And on the program's runtime each piece of a list would
//! pass between threads, which costs more than packing it.

use super::world::{is_simulated, spawn_thread};
use crate::model::{Error, ErrorKind, Result};
use std::{cell::Cell, time::Duration};
use tokio::{runtime, sync::oneshot};

/// The server writes each item of a list by itself. To wake for each would be most of a sync's cost, so while a list
/// arrives, the thread lets its sockets fill for this long. A watch's event is delayed by as much, and only then.
const GATHER: Duration = Duration::from_millis(2);

thread_local! {
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
    static LISTING: Cell<bool> = const { Cell::new(false) };
}

/// The thread ends when this is dropped. In a simulation there is none, and its tasks run with all the others.
pub(crate) struct Background {
    pub runtime: runtime::Handle,
    alive: Option<oneshot::Sender<()>>,
}

impl Background {
    pub async fn start() -> Result<Self> {
        if is_simulated() {
            return Ok(Self { runtime: runtime::Handle::current(), alive: None });
        }
        let (report, started) = oneshot::channel();
        let work = move || {
            IS_BACKGROUND.set(true);
            match runtime::Builder::new_current_thread().enable_all().on_thread_park(gather).build() {
                Err(error) => drop(report.send(Err(no_thread(error)))),
                Ok(runtime) => {
                    let (alive, dropped) = oneshot::channel();
                    drop(report.send(Ok(Self { runtime: runtime.handle().clone(), alive: Some(alive) })));
                    let _ = runtime.block_on(dropped);
                }
            }
        };
        spawn_thread("evenkeel-watch", work).map_err(no_thread)?;
        started.await.map_err(no_thread)?
    }

    /// How many tasks are alive on the thread.
    pub fn tasks(&self) -> usize {
        self.alive.as_ref().map_or(0, |_| self.runtime.metrics().num_alive_tasks())
    }
}

pub(crate) fn on_background_thread() -> bool {
    IS_BACKGROUND.get()
}

/// Notes that more of a list is on its way.
pub(crate) fn expect_more() {
    LISTING.set(true);
}

fn gather() {
    if LISTING.take() {
        std::thread::sleep(GATHER);
    }
}

fn no_thread(cause: impl std::fmt::Display) -> Error {
    let message = format!("cannot start the thread for watches: {cause}; raise the limits on processes and open files");
    Error::new(ErrorKind::TaskFailed, message)
}
