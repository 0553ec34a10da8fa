//! Real candidates against a model Lease, with pauses, crashes, deletions, clocks at different rates, and requests
//! that are slow, lost, or land after their sender has given up.

use super::candidate::{Candidate, Move, Standing, Term, Timings};
use crate::model::{Version, seeds::for_each_seed};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);

#[derive(Clone)]
enum Request {
    Read,
    Claim { holder: String, over: Option<Version> },
}

enum Answer {
    Read(Option<Term>),
    Claimed(Term),
    Conflict,
}

struct Process {
    identity: String,
    candidate: Candidate,
    /// Its own clock, which goes on while it is paused.
    now: Instant,
    rate: f64,
    paused_for: u32,
    seen: Option<Version>,
    /// The serial number of the request that it waits for, and when that was sent.
    waiting: Option<(u64, Instant)>,
}

struct World {
    random: fastrand::Rng,
    lease: Option<Term>,
    serial: u64,
    processes: Vec<Process>,
    requests: Vec<(u64, Request)>,
    answers: Vec<(u64, Answer)>,
}

impl World {
    fn spawn(&mut self) -> Process {
        self.serial += 1;
        let (identity, now) = (format!("p{}", self.serial), Instant::now());
        let candidate = Candidate::new(identity.clone(), Timings::default(), now);
        // The lease is 1.5 times the renew deadline, and the rates differ by less than that.
        let rate = 0.85 + 0.3 * self.random.f64();
        Process { identity, candidate, now, rate, paused_for: 0, seen: None, waiting: None }
    }

    fn serve(&mut self, request: Request) -> Answer {
        let Request::Claim { holder, over } = request else { return Answer::Read(self.lease.clone()) };
        if over.as_ref() != self.lease.as_ref().map(|term| &term.version) {
            return Answer::Conflict;
        }
        self.serial += 1;
        let term = Term { version: Version::numbered(self.serial.into()), holder, duration: Timings::default().lease };
        Answer::Claimed(self.lease.insert(term).clone())
    }

    fn drive(&mut self, index: usize) {
        let Process { identity, candidate, now, seen, waiting, .. } = &mut self.processes[index];
        if let Some((serial, sent)) = *waiting {
            let answer = self.answers.iter().position(|(to, _)| *to == serial).map(|at| self.answers.swap_remove(at).1);
            match answer {
                Some(Answer::Read(term)) => {
                    *seen = term.as_ref().map(|term| term.version.clone());
                    candidate.read(term, *now);
                }
                Some(Answer::Claimed(term)) => {
                    *seen = Some(term.version.clone());
                    candidate.claimed(term, sent, *now);
                }
                Some(Answer::Conflict) => candidate.failed(true, *now),
                None if *now - sent > Timings::default().renew / 2 => candidate.failed(false, *now),
                None => return,
            }
            *waiting = None;
        }
        if candidate.standing(*now) == Standing::Lost {
            self.processes[index] = self.spawn();
            return;
        }
        if self.random.u8(..20) == 0 {
            candidate.hear_of(self.lease.as_ref().map(|term| &term.version), *now);
        }
        let request = match candidate.next(*now) {
            Move::Wait(_) => return,
            Move::Read => Request::Read,
            Move::Claim => Request::Claim { holder: identity.clone(), over: seen.clone() },
        };
        self.serial += 1;
        *waiting = Some((self.serial, *now));
        self.requests.push((self.serial, request));
    }

    /// A process that has not seen the holder cannot know of it. So this waits until all have, and none starts after it.
    fn delete_lease(&mut self) {
        let version = self.lease.as_ref().map(|term| &term.version);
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
                5..25 if trouble > 0 => self.delete_lease(),
                _ => self.drive(index),
            }
        }
        let mut leaders = self.processes.iter_mut().filter_map(|process| {
            matches!(process.candidate.standing(process.now), Standing::Leading { .. }).then_some(&process.identity)
        });
        let leader = leaders.next();
        assert_eq!(leaders.next(), None, "G9: it leads beside {leader:?}");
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
        assert!(leader.is_some(), "G8: nobody leads");
        assert!((0..300).all(|_| world.tick(0) == leader), "the Lease changed hands without a cause");
    });
}
