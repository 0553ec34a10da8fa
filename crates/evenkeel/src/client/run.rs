//! What the calls of one run share: what it may do, its journal, and its way to the scheduler.

use super::permission::{Grants, Permission};
use crate::{
    env,
    model::{Address, ClusterId, Error, ErrorKind, Key, Kind, Result, RunId},
};
use evenkeel_core::{
    journal::{Interest, Journal},
    write::ChildScope,
};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// What all the runs of one controller have in common.
pub(crate) struct Mandate {
    pub controller: Arc<str>,
    pub cluster: ClusterId,
    pub kind: Kind,
    pub grants: Grants,
    /// Where it may have children by label.
    pub by_label: Vec<ChildScope>,
    /// Cancelled when the controller has stopped.
    pub stopped: CancellationToken,
}

impl Mandate {
    /// Each with its place among all.
    pub fn child_scopes<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = (usize, &'a ChildScope)> {
        self.by_label.iter().enumerate().filter(|(_, scope)| scope.kind().same_endpoint(kind))
    }
}

pub(crate) struct RunState {
    pub id: RunId,
    pub mandate: Arc<Mandate>,
    pub journal: Journal,
    /// Which of the mandate's child scopes the primary is known to record.
    pub recorded_scopes: Mutex<Vec<usize>>,
    ask: Box<dyn Fn(Interest) + Send + Sync>,
    /// Writes outlive a cancelled run, and its end waits for them. It is closed once the run has ended.
    writes: TaskTracker,
}

impl RunState {
    pub fn new(mandate: Arc<Mandate>, key: &Key, ask: impl Fn(Interest) + Send + Sync + 'static) -> Self {
        let journal = Journal::new(Address::new(mandate.cluster, &mandate.kind, key));
        let (id, recorded_scopes) = (RunId(env::next_id()), Mutex::default());
        Self { id, mandate, journal, recorded_scopes, ask: Box::new(ask), writes: TaskTracker::new() }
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
