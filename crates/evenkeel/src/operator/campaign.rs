//! The task that carries out a candidate's moves on the Lease.

use super::{lease::Lease, process::Process, term::Term};
use crate::{
    cluster::{Connection, waiter::Waiter},
    env::{
        self, Happening, Telemetry,
        metrics::{Gauge, series},
    },
    model::Result,
};
use evenkeel_core::election::{Candidate, Fence, Move, Notice, Timings};
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(super) struct Campaign {
    lease: Lease,
    telemetry: Arc<Telemetry>,
    candidate: Candidate,
    /// Who holds the Lease, as far as this process knows. Empty if nobody does.
    pub holder: watch::Sender<String>,
    pub term: Arc<Term>,
    gauge: Gauge,
}

impl Campaign {
    pub fn new(connection: &Arc<Connection>, operator: &str, timings: Timings, fence: Arc<Fence>) -> Self {
        let lease = Lease::new(connection, operator, fence.lease.clone());
        Self {
            gauge: series(&connection.telemetry().metrics.leader, &[("name", fence.lease.name())]),
            telemetry: connection.transport.telemetry.clone(),
            term: Arc::new(Term::new(fence.clone(), timings.lease)),
            candidate: Candidate::new(lease.identity.clone(), timings, connection.sync_timeout, fence, env::now()),
            lease,
            holder: watch::Sender::default(),
        }
    }

    /// A standby goes on until the process stops, and a leader until `resign`. It fails when the Lease is lost.
    pub async fn run(mut self, process: Arc<Process>, resign: CancellationToken) -> Result<()> {
        tracing::info!(lease = %self.lease.key(), identity = self.lease.identity, "waiting to lead");
        let (elected, mut watch) = (self.term.elected.clone(), self.lease.watch()?);
        let enough = async {
            process.stop.cancelled().await;
            if elected.is_cancelled() {
                resign.cancelled().await;
            }
        };
        let ended = tokio::select! {
            biased;
            () = enough => None,
            result = self.follow_moves(&mut watch) => Some(result),
        };
        self.gauge.set(0.0);
        if let Some(result) = ended {
            self.term.fence.close();
            return result;
        }
        let positions = self.term.end(&process.clients(), &process.connection).await;
        self.candidate.resign(positions, env::now());
        self.follow_moves(&mut watch).await
    }

    async fn follow_moves(&mut self, watch: &mut Waiter) -> Result<()> {
        loop {
            let next = self.candidate.next(env::now(), env::wall_clock());
            self.pass_on_notices();
            let answer = match next {
                Move::Stop(result) => return result,
                Move::Wait(until) => {
                    if env::timeout_at(until, watch.changed()).await.is_ok() {
                        self.candidate.hear_of(watch.shown().as_ref().map(|lease| &lease.version), env::now());
                    }
                    continue;
                }
                Move::Read { deadline } => self.lease.read(deadline).await,
                Move::Write { write, deadline } => self.lease.write(write, deadline).await,
            };
            self.candidate.hear(answer, env::now());
        }
    }

    fn pass_on_notices(&mut self) {
        self.holder.send_replace(self.candidate.holder().into());
        for notice in self.candidate.notices.drain(..) {
            self.telemetry.emit(Happening::Election { lease: self.lease.key(), notice: &notice });
            if let Notice::Elected(inherited) = notice {
                self.gauge.set(1.0);
                self.term.begin(inherited);
            }
            self.term.has_verdict.cancel();
        }
    }
}
