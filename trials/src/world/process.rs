//! One process of the operator. It has a runtime and a clock of its own, so it can be paused, and killed with no farewell.

use super::{cluster::DAWN, network::Socket};
use crate::{
    model::history::ProcessId,
    operator::{Actor, operator, options},
};
use evenkeel::{
    Error, Handle,
    simulation::{Simulation, Suspended},
};
use futures_util::FutureExt;
use k8s_openapi::jiff::Timestamp;
use std::{sync::Arc, time::Duration};
use tokio::runtime::{Builder, Runtime};

pub struct Process {
    pub id: ProcessId,
    pub paused_until: Duration,
    pub is_stopping: bool,
    /// The time of day up to which it has run.
    clock: Duration,
    handle: Handle,
    simulation: Option<Suspended>,
    runtime: Runtime,
}

impl Process {
    /// `skew` is how far its wall clock is ahead.
    pub fn start(actor: &Actor, socket: Socket, seed: u64, now: Duration, skew: Duration) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().expect("it needs no I/O");
        let (socket, time) = (Arc::new(socket), Timestamp::UNIX_EPOCH + DAWN + now + skew);
        let (handle, simulation) = runtime.block_on(async {
            let simulation = Simulation::enter(seed, time, move |_| socket.clone());
            let handle = operator(actor).start(options(&actor.stage.plan)).await.expect("the declarations are sound");
            (handle, Some(simulation.suspend()))
        });
        Self { id: actor.process, paused_until: now, is_stopping: false, clock: now, handle, simulation, runtime }
    }

    /// Lets it run from `now` for `span`. After a pause it first finds that its clock has jumped.
    pub fn run(&mut self, now: Duration, span: Duration) {
        if self.paused_until > now {
            return;
        }
        let missed = now - std::mem::replace(&mut self.clock, now + span);
        let simulation = self.simulation.take().map(Suspended::resume);
        self.runtime.block_on(async {
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            if self.is_stopping {
                drop(self.handle.stop());
            }
            tokio::time::sleep(span).await;
        });
        self.simulation = simulation.map(Simulation::suspend);
    }

    /// How it ended, if it has.
    pub fn exit(&self) -> Option<Result<(), Error>> {
        self.handle.join().now_or_never()
    }

    pub fn is_at_work(&self, now: Duration) -> bool {
        self.paused_until <= now && !self.is_stopping
    }
}
