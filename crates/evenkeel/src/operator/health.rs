//! The user's own health checks.
//!
//! The probes are served on evenkeel's thread, which calls none of the user's code. So each call of a check gets a
//! thread of the program's blocking pool, and the probe only waits for it, by its own clock.

use super::handle::Handle;
use crate::{
    controller::outcome::Failure,
    env::{self, timeout_at},
    model::{Error, Result, labels::is_dns_label, panic::contain_async},
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use parking_lot::Mutex;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};
use tokio_util::sync::CancellationToken;

/// Within the 5 s for which the Deployment's probes wait.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);

type Test = Arc<dyn Fn(Handle) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Probe {
    Liveness,
    Readiness,
}

#[derive(Clone)]
enum Outcome {
    Passed,
    Failed(String),
    Panicked(String),
    Late,
}

#[derive(Clone)]
struct Call {
    outcome: Shared<BoxFuture<'static, Outcome>>,
    deadline: Instant,
}

struct Check {
    probe: Probe,
    name: String,
    test: Test,
    last: Mutex<Option<Call>>,
    is_failing: AtomicBool,
}

/// What a probe's answer says of one check.
pub(super) struct Finding {
    pub passed: bool,
    pub line: String,
}

pub(super) struct Checks {
    all: Vec<Check>,
    pub timeout: Duration,
}

impl Checks {
    pub fn new() -> Self {
        Self { all: Vec::new(), timeout: DEFAULT_TIMEOUT }
    }

    pub fn add<Fut>(&mut self, probe: Probe, name: String, test: impl Fn(Handle) -> Fut + Send + Sync + 'static)
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let test: Test = Arc::new(move |handle| test(handle).boxed());
        self.all.push(Check { probe, name, test, last: Mutex::default(), is_failing: AtomicBool::new(false) });
    }

    pub fn validate(&self) -> Result<()> {
        if self.timeout.is_zero() || self.timeout > LONGEST_TIMEOUT {
            return Err(Error::misuse(format!(
                "give `.check_timeout(..)` more than 0, and at most {LONGEST_TIMEOUT:?}"
            )));
        }
        for (at, Check { probe, name, .. }) in self.all.iter().enumerate() {
            if !is_dns_label(name) {
                let remedy = "use at most 63 of a-z, 0-9 and '-'";
                return Err(Error::misuse(format!("{name:?} cannot be a health check's name; {remedy}")));
            }
            if self.all[..at].iter().any(|earlier| earlier.probe == *probe && earlier.name == *name) {
                return Err(Error::misuse(format!("two checks of one probe have the name {name:?}; rename one")));
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has(&self, probe: Probe) -> bool {
        self.of(probe).next().is_some()
    }

    /// Whether each check passed when it was last asked.
    pub fn last_passed(&self, probe: Probe) -> bool {
        self.of(probe).all(|check| !check.is_failing.load(Relaxed))
    }

    /// Asks the checks of a probe, all at once. `close` cancels their calls.
    pub async fn ask(&self, probe: Probe, handle: &Handle, close: &CancellationToken) -> Vec<Finding> {
        let findings = self.of(probe).map(|check| async move {
            let Call { outcome, deadline } = check.call(self.timeout, handle, close);
            check.report(timeout_at(deadline, outcome).await.unwrap_or(Outcome::Late), self.timeout)
        });
        join_all(findings).await
    }

    fn of(&self, probe: Probe) -> impl Iterator<Item = &Check> {
        self.all.iter().filter(move |check| check.probe == probe)
    }
}

impl Check {
    /// The call that is under way, or else a new one. So a check that blocks for ever takes one thread, and no more.
    fn call(&self, limit: Duration, handle: &Handle, close: &CancellationToken) -> Call {
        let mut last = self.last.lock();
        if let Some(call) = last.as_ref().filter(|call| call.outcome.clone().now_or_never().is_none()) {
            return call.clone();
        }
        let (test, own, close, deadline) = (self.test.clone(), handle.clone(), close.clone(), env::now() + limit);
        let work = contain_async(async move {
            match close.run_until_cancelled(timeout_at(deadline, async move { test(own).await })).await {
                Some(Ok(Ok(()))) => Outcome::Passed,
                Some(Ok(Err(failure))) => Outcome::Failed(failure.to_string()),
                Some(Err(_)) => Outcome::Late,
                None => Outcome::Failed("the operator has stopped".into()),
            }
        });
        let _program = handle.process.connection.runtime.enter();
        let outcome = env::spawn_isolated(work).map(|ended| match ended {
            Ok(outcome) => outcome.unwrap_or_else(Outcome::Panicked),
            Err(error) => Outcome::Failed(error.to_string()),
        });
        last.insert(Call { outcome: outcome.boxed().shared(), deadline }).clone()
    }

    /// Anybody who reaches the port can read the answer, so the user's own words go only to the log.
    fn report(&self, outcome: Outcome, limit: Duration) -> Finding {
        let (what, cause) = match outcome {
            Outcome::Passed => ("passed".to_owned(), None),
            Outcome::Failed(cause) => ("failed".into(), Some(cause)),
            Outcome::Panicked(cause) => ("panicked".into(), Some(cause)),
            Outcome::Late => {
                (format!("took over {limit:?}"), Some("make it shorter, or raise `.check_timeout(..)`".into()))
            }
        };
        let probe = if self.probe == Probe::Liveness { "liveness" } else { "readiness" };
        let line = format!("the {probe} check {:?} {what}", self.name);
        match (&cause, self.is_failing.swap(cause.is_some(), Relaxed)) {
            (Some(cause), false) => tracing::warn!("{line}: {cause}"),
            (Some(cause), true) => tracing::debug!("{line}: {cause}"),
            (None, true) => tracing::info!("{line} again"),
            (None, false) => {}
        }
        Finding { passed: cause.is_none(), line }
    }
}
