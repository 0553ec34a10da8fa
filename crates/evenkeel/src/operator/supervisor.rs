//! Starts and stops an operator's controllers and tasks, each when its turn has come.

use super::{
    abroad::Abroad,
    added::{Added, Addition},
    handle::Handle,
    process::Process,
    task::Task,
    term::Term,
};
use crate::{
    client::{Client, state::ClientState},
    controller::{checked::CheckedController, driver::Driver, meters::Meters, runner::Runner, tenancy::Tenancy},
    env::{self, Happening},
    model::{Error, Result},
};
use futures_util::{FutureExt, future::BoxFuture};
use std::{sync::Arc, time::Duration};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(super) struct Supervisor {
    process: Arc<Process>,
    /// Cancelled once the CRDs and the webhooks are in place, without which no cache can sync.
    pub prepared: CancellationToken,
    /// `None` without an election.
    pub term: Option<Arc<Term>>,
    /// Each turn that needs the term shares it. This one goes when the process stops.
    pub keeps_the_term: Option<Arc<DropGuard>>,
    pub grace: Duration,
    seats: Vec<Seat>,
    /// A part that fails stops the operator.
    pub work: JoinSet<Result<()>>,
}

/// What no other controller may share with one, until that has ended.
struct Seat {
    name: Arc<str>,
    /// `None` in another cluster.
    manager: Option<String>,
    ended: CancellationToken,
}

impl Supervisor {
    pub fn new(process: Arc<Process>, term: Option<Arc<Term>>, grace: Duration) -> Self {
        let (prepared, seats, work) = Default::default();
        let keeps_the_term = term.as_ref().map(|term| Arc::new(term.work_has_ended.clone().drop_guard()));
        Self { process, prepared, term, keeps_the_term, grace, seats, work }
    }

    /// Its metrics exist from now on. It begins once its caches have synced and this process leads.
    pub fn start_controller(&mut self, controller: CheckedController) -> Result<()> {
        self.take_seat(&controller, true)?;
        let tenancy = self.process.tenancy.clone().filter(|_| controller.settings.is_sharded);
        let mut turn = self.turn(self.process.stop.clone());
        // Its driver waits for buckets instead.
        if tenancy.is_some() {
            (turn.term, turn.keeps_the_term) = (None, None);
        }
        let driver = Driver::new(self.process.enrol(self.runner(controller, tenancy)?))?;
        self.process.controllers.lock().push(driver.inspector());
        self.work.spawn(async move {
            if turn.comes(&driver.runner.client).await? {
                driver.run(turn.stop).await;
            }
            Ok(())
        });
        Ok(())
    }

    fn runner(&self, controller: CheckedController, tenancy: Option<Arc<Tenancy>>) -> Result<Runner> {
        let Process { connection, fence, links, .. } = &*self.process;
        let fence = tenancy.as_ref().map(|tenancy| &tenancy.fences.member).or(fence.as_ref());
        let bare = ClientState::new(connection, controller.manager.clone()).behind(fence.cloned());
        let client = self.process.client_with(bare, &controller.needs)?;
        Ok(Runner::new(Arc::new(controller), client, links.clone()).sharded(tenancy))
    }

    /// Returns what frees it.
    fn take_seat(&mut self, controller: &CheckedController, is_at_home: bool) -> Result<CancellationToken> {
        let (name, manager) = (controller.name.clone(), is_at_home.then(|| controller.manager.clone()));
        self.seats.retain(|seat| !seat.ended.is_cancelled());
        if let Some(other) = self.seats.iter().find(|it| it.name == name || (is_at_home && it.manager == manager)) {
            return Err(Error::misuse(format!(
                "the controller {name:?} has the name or the field manager of {:?}; rename it, or remove that one first",
                other.name
            )));
        }
        let ended = CancellationToken::new();
        self.seats.push(Seat { name, manager, ended: ended.clone() });
        Ok(ended)
    }

    /// Nothing that befalls an added controller stops the operator.
    pub fn add(&mut self, Addition { controller, abroad, reply }: Addition) {
        let is_at_home = abroad.as_ref().is_none_or(|(_, venue)| venue.destination.cluster.is_none());
        let seat = self.check_finalizer(&controller, is_at_home).and_then(|()| self.take_seat(&controller, is_at_home));
        let added = seat.and_then(|ended| {
            let added = Added { name: controller.name.clone(), stop: self.process.stop.child_token(), ended };
            let (frees_the_seat, turn) = (added.ended.clone().drop_guard(), self.turn(added.stop.clone()));
            let service = match abroad {
                None => self.serve_at_home(controller, turn)?,
                Some((remote, venue)) => {
                    let abroad = Abroad { process: self.process.clone(), controller: controller.into(), remote, venue };
                    serve_abroad(abroad, turn).boxed()
                }
            };
            let until_removed = until_removed(self.process.clone(), added.clone(), self.grace, service);
            self.work.spawn(until_removed.map(|()| drop(frees_the_seat)).map(Ok));
            Ok(added)
        });
        let _ = reply.send(added);
    }

