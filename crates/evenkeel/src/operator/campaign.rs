//! The task that carries out a candidate's moves on the Lease.

use super::{process::Process, term::Term};
use crate::{
    client::named::Named,
    cluster::{Connection, waiter::Waiter},
    env::{
        self, Happening,
        metrics::{Gauge, series},
    },
    model::{Kind, Result, upstream::api::coordination::v1},
};
use evenkeel_core::election::{Answer, Candidate, Fence, Lease, Move, Notice, Timings, Write};
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(super) struct Campaign {
    lease: Named,
    identity: String,
    candidate: Candidate,
    /// Who holds the Lease, as far as this process knows. Empty if nobody does.
    pub holder: watch::Sender<String>,
    pub term: Arc<Term>,
    gauge: Gauge,
}

impl Campaign {
    pub fn new(connection: &Arc<Connection>, operator: &str, timings: Timings, fence: Arc<Fence>) -> Self {
        // New for each process, so that a restarted one never takes its predecessor's Lease for its own.
        let (host, mut random) = (env::host_name().unwrap_or_else(|| operator.into()), env::random());
        let identity = format!("{host}_{:016x}{:08x}", random.u64(..), random.u32(..));
        Self {
            gauge: series(&connection.telemetry().metrics.leader, &[("name", fence.lease.name())]),
            lease: Named::new(connection, operator, Kind::of::<v1::Lease>(), fence.lease.clone()),
            term: Arc::new(Term::new(fence.clone(), timings.lease)),
            candidate: Candidate::new(identity.clone(), timings, connection.sync_timeout, fence, env::now()),
            identity,
            holder: watch::Sender::default(),
        }
    }

    /// A standby goes on until the process stops, and a leader until `resign`. It fails when the Lease is lost.
    pub async fn run(mut self, process: Arc<Process>, resign: CancellationToken) -> Result<()> {
        tracing::info!(lease = %self.lease.key, identity = self.identity, "waiting to lead");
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
                Move::Read { deadline } => env::timeout_at(deadline, self.read()).await,
                Move::Write { write, deadline } => env::timeout_at(deadline, self.write(write)).await,
            };
            self.candidate
                .hear(answer.map_or(Answer::Silence, |answer| answer.unwrap_or_else(Answer::Failed)), env::now());
        }
    }

    async fn read(&self) -> Result<Answer> {
        Ok(Answer::Read(self.lease.get().await?.as_ref().map(Lease::parse)))
    }

    async fn write(&self, Write { over, patch }: Write) -> Result<Answer> {
        // A PUT would bring back a deleted Lease, whatever its condition.
        let stored = match over {
            Some(version) => self.lease.patch_over(version, patch).await?,
            None => self.lease.create(patch).await?,
        };
        Ok(Answer::Written(Lease::parse(&stored)))
    }

    fn pass_on_notices(&mut self) {
        self.holder.send_replace(self.candidate.holder().into());
        for notice in self.candidate.notices.drain(..) {
            self.lease
                .scope
                .transport()
                .telemetry
                .emit(Happening::Election { lease: &self.lease.key, notice: &notice });
            if let Notice::Elected(inherited) = notice {
                self.gauge.set(1.0);
                self.term.begin(inherited);
            }
            self.term.has_verdict.cancel();
        }
    }
}
