//! The thread on which one cluster's lists and watches are read and packed.
//!
//! On the program's own runtime, each piece of a response would pass between threads, which costs more than packing
//! it. Here a large list also cannot hold up probes or the Lease, and a reconciler that blocks cannot hold up a watch.

use crate::{
    model::{Error, ErrorKind, Result},
    wire::transport::Transport,
};
use std::{cell::Cell, sync::Arc, time::Duration};
use tokio::{runtime, sync::oneshot};
use tracing::{Dispatch, dispatcher, subscriber::NoSubscriber};

/// The server writes each item of a list by itself. To wake for each would be most of a sync's cost, so while a list
/// arrives, the thread lets its sockets fill for this long. A watch's event is delayed by as much, and only then.
const GATHER: Duration = Duration::from_millis(2);

thread_local! {
    static LISTING: Cell<bool> = const { Cell::new(false) };
}

/// The thread ends when this is dropped.
pub(crate) struct Feeder {
    pub(super) runtime: runtime::Handle,
    /// Its connections are the thread's own.
    pub(super) transport: Arc<Transport>,
    _alive: oneshot::Sender<()>,
}

impl Feeder {
    pub async fn start(like: &Arc<Transport>) -> Result<Self> {
        let (like, (report, started)) = (like.clone(), oneshot::channel());
        let logs = dispatcher::get_default(|logs| (!logs.is::<NoSubscriber>()).then(|| Dispatch::clone(logs)));
        let work = move || {
            let _logs = logs.as_ref().map(dispatcher::set_default);
            match runtime::Builder::new_current_thread().enable_all().on_thread_park(gather).build() {
                Err(error) => drop(report.send(Err(no_thread(error)))),
                Ok(runtime) => runtime.block_on(async {
                    let (_alive, dropped) = oneshot::channel();
                    let transport = like.for_streams().await.map(Arc::new);
                    drop(like);
                    let runtime = runtime.handle().clone();
                    drop(report.send(transport.map(|transport| Self { runtime, transport, _alive })));
                    let _ = dropped.await;
                }),
            }
        };
        std::thread::Builder::new().name("evenkeel-watch".into()).spawn(work).map_err(no_thread)?;
        started.await.map_err(no_thread)?
    }

    /// For tests on virtual time.
    #[cfg(test)]
    pub fn on_this_runtime(transport: Arc<Transport>) -> Self {
        Self { runtime: runtime::Handle::current(), transport, _alive: oneshot::channel().0 }
    }

    pub fn tasks(&self) -> usize {
        self.runtime.metrics().num_alive_tasks()
    }
}

/// Notes that more of a list is on its way.
pub(super) fn expect_more() {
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
