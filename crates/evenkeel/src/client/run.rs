//! What the calls of one run share: what it may do, its journal, and its way to the scheduler.

use super::{
    demand::Demand,
    permission::{Grants, Permission},
    state::ClientState,
    venue::Visits,
};
use crate::{
    env,
    model::{Address, Error, ErrorKind, Key, Kind, Result, RunId},
};
use evenkeel_core::{
    demand::WAIT_FOR_A_WORKER,
    journal::{Interest, Journal},
    object::Record,
    write::children_finalizer,
};
use parking_lot::Mutex;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};
use tokio::sync::oneshot;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// What all the runs of one controller have in common.
pub(crate) struct Mandate {
    pub controller: Arc<str>,
    pub kind: Kind,
    pub grants: Grants,
    /// The kinds that it has declared as its children's.
    pub owned: Vec<Kind>,
    /// It may have children of undeclared kinds, in other clusters or under other identities.
    pub owns_elsewhere: bool,
    pub demand: Demand,
    /// Cancelled when the controller has stopped.
    pub stopped: CancellationToken,
}

pub(crate) struct RunState {
    pub id: RunId,
    pub mandate: Arc<Mandate>,
    pub journal: Journal,
    /// The controller's caches, as they were when the run began.
    pub home: Arc<ClientState>,
    pub visits: Mutex<Visits>,
    /// How many of its calls wait without a worker.
    waits: AtomicUsize,
    ask: Box<dyn Fn(Interest) + Send + Sync>,
    /// Writes outlive a cancelled run, and its end waits for them. It is closed once the run has ended.
    writes: TaskTracker,
}

impl RunState {
    pub fn new(
        mandate: Arc<Mandate>,
        home: Arc<ClientState>,
        key: &Key,
        ask: impl Fn(Interest) + Send + Sync + 'static,
    ) -> Self {
        let journal = Journal::new(Address::new(home.connection.id, &mandate.kind, key));
        let (id, (visits, waits)) = (RunId(env::next_id()), Default::default());
        Self { id, mandate, journal, home, visits, waits, ask: Box::new(ask), writes: TaskTracker::new() }
    }

    /// The primary's.
    pub fn key(&self) -> &Key {
        self.journal.primary.key()
    }

    /// Fails if the run has ended, or the controller did not declare this use.
    pub fn admit(&self, kind: &Kind, needed: &Permission, type_name: impl FnOnce() -> Option<String>) -> Result<()> {
        self.check_running()?;
        self.mandate.grants.check(&self.mandate.controller, kind, needed, type_name)
    }

    pub fn check_running(&self) -> Result<()> {
        if !self.writes.is_closed() {
            return Ok(());
        }
        let message = format!(
            "the run of {} {} has ended; await each call before returning, or give a longer task `cx.client().clone()`",
            self.mandate.kind,
            self.key()
        );
        Err(Error::new(ErrorKind::RunEnded, message))
    }

    /// Must come before the read, so that no change falls between the two.
    pub fn ask(&self, interest: Interest) {
        (self.ask)(interest);
    }

    /// The primary gets the finalizer before the first is made.
    pub fn has_children_by_label(&self) -> bool {
        let is_held =
            |primary: Arc<Record>| primary.has_finalizer(&self.mandate.kind, &children_finalizer(&self.home.manager));
        self.journal.last_met(&self.journal.primary).is_some_and(is_held)
    }

    /// Has the run woken when the operator's namespaces change.
    pub fn depend_on_the_namespaces(&self) {
        if let Some(primaries) = self.home.cache_of(&self.mandate.kind).filter(|_| self.home.served.is_some()) {
            self.ask(Interest::in_state_of(primaries.cache.id));
        }
    }

    /// Gives up the run's worker for a wait, and then waits for one.
    pub async fn aside<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut aside = Aside::begin(self);
        let result = wait.await;
        if let Some(worker) = aside.end() {
            let _ = env::timeout(WAIT_FOR_A_WORKER, worker).await;
        }
        result
    }

    /// The run does not end until the token is dropped. It is taken first, so that an end cannot slip past the check.
    pub fn begin_write(&self) -> Result<TaskTrackerToken> {
        let token = self.writes.token();
        self.check_running().map(|()| token)
    }

    /// Refuses further calls of the user's, and waits for the writes that are under way.
    pub async fn end(&self) {
        self.writes.close();
        self.writes.wait().await;
    }
}

/// One wait. If it is dropped, the run goes on while it asks for its worker.
struct Aside<'a>(Option<&'a RunState>);

impl<'a> Aside<'a> {
    fn begin(run: &'a RunState) -> Self {
        if run.waits.fetch_add(1, SeqCst) == 0 && !run.writes.is_closed() {
            run.mandate.demand.audience.get().inspect(|audience| audience.step_aside(run.key()));
        }
        Self(Some(run))
    }

    fn end(&mut self) -> Option<oneshot::Receiver<()>> {
        let run = self.0.take().filter(|run| run.waits.fetch_sub(1, SeqCst) == 1 && !run.writes.is_closed())?;
        Some(run.mandate.demand.audience.get()?.come_back(run.key()))
    }
}

impl Drop for Aside<'_> {
    fn drop(&mut self) {
        self.end();
    }
}
