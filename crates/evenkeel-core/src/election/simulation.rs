//! Real candidates against a model Lease, with pauses, crashes, resignations, deletions, clocks at different rates, and requests
//! that are slow, lost, or land after their sender has given up.

use super::{Answer, Candidate, Fence, Lease, Move, Timings, Write};
use crate::{
    model::{ClusterId, Error, ErrorKind, Version, upstream::jiff::Timestamp},
    testing::seeds::for_each_seed,
};
use serde_json::json;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const TICK: Duration = Duration::from_millis(100);

struct Process {
    identity: String,
    candidate: Candidate,
    fence: Arc<Fence>,
    /// Its own clock, which goes on while it is paused.
    now: Instant,
    rate: f64,
    paused_for: u32,
    seen: Option<Version>,
    /// The serial number of the request that it waits for, and that request's deadline.
    waiting: Option<(u64, Instant)>,
}

struct World {
    random: fastrand::Rng,
    lease: Option<Lease>,
    serial: u64,
    processes: Vec<Process>,
    /// `None` is a read.
    requests: Vec<(u64, Option<Write>)>,
    answers: Vec<(u64, Answer)>,
}

impl World {
    fn spawn(&mut self) -> Process {
        self.serial += 1;
        let (identity, now) = (format!("p{}", self.serial), Instant::now());
        let fence = Arc::new(Fence::new(ClusterId(0), "lease".into()));
        let candidate = Candidate::new(identity.clone(), Timings::default(), Duration::MAX, fence.clone(), now);
        // The lease is 1.5 times the renew deadline, and the rates differ by less than that.
        let rate = 0.85 + 0.3 * self.random.f64();
        Process { identity, candidate, fence, now, rate, paused_for: 0, seen: None, waiting: None }
    }

    fn serve(&mut self, request: Option<Write>) -> Answer {
        let Some(Write { over, patch }) = request else { return Answer::Read(self.lease.clone()) };
        if over.as_ref() != self.lease.as_ref().map(|lease| &lease.version) {
            return Answer::Failed(Error::new(ErrorKind::Conflict, "it has changed"));
        }
        self.serial += 1;
        let stored = json!({"metadata": {"resourceVersion": self.serial.to_string()}, "spec": patch["spec"]});
        Answer::Written(self.lease.insert(Lease::parse(&stored)).clone())
    }

    /// Carries one process's messages.
    fn deliver(&mut self, index: usize) {
        let Process { candidate, now, seen, waiting, .. } = &mut self.processes[index];
        if let Some((serial, deadline)) = *waiting {
            let answer = self.answers.iter().position(|(to, _)| *to == serial).map(|at| self.answers.swap_remove(at).1);
            let Some(answer) = answer.or((*now > deadline).then_some(Answer::Silence)) else { return };
            match &answer {
                Answer::Read(lease) => *seen = lease.as_ref().map(|lease| lease.version.clone()),
                Answer::Written(lease) => *seen = Some(lease.version.clone()),
                _ => {}
            }
            candidate.hear(answer, *now);
            *waiting = None;
        }
        if self.random.u8(..20) == 0 {
            candidate.hear_of(self.lease.as_ref().map(|lease| &lease.version), *now);
        }
        let (request, deadline) = match candidate.next(*now, Timestamp::UNIX_EPOCH) {
            Move::Wait(_) => return,
            Move::Read { deadline } => (None, deadline),
            Move::Write { write, deadline } => (Some(write), deadline),
            Move::Stop(_) => return self.processes[index] = self.spawn(),
        };
        self.serial += 1;
        *waiting = Some((self.serial, deadline));
        self.requests.push((self.serial, request));
    }

    /// A process that has not seen the holder cannot know of it. So this waits until all have, and none starts after it.
    fn delete_lease(&mut self) {
        let version = self.lease.as_ref().map(|lease| &lease.version);
        if self.requests.is_empty()
            && self.processes.iter().all(|it| it.waiting.is_none() && it.seen.as_ref() == version)
        {
            self.lease = None;
        }
    }

    /// `trouble` is how many requests in a hundred are held up at each tick.
    fn tick(&mut self, trouble: u8) -> Option<String> {
        for (serial, request) in std::mem::take(&mut self.requests) {
            if self.random.u8(..100) < trouble {
                self.requests.push((serial, request));
            } else {
                let answer = self.serve(request);
                self.answers.extend((self.random.u8(..250) >= trouble).then_some((serial, answer)));
            }
        }
        for index in 0..self.processes.len() {
            let process = &mut self.processes[index];
            process.now += TICK.mul_f64(process.rate);
            match self.random.u16(..1500) {
                _ if process.paused_for > 0 => process.paused_for -= 1,
                0..4 if trouble > 0 => process.paused_for = self.random.u32(..300),
                4 if trouble > 0 && self.lease.is_some() => self.processes[index] = self.spawn(),
                25 if trouble > 0 && self.lease.is_some() => {
                    process.candidate.resign(Default::default(), process.now);
                    (process.waiting, process.seen) = (None, None);
                }
                5..25 if trouble > 0 => self.delete_lease(),
                _ => self.deliver(index),
            }
        }
        let leading = self.processes.iter().filter(|process| process.fence.check(process.now).is_ok());
        let mut leaders = leading.map(|process| &process.identity);
        let leader = leaders.next();
        assert_eq!(leaders.next(), None, "it leads beside {leader:?}");
        leader.cloned()
    }
}

#[test]
fn there_are_never_two_leaders_and_one_stays_once_the_trouble_ends() {
    for_each_seed(200, |random| {
        let (processes, requests, answers) = Default::default();
        let mut world = World { random, lease: None, serial: 0, processes, requests, answers };
        world.processes = (0..3).map(|_| world.spawn()).collect();
        for _ in 0..10 {
            let trouble = [1, 30, 90, 99][world.random.usize(..4)];
            (0..300).for_each(|_| drop(world.tick(trouble)));
        }
        // The longest pause, a request's deadline, and a lease by the slowest clock.
        let leader = (0..600).map(|_| world.tick(0)).last().flatten();
        assert!(leader.is_some(), "nobody leads");
        assert!((0..300).all(|_| world.tick(0) == leader), "the Lease changed hands without a cause");
    });
}