    fn check_finalizer(&self, added: &CheckedController, is_at_home: bool) -> Result<()> {
        let sharded = self.process.sharded_controllers();
        let other = sharded.iter().find(|it| is_at_home && it.runner.controller.shares_a_finalizer_with(added));
        other.map_or(Ok(()), |other| {
            let (name, other) = (&added.name, other.runner.name());
            Err(Error::misuse(format!("the controller {name:?} has the finalizer of the sharded {other:?}; rename it")))
        })
    }

    fn serve_at_home(&self, controller: CheckedController, turn: Turn) -> Result<BoxFuture<'static, Result<()>>> {
        let driver = Driver::new(self.process.enrol(self.runner(controller, None)?.added()))?;
        let shown = self.process.show(driver.inspector());
        Ok(Box::pin(async move {
            let (_shown, client) = (shown, driver.runner.client.clone());
            if turn.process.keep_trying(|| turn.comes(&client)).await {
                driver.run(turn.stop).await;
            }
            Ok(())
        }))
    }

    pub fn start_task(&mut self, task: Task, client: Client) {
        let (handle, mut turn) = (Handle::new(&self.process, client), self.turn(self.process.stop.clone()));
        turn.keeps_the_term.take_if(|_| !task.needs_lease);
        let prepared = self.prepared.clone();
        self.work.spawn(async move {
            let may_begin = match task.needs_lease {
                true => turn.comes(handle.client()).await?,
                false => turn.stop.run_until_cancelled(prepared.cancelled()).await.is_some(),
            };
            if may_begin { task.run(handle).await } else { Ok(()) }
        });
    }

    fn turn(&self, stop: CancellationToken) -> Turn {
        Turn {
            process: self.process.clone(),
            stop,
            term: self.term.clone(),
            keeps_the_term: self.keeps_the_term.clone(),
        }
    }
}

async fn serve_abroad(abroad: Abroad, turn: Turn) -> Result<()> {
    if let Some(term) = &turn.term
        && turn.stop.run_until_cancelled(term.elected.cancelled()).await.is_none()
    {
        return Ok(());
    }
    abroad.serve(&turn.stop).await
}

async fn until_removed(process: Arc<Process>, added: Added, grace: Duration, service: BoxFuture<'static, Result<()>>) {
    let telemetry = process.connection.telemetry();
    let out_of_grace = async {
        added.stop.cancelled().await;
        env::sleep(grace).await;
    };
    let result = tokio::select! {
        biased;
        result = service => result,
        () = out_of_grace => Ok(()),
    };
    if let Err(error) = &result {
        telemetry.emit(Happening::Setback { error, outcome: &format!("the controller {:?} has stopped", added.name) });
    }
    if !process.stop.is_cancelled() {
        Meters::remove(&telemetry.metrics, &added.name);
        telemetry.emit(Happening::Removed { controller: &added.name });
    }
}

/// The wait of a controller or a task until it may begin. It is dropped when that has ended.
struct Turn {
    process: Arc<Process>,
    stop: CancellationToken,
    term: Option<Arc<Term>>,
    keeps_the_term: Option<Arc<DropGuard>>,
}

impl Turn {
    /// `false` if it is stopped first, or the Lease is lost.
    async fn comes(&self, Client(client): &Client) -> Result<bool> {
        let wait = async {
            self.process.catch_up_with_namespaces().await?;
            self.term.iter().for_each(|term| term.inherit(&client.present()));
            client.synced().await?;
            if let Some(term) = &self.term {
                term.elected.cancelled().await;
                // The last leader may have served a namespace that this process has yet to hear of.
                if let Some(selected) = self.process.namespaces.as_ref().and_then(|it| it.selected.as_ref()) {
                    term.lead(&selected.0.present()).await?;
                    self.process.catch_up_with_namespaces().await?;
                }
                term.lead(&client.present()).await?;
            }
            Ok(self.term.is_none() || client.bare.check_fence().is_ok())
        };
        self.stop.run_until_cancelled(wait).await.unwrap_or(Ok(false))
    }
}
