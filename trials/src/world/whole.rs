//! The parts of the world on one clock, and the upsets that reach across them.

use super::{cluster::Cluster, meddler::meddle, network::Network, process::Process};
use crate::{
    model::{
        dice::Dice,
        history::ProcessId,
        plan::{Meddling, Upset},
    },
    operator::{Actor, Stage},
};
use evenkeel::{Error, ErrorKind};
use evenkeel_test::simulated::Snapshot;
use fastrand::Rng;
use std::{sync::Arc, time::Duration};

const SHORTEST_STEP: Duration = Duration::from_millis(1);
const LONGEST_UPSET: Duration = Duration::from_secs(12);

pub struct World {
    stage: Arc<Stage>,
    random: Rng,
    cluster: Cluster,
    network: Network,
    processes: Vec<Process>,
    backup: Option<Snapshot>,
    /// When the history is next to be compacted.
    compaction: Option<Duration>,
    /// It grows while nothing moves.
    step: Duration,
    pub now: Duration,
    /// Why a process ended, if that was for nothing that the day did to it.
    pub crash: Option<Error>,
}

impl World {
    pub fn new(stage: Arc<Stage>, mut random: Rng) -> Self {
        let (cluster, network) =
            (Cluster::new(random.u64(..), stage.clone()), Network::new(stage.clone(), random.fork()));
        let (processes, backup, compaction, now, crash) = Default::default();
        Self { stage, random, cluster, network, processes, backup, compaction, step: SHORTEST_STEP, now, crash }
    }

    /// A process's requests leave at the end of a step, so `longest_step` is how late they may be.
    pub fn run_for(&mut self, span: Duration, longest_step: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.replace_processes();
            if self.compaction.take_if(|due| *due <= self.now).is_some() {
                self.cluster.server.compact();
            }
            let has_moved = self.network.carry(&mut self.cluster, self.now);
            self.step = if has_moved { SHORTEST_STEP } else { (self.step * 2).min(longest_step) };
            let next =
                self.network.next_due().unwrap_or(end).min(end).clamp(self.now + SHORTEST_STEP, self.now + self.step);
            self.processes.iter_mut().for_each(|process| process.run(self.now, next - self.now));
            self.now = next;
            self.stage.history.lock().time = next;
        }
    }

    /// As a Deployment would.
    fn replace_processes(&mut self) {
        self.processes.retain(|process| {
            let Some(exit) = process.exit() else { return true };
            self.stage.history.lock().note(format_args!("p{} EXITS: {exit:?}", process.id));
            self.crash = self.crash.take().or(exit.err().filter(|error| error.kind() != ErrorKind::NotLeader));
            false
        });
        while self.processes.len() < if self.stage.plan.is_elected { 2 } else { 1 } {
            let actor = {
                let history = &mut *self.stage.history.lock();
                let process = history.starts.len();
                let started = history.note(format_args!("p{process} STARTS"));
                history.starts.push(started);
                Actor { stage: self.stage.clone(), process }
            };
            let (seed, skew) = (self.random.u64(..), self.random.span(Duration::from_hours(1)));
            self.processes.push(Process::start(&actor, self.network.socket(actor.clone()), seed, self.now, skew));
        }
    }

    pub fn meddle(&mut self, meddling: Meddling) {
        meddle(meddling, &mut self.cluster, &self.stage, &mut self.random);
    }

    pub fn upset(&mut self, upset: Upset) {
        self.replace_processes();
        let (until, victim) = (self.now + self.random.span(LONGEST_UPSET), self.random.usize(..self.processes.len()));
        let id = self.processes[victim].id;
        self.stage.history.lock().note(format_args!("UPSET: {upset:?}, perhaps of p{id} and until {until:?}"));
        match upset {
            Upset::StallWatches | Upset::CutWatches | Upset::MuteWatches | Upset::Gap => {
                self.upset_watches(upset, until)
            }
            Upset::LaggingServer => {
                let revision = self.network.lag.map_or(self.cluster.server.revision(), |(revision, _)| revision);
                self.network.lag = Some((revision, until));
            }
            Upset::Restart => {
                self.cluster.restart();
                self.lose_the_server();
            }
            Upset::Restore => match self.backup.take() {
                None => self.backup = Some(self.cluster.server.backup()),
                Some(backup) => {
                    self.cluster.restore(&backup);
                    self.lose_the_server();
                }
            },
            Upset::Partition => {
                self.network.partitions.insert(id, until);
                let streams = self.network.streams.iter_mut().filter(|stream| stream.process == id);
                streams.for_each(|stream| stream.stalled_until = stream.stalled_until.max(until));
            }
            Upset::Pause => self.processes[victim].paused_until = until,
            Upset::Kill => drop(self.processes.remove(victim)),
            Upset::Stop => self.processes[victim].is_stopping = true,
        }
    }

    fn upset_watches(&mut self, upset: Upset, until: Duration) {
        for stream in self.network.streams.iter_mut().filter(|_| !self.random.one_in(3)) {
            match upset {
                Upset::CutWatches => stream.breaks_at = Some(self.now),
                Upset::MuteWatches => stream.stalled_until = Duration::MAX,
                Upset::Gap => (stream.stalled_until, stream.breaks_at) = (Duration::MAX, Some(until)),
                _ => stream.stalled_until = stream.stalled_until.max(until),
            }
        }
        if upset == Upset::Gap {
            self.compaction = Some(until);
        }
    }

    fn lose_the_server(&mut self) {
        self.network.lag = None;
        self.network.streams.iter_mut().for_each(|stream| stream.breaks_at = Some(self.now));
    }

    /// The processes, once no packet is on its way and none of them is paused or stopping.
    pub fn undisturbed(&self) -> Option<Vec<ProcessId>> {
        let all_at_work = self.processes.iter().all(|process| process.is_at_work(self.now));
        (all_at_work && self.network.is_idle()).then(|| self.processes.iter().map(|process| process.id).collect())
    }

    pub fn unmodelled(&self) -> &[String] {
        self.cluster.server.unmodelled()
    }
}
