//! The task that carries out a member's moves on the Lease, and moves its buckets in and out of the controllers.

use super::{lease::Lease, process::Process, stage::Stage, succession, term::Term};
use crate::{
    cluster::{Connection, waiter::Waiter},
    controller::tenancy::Tenancy,
    env::{
        self, Happening, Signal,
        metrics::{Gauge, series},
    },
    model::{Error, Key, Result, shard::Buckets},
};
use evenkeel_core::{
    election::{Move, Positions, Timings},
    sharding::{Fences, Member, Notice, Terms},
};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(super) struct Sharing {
    lease: Lease,
    member: Mutex<Member>,
    pub tenancy: Arc<Tenancy>,
    pub term: Arc<Term>,
    /// Who runs what is not sharded, as far as this process knows.
    pub leader: watch::Sender<String>,
    /// How long its relists may keep failing before it gives way.
    patience: Duration,
    /// The member has been told something that may call for a write.
    told: Signal,
    /// It has made a move, or heard an answer.
    moved: Signal,
    leads: Gauge,
    buckets: Gauge,
    replicas: Gauge,
}

/// What goes on beside the moves.
#[derive(Default)]
struct Chores<'a> {
    arriving: FuturesUnordered<BoxFuture<'a, Result<u64>>>,
    parting: FuturesUnordered<BoxFuture<'a, (Buckets, Positions)>>,
}

impl Sharing {
    pub fn new(connection: &Arc<Connection>, operator: &str, key: Key, timings: Timings, terms: Terms) -> Self {
        let (lease, fences) =
            (Lease::new(connection, operator, key.clone()), Arc::new(Fences::new(connection.id, &key)));
        let (who, patience) = ((lease.identity.clone(), terms), (timings, connection.sync_timeout));
        let (metrics, labels) = (&connection.telemetry().metrics, [("name", key.name())]);
        let term = Arc::new(Term::new(fences.leader.clone(), timings.lease));
        // It joins only once its caches have synced, so they do not wait for it.
        term.has_verdict.cancel();
        Self {
            member: Mutex::new(Member::new(who, patience, fences.clone(), env::random(), env::now())),
            tenancy: Arc::new(Tenancy::new(lease.identity.clone(), fences)),
            leader: watch::Sender::default(),
            patience: timings.lease,
            told: Signal::default(),
            moved: Signal::default(),
            leads: series(&metrics.leader, &labels),
            buckets: series(&metrics.shard_buckets, &labels),
            replicas: series(&metrics.shard_replicas, &labels),
            lease,
            term,
        }
    }

    /// It goes on until `resign`, and fails when it has lost its buckets.
    pub async fn run(self, process: Arc<Process>, resign: CancellationToken) -> Result<()> {
        let synced = process.progress.wait(|stage| matches!(stage, Stage::Started).then_some(()));
        if process.stop.run_until_cancelled(synced).await.is_none() {
            return Ok(());
        }
        tracing::info!(lease = %self.lease.key(), identity = self.lease.identity, "joining the replicas that shard");
        let (mut watch, mut failure) = (self.lease.watch_whole()?, None);
        let result = tokio::select! {
            biased;
            result = self.tend(&process, &resign, &mut failure) => result,
            result = self.follow_moves(&mut watch) => result,
        };
        self.tenancy.fences.close_all();
        self.pass_on(&process, &mut Chores::default());
        [&self.leads, &self.buckets].into_iter().for_each(|gauge| _ = gauge.set(0.0));
        failure.map_or(result, Err)
    }

    async fn follow_moves(&self, watch: &mut Waiter) -> Result<()> {
        let mut told = self.told.hearer();
        loop {
            let next = self.member.lock().next(env::now(), env::wall_clock());
            self.moved.raise();
            match next {
                Move::Stop(result) => return result,
                Move::Wait(until) => tokio::select! {
                    biased;
                    () = watch.changed() => self.member.lock().hear_of(self.lease.shown_by(watch), env::now()),
                    _ = env::timeout_at(until, told.raised()) => {}
                },
                Move::Read { deadline } => {
                    let answer = self.lease.read(deadline).await;
                    self.member.lock().hear(answer, env::now());
                }
                Move::Write { write, deadline } => {
                    let answer = self.lease.write(write, deadline).await;
                    self.member.lock().hear(answer, env::now());
                }
            }
        }
    }

    /// Never returns. If the caches cannot catch up, it stops the process and says why in `failure`.
    async fn tend(&self, process: &Process, resign: &CancellationToken, failure: &mut Option<Error>) -> Result<()> {
        let (mut moved, mut vacated, mut chores) =
            (self.moved.hearer(), self.tenancy.vacated.hearer(), Chores::default());
        let (mut is_leaving, mut has_stepped_down, mut has_ended, mut has_resigned) = (false, false, false, false);
        loop {
            self.pass_on(process, &mut chores);
            // Only now, so that the buckets which were vacated last have their positions too.
            if has_ended && chores.parting.is_empty() && !std::mem::replace(&mut has_resigned, true) {
                self.tell(|member| member.resign(env::now()));
            }
            tokio::select! {
                biased;
                () = process.stop.cancelled(), if !is_leaving => {
                    is_leaving = true;
                    self.tell(Member::leave);
                }
                () = self.term.work_has_ended.cancelled(), if !has_stepped_down => {
                    has_stepped_down = true;
                    self.leads.set(0.0);
                    self.tell(Member::step_down);
                }
                Some((buckets, watches)) = chores.parting.next() => self.tell(|member| member.drained(buckets, watches)),
                Some(batch) = chores.arriving.next(), if !is_leaving => match batch {
                    Ok(batch) => self.member.lock().caught_up(batch),
                    Err(error) => {
                        *failure = Some(error);
                        process.stop.cancel();
                    }
                },
                () = resign.cancelled(), if !has_ended => has_ended = true,
                () = moved.raised() => {}
                () = vacated.raised() => {}
            }
        }
    }

    fn tell(&self, news: impl FnOnce(&mut Member)) {
        news(&mut self.member.lock());
        self.told.raise();
    }

    /// Brings the controllers, the metrics and the log up to what the member has decided.
    fn pass_on<'a>(&'a self, process: &'a Process, chores: &mut Chores<'a>) {
        let mut member = self.member.lock();
        let (serving, replicas) = (member.serving(), member.replicas());
        self.buckets.set(serving.len() as f64);
        self.replicas.set(replicas.len() as f64);
        self.leader.send_replace(member.leader().into());
        let has_changed = self.tenancy.serve(serving, replicas);
        let drained = member.draining() - self.tenancy.occupied();
        if !drained.is_empty() {
            member.close(drained);
            chores.parting.push(succession::positions(process).map(move |watches| (drained, watches)).boxed());
        }
        let notices = std::mem::take(&mut member.notices);
        drop(member);
        if has_changed {
            process.sharded_controllers().iter().for_each(|controller| controller.follow_buckets());
        }
        for notice in notices {
            process.connection.telemetry().emit(Happening::Sharding { lease: self.lease.key(), notice: &notice });
            match notice {
                Notice::Arrived { batch, watches, .. } => chores.arriving.push(Box::pin(async move {
                    succession::catch_up(process, &watches, self.patience).await.map(|()| batch)
                })),
                Notice::Elected => {
                    self.leads.set(1.0);
                    self.term.begin(Positions::default());
                }
                Notice::Waiting(_) | Notice::Disagrees(_) | Notice::Failing(_) | Notice::Left => {}
            }
        }
    }
}
