//! Starts and stops an operator's controllers and tasks, each when its turn has come.

use super::{handle::Handle, process::Process, task::Task, term::Term};
use crate::{
    client::{Client, state::ClientState},
    controller::{checked::CheckedController, driver::Driver, runner::Runner},
    model::{HashMap, Result},
};
use std::sync::Arc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub(super) struct Supervisor {
    process: Arc<Process>,
    /// Cancelled once the CRDs and the webhooks are in place, without which no cache can sync.
    pub prepared: CancellationToken,
    /// Cancelled once the first watches have been started.
    pub watching: CancellationToken,
    /// `None` without an election.
    pub term: Option<Arc<Term>>,
    /// What stops each controller, by name.
    stops: HashMap<Arc<str>, CancellationToken>,
    /// A part that fails stops the operator.
    pub work: JoinSet<Result<()>>,
}

impl Supervisor {
    pub fn new(process: Arc<Process>, term: Option<Arc<Term>>) -> Self {
        let (prepared, watching, stops, work) = Default::default();
        Self { process, prepared, watching, term, stops, work }
    }

    /// Its metrics exist from now on. It begins once its caches have synced and this process leads.
    pub fn start_controller(&mut self, controller: CheckedController) -> Result<()> {
        let process = self.process.clone();
        let mut runner = Runner::new(controller, &process.connection, process.fence.clone());
        self.share_finalizer(&mut runner);
        let driver = Driver::new(runner)?;
        let (name, turn) = (driver.runner.controller.name.clone(), self.turn(process.stop.child_token()));
        self.stops.insert(name.clone(), turn.stop.clone());
        process.controllers.lock().push(driver.inspector());
        self.work.spawn(async move {
            if turn.comes(&driver.runner.client.0).await? {
                driver.run(turn.stop).await;
            }
            // An operator that stops still shows all that it had. A controller that stops alone lets go of its caches.
            if !process.stop.is_cancelled() {
                let stopped: Vec<_> =
                    process.controllers.lock().extract_if(.., |it| it.runner.name() == &*name).collect();
                stopped.iter().for_each(|it| it.runner.cleanups.lock().leave(&name));
            }
            Ok(())
        });
        Ok(())
    }

    /// Its runs under way finish. Its watches then stop, unless somebody else uses them.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the whole operator can be stopped from outside"))]
    pub fn stop_controller(&mut self, name: &str) {
        if let Some(stop) = self.stops.remove(name) {
            stop.cancel();
        }
    }

    fn share_finalizer(&self, runner: &mut Runner) {
        let CheckedController { kind, settings, name, .. } = &runner.controller;
        let Some(primaries) = runner.primaries().filter(|_| settings.finalizer.is_some()) else { return };
        let shares_it = |other: &CheckedController| {
            other.kind.same_resource(kind) && other.settings.finalizer == settings.finalizer
        };
        let others = self.process.controllers();
        let shared = others.iter().find(|other| shares_it(&other.runner.controller)).map(|it| &it.runner.cleanups);
        let cleanups = shared.unwrap_or(&runner.cleanups).clone();
        cleanups.lock().join(name.clone(), primaries.spec.clone());
        runner.cleanups = cleanups;
    }

    pub fn start_task(&mut self, task: Task, client: Client) {
        let (handle, turn) = (Handle::new(&self.process, client), self.turn(self.process.stop.clone()));
        self.work.spawn(async move {
            let may_begin = match task.needs_lease {
                true => turn.comes(&handle.client().0).await?,
                false => turn.stop.run_until_cancelled(turn.prepared.cancelled()).await.is_some(),
            };
            if may_begin { task.run(handle).await } else { Ok(()) }
        });
    }

    fn turn(&self, stop: CancellationToken) -> Turn {
        Turn { stop, prepared: self.prepared.clone(), watching: self.watching.clone(), term: self.term.clone() }
    }
}

/// The wait of a controller or a task until it may begin.
struct Turn {
    stop: CancellationToken,
    prepared: CancellationToken,
    watching: CancellationToken,
    term: Option<Arc<Term>>,
}

impl Turn {
    /// `false` if it is stopped first, or the Lease is lost.
    async fn comes(&self, client: &ClientState) -> Result<bool> {
        let wait = async {
            self.watching.cancelled().await;
            client.synced().await?;
            if let Some(term) = &self.term {
                term.lead(client).await?;
            }
            Ok(client.check_fence().is_ok())
        };
        self.stop.run_until_cancelled(wait).await.unwrap_or(Ok(false))
    }
}
