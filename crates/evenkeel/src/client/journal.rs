//! What one run may do, and what it has asked, seen and written.

use super::trace::Trace;
use crate::{
    cache::{Query, Record},
    model::{Error, ErrorKind, HashMap, HashSet, Key, Kind, Result, Version, digest},
};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

/// Something that a run asked a cache for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Interest {
    pub cache: usize,
    pub subject: Subject,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Key(Key),
    Query(Query),
}

/// A use of a kind that needs a declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Get,
    List,
    Write,
    Replace,
    Own,
    Status,
}

/// Proof that the step from one version to the next was this run's. `from` is `None` for a creation.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub uid: String,
    pub from: Option<Version>,
    pub to: Version,
}

/// A write that changed something.
#[derive(Clone, Debug)]
pub(crate) struct Effect {
    pub kind: Kind,
    pub is_status: bool,
    /// A digest of what was asked for.
    pub intent: u64,
    pub before: Option<Arc<Record>>,
    pub after: Arc<Record>,
}

/// What a run's writes came to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    pub claims: Vec<Claim>,
    pub effects: Vec<Effect>,
    /// The UIDs that it deleted.
    pub deleted: Vec<String>,
    /// The server told it something that the cache had already passed, so no step will come to correct it.
    pub stale: bool,
    /// Each write that was sent, such as `apply Service default/web`.
    pub sent: Vec<String>,
    pub skipped: u64,
    /// The last conflict that a write returned to the reconciler.
    pub conflict: Option<Error>,
    /// Kept only for the debug page.
    pub trace: Option<Trace>,
}

pub(crate) struct Journal {
    pub controller: Arc<str>,
    pub kind: Kind,
    pub key: Key,
    grants: Arc<[(Kind, Need)]>,
    traced: bool,
    ask: Box<dyn Fn(Interest) + Send + Sync>,
    /// Writes outlive a cancelled run, and its end waits for them.
    writes: TaskTracker,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    ended: bool,
    seen: HashMap<(u64, Key), Seen>,
    tried_to_own: HashSet<(u64, Key)>,
    report: Report,
}

struct Seen {
    record: Arc<Record>,
    /// The run has since seen that it is gone.
    gone: bool,
}

fn slot(kind: &Kind, key: &Key) -> (u64, Key) {
    (digest((kind.group(), kind.plural())), key.clone())
}

impl Journal {
    pub fn new(
        controller: Arc<str>,
        (kind, key): (Kind, Key),
        grants: Arc<[(Kind, Need)]>,
        traced: bool,
        ask: impl Fn(Interest) + Send + Sync + 'static,
    ) -> Self {
        Self {
            controller,
            kind,
            key,
            grants,
            traced,
            ask: Box::new(ask),
            writes: TaskTracker::new(),
            entries: Mutex::default(),
        }
    }

    /// Fails if the run has ended, or the controller did not declare this use. The error names the line to add.
    pub fn admit(&self, kind: &Kind, need: Need, type_name: impl FnOnce() -> Option<String>) -> Result<()> {
        self.check_running(&self.entries.lock())?;
        if self.grants.iter().any(|(granted, to)| *to == need && granted.same_endpoint(kind)) {
            return Ok(());
        }
        let (action, shorthand, access) = match need {
            Need::Get | Need::List => ("read", Some("reads"), "read()"),
            Need::Write | Need::Replace => ("write", Some("writes"), "write()"),
            Need::Own => ("own", Some("owns"), "own()"),
            Need::Status => ("write the status of", None, r#"subresource("status", &["patch", "update"])"#),
        };
        let line = match (type_name(), shorthand) {
            (Some(name), Some(shorthand)) => format!(".{shorthand}::<{name}>()"),
            (Some(name), None) => format!(".uses(Access::<{name}>::{access})"),
            (None, _) => format!(".uses(Access::<DynamicObject>::{access}.kind(&kind))"),
        };
        let message = format!("the controller {:?} may not {action} {kind:?}; add `{line}` to it", self.controller);
        Err(Error::new(ErrorKind::Undeclared, message))
    }

    fn check_running(&self, entries: &Entries) -> Result<()> {
        if entries.ended {
            let message = format!(
                "the run of {} {} has ended; await each call before returning, or give a longer task `cx.client().clone()`",
                self.kind, self.key
            );
            return Err(Error::new(ErrorKind::RunEnded, message));
        }
        Ok(())
    }

    /// Must come before the read, so that no change falls between the two.
    pub fn ask(&self, interest: Interest) {
        (self.ask)(interest);
    }

    /// The run does not end until the token is dropped.
    pub fn begin_write(&self) -> Result<TaskTrackerToken> {
        let entries = self.entries.lock();
        self.check_running(&entries).map(|()| self.writes.token())
    }

    pub fn saw(&self, kind: &Kind, key: &Key, record: Option<&Arc<Record>>) {
        let is_primary = *key == self.key && kind.same_resource(&self.kind);
        let seen = &mut self.entries.lock().seen;
        match (seen.get_mut(&slot(kind, key)), record) {
            // A run is about one incarnation of its primary, whatever else it comes across under that name.
            (Some(seen), _) if is_primary && record.is_none_or(|record| record.uid() != seen.record.uid()) => {}
            (Some(seen), None) => seen.gone = true,
            (_, Some(record)) => drop(seen.insert(slot(kind, key), Seen { record: record.clone(), gone: false })),
            (None, None) => {}
        }
    }

    /// The state in which the run believes the object to be, if it believes that it exists.
    pub fn believed(&self, kind: &Kind, key: &Key) -> Option<Arc<Record>> {
        self.entries.lock().seen.get(&slot(kind, key)).filter(|seen| !seen.gone).map(|seen| seen.record.clone())
    }

    /// The last object that the run saw under this name, even if it has gone.
    pub fn last_seen(&self, kind: &Kind, key: &Key) -> Option<Arc<Record>> {
        self.entries.lock().seen.get(&slot(kind, key)).map(|seen| seen.record.clone())
    }

    pub fn primary_uid(&self) -> String {
        self.last_seen(&self.kind, &self.key).map(|record| record.uid().into()).unwrap_or_default()
    }

    pub fn try_to_own(&self, kind: &Kind, key: &Key) {
        self.entries.lock().tried_to_own.insert(slot(kind, key));
    }

    pub fn tried_to_own(&self, kind: &Kind, key: &Key) -> bool {
        self.entries.lock().tried_to_own.contains(&slot(kind, key))
    }

    pub fn report(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.entries.lock().report);
    }

    pub fn trace(&self, change: impl FnOnce(&mut Trace)) {
        if self.traced {
            self.report(|report| change(report.trace.get_or_insert_default()));
        }
    }

    /// Refuses further calls, and waits for the writes that are under way.
    pub async fn end(&self) -> Report {
        self.entries.lock().ended = true;
        self.writes.close();
        self.writes.wait().await;
        let mut entries = self.entries.lock();
        entries.seen.clear();
        std::mem::take(&mut entries.report)
    }
}
