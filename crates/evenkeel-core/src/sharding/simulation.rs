//! Real members against a model Lease, with joins, stops, kills, pauses, partitions, deletions, clocks at different rates,
//! and requests that are slow, lost, or land after their sender has given up. A replica that does not shard competes too.

use super::{Fences, Member, Notice, Terms};
use crate::{
    election::{Answer, Candidate, Fence, Lease, Move, Positions, Timings, Write},
    model::{
        ClusterId, Error, ErrorKind, Key,
        shard::{BUCKETS, Buckets, bucket_of},
        upstream::jiff::Timestamp,
    },
    testing::seeds::for_each_seed,
};
use serde_json::json;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const WATCH: &str = "objects";

enum Role {
    Sharding(Box<Member>, Arc<Fences>),
    Whole(Box<Candidate>, Arc<Fence>),
}

struct Process {
    role: Role,
    /// Its own clock, which goes on while it is paused.
    now: Instant,
    rate: f64,
    paused_for: u32,
    cut_off_for: u32,
    /// The serial number of the request that it waits for, and that request's deadline.
    waiting: Option<(u64, Instant)>,
    has_read: bool,
    is_stopping: bool,
    /// The version of the objects that its cache has reached.
    position: u128,
    /// Each batch, with the version that it must reach.
    arriving: Vec<(u64, u128)>,
    running: Buckets,
}

struct World {
    random: fastrand::Rng,
    /// A request takes this long, so only one write of the Lease can succeed in it.
    tick: Duration,
    lease: Option<Lease>,
    /// Earlier versions of it, which a watch may show late.
    history: Vec<Option<Lease>>,
    serial: u64,
    processes: Vec<Process>,
    /// `None` is a read.
    requests: Vec<(u64, Option<Write>)>,
    answers: Vec<(u64, Answer)>,
    /// The version of the objects, and of each bucket's last write.
    version: u128,
    written: Vec<u128>,
}

impl Process {
    fn member(&mut self) -> Option<&mut Member> {
        if let Role::Sharding(member, _) = &mut self.role { Some(member) } else { None }
    }

    /// Where it may start a run or go on with one, and whether it may do what is not sharded.
    fn may_work(&self) -> (Buckets, bool) {
        let is_open = |fence: &Fence| fence.is_open(self.now);
        match &self.role {
            Role::Whole(_, fence) => (if is_open(fence) { Buckets::ALL } else { Buckets::NONE }, is_open(fence)),
            Role::Sharding(member, fences) if is_open(&fences.member) => {
                ((member.serving() | self.running), is_open(&fences.leader))
            }
            Role::Sharding(_, fences) => (Buckets::NONE, is_open(&fences.leader)),
        }
    }
}

impl World {
    fn new(random: fastrand::Rng, tick: Duration) -> Self {
        let (lease, history, serial, processes, requests, answers, version) = Default::default();
        Self { random, tick, lease, history, serial, processes, requests, answers, version, written: vec![0; BUCKETS] }
    }

    fn spawn(&mut self, shards: bool) {
        self.serial += 1;
        let (identity, now, lease) = (format!("p{}", self.serial), Instant::now(), Key::from("lease"));
        let role = if shards {
            let fences = Arc::new(Fences::new(ClusterId(0), &lease));
            let (who, timings) =
                ((identity, Terms::new(Vec::new(), String::new())), (Timings::default(), Duration::MAX));
            Role::Sharding(Box::new(Member::new(who, timings, fences.clone(), self.random.fork(), now)), fences)
        } else {
            let fence = Arc::new(Fence::new(ClusterId(0), lease));
            Role::Whole(
                Box::new(Candidate::new(identity, Timings::default(), Duration::MAX, fence.clone(), now)),
                fence,
            )
        };
        // The lease is 1.5 times the renew deadline, and the rates differ by less than that.
        let rate = 0.85 + 0.3 * self.random.f64();
        let (paused_for, cut_off_for, waiting, has_read, is_stopping, position, arriving, running) = Default::default();
        self.processes.push(Process {
            role,
            now,
            rate,
            paused_for,
            cut_off_for,
            waiting,
            has_read,
            is_stopping,
            position,
            arriving,
            running,
        });
    }

    fn serve(&mut self, request: Option<Write>) -> Answer {
        let Some(Write { over, mut patch }) = request else { return Answer::Read(self.lease.clone()) };
        if over.as_ref() != self.lease.as_ref().map(|lease| &lease.version) {
            return Answer::Failed(Error::new(ErrorKind::Conflict, "it has changed"));
        }
        self.serial += 1;
        patch["metadata"]["resourceVersion"] = json!(self.serial.to_string());
        self.history.push(self.lease.replace(Lease::parse(&patch)));
        Answer::Written(Lease::parse(&patch))
    }

    /// Carries one process's messages. Says whether it has ended.
    fn deliver(&mut self, index: usize, trouble: u8) -> bool {
        let Process { role, now, waiting, has_read, cut_off_for, .. } = &mut self.processes[index];
        if let Some((serial, deadline)) = *waiting {
            let answer = self.answers.iter().position(|(to, _)| *to == serial).map(|at| self.answers.swap_remove(at).1);
            let Some(answer) = answer.or((*now > deadline).then_some(Answer::Silence)) else { return false };
            *has_read |= matches!(&answer, Answer::Read(Some(_)) | Answer::Written(_));
            match role {
                Role::Sharding(member, _) => member.hear(answer, *now),
                Role::Whole(candidate, _) => candidate.hear(answer, *now),
            }
            *waiting = None;
        }
        let next = match role {
            Role::Sharding(member, _) => {
                let late =
                    self.history.iter().rev().nth(self.random.usize(..8)).filter(|_| self.random.u8(..100) < trouble);
                if *cut_off_for == 0 && self.random.bool() {
                    member.hear_of(late.unwrap_or(&self.lease).clone(), *now);
                }
                member.next(*now, Timestamp::UNIX_EPOCH)
            }
            Role::Whole(candidate, _) => candidate.next(*now, Timestamp::UNIX_EPOCH),
        };
        let (request, deadline) = match next {
            Move::Wait(_) => return false,
            Move::Read { deadline } => (None, deadline),
            Move::Write { write, deadline } => (Some(write), deadline),
            Move::Stop(_) => return true,
        };
        self.serial += 1;
        *waiting = Some((self.serial, deadline));
        self.requests.extend((*cut_off_for == 0).then_some((self.serial, request)));
        false
    }

    /// One process's caches, and its runs, of which each writes once as it ends.
    fn work(&mut self, index: usize) {
        let Process { role, now, position, arriving, running, is_stopping, .. } = &mut self.processes[index];
        let Role::Sharding(member, fences) = role else { return };
        for notice in std::mem::take(&mut member.notices) {
            if let Notice::Arrived { batch, watches, .. } = notice {
                arriving.push((batch, watches.get(WATCH).unwrap_or(self.version)));
            }
        }
        *position = self.version.min(*position + self.random.u128(..4));
        if let Some((_, wanted)) = arriving.first().filter(|_| self.random.u8(..3) == 0) {
            *position = (*position).max(*wanted);
        }
        arriving.extract_if(.., |(_, wanted)| *wanted <= *position).for_each(|(batch, _)| member.caught_up(batch));

        for bucket in running.iter().filter(|_| self.random.u8(..3) > 0) {
            *running = *running - Buckets::from_iter([bucket]);
            if fences.buckets[bucket].is_open(*now) {
                self.version += 1;
                (self.written[bucket], *position) = (self.version, self.version);
            }
        }
        for bucket in [(); 6].map(|()| self.random.usize(..BUCKETS)) {
            if member.serving().contains(bucket) && fences.buckets[bucket].is_open(*now) {
                assert!(*position >= self.written[bucket], "a run sees a world older than its bucket's writes");
                *running = *running | Buckets::from_iter([bucket]);
            }
        }
        let drained = member.draining() - *running;
        if !drained.is_empty() {
            let mut watches = Positions::default();
            (self.random.u8(..8) > 0).then(|| watches.insert(WATCH.into(), *position));
            member.close(drained);
            member.drained(drained, watches);
        }
        if *is_stopping && self.random.bool() {
            member.step_down();
        }
        if *is_stopping && running.is_empty() {
            member.resign(*now);
        }
    }

    fn stop(&mut self, index: usize) {
        let process = &mut self.processes[index];
        process.is_stopping = true;
        match &mut process.role {
            Role::Sharding(member, _) => member.leave(),
            Role::Whole(candidate, _) => {
                candidate.resign(Positions::default(), process.now);
                process.waiting = None;
            }
        }
    }

    /// A process that has not seen the Lease held cannot know of its holders. So this waits until all have, and none starts
    /// while it is gone.
    fn delete_lease(&mut self) {
        let knows = |it: &Process| match &it.role {
            Role::Sharding(member, _) => it.has_read && member.has_seen_it_held(),
            Role::Whole(candidate, _) => it.has_read && !candidate.holder().is_empty(),
        };
        if self.requests.is_empty() && self.answers.is_empty() && self.processes.iter().all(knows) {
            self.history.push(self.lease.take());
        }
    }

    fn disturb(&mut self, may_not_shard: bool) {
        let (count, event) = (self.processes.len(), self.random.u8(..120));
        let victim = self.random.usize(..count.max(1));
        match event {
            0..3 if count < 5 && self.lease.is_some() => self.spawn(!(may_not_shard && event == 0)),
            _ if count == 0 => {}
            3 => drop(self.processes.remove(victim)),
            4 | 5 => self.stop(victim),
            6 => self.processes[victim].paused_for = self.random.u32(..100),
            7 => self.processes[victim].cut_off_for = self.random.u32(..100),
            8..11 => self.delete_lease(),
            _ => {}
        }
    }

    /// `trouble` is how many requests in a hundred are held up at each tick. Returns what each process may work on.
    fn tick(&mut self, trouble: u8) -> Vec<Buckets> {
        self.answers.retain(|(to, _)| self.processes.iter().any(|it| it.waiting.is_some_and(|(at, _)| at == *to)));
        for (serial, request) in std::mem::take(&mut self.requests) {
            if self.random.u8(..100) < trouble {
                self.requests.push((serial, request));
            } else {
                let answer = self.serve(request);
                self.answers.extend((self.random.u8(..250) >= trouble).then_some((serial, answer)));
            }
        }
        self.random.shuffle(&mut self.processes);
        for index in (0..self.processes.len()).rev() {
            let process = &mut self.processes[index];
            process.now += self.tick.mul_f64(process.rate);
            process.cut_off_for = process.cut_off_for.saturating_sub(1);
            if process.paused_for > 0 {
                process.paused_for -= 1;
            } else if self.deliver(index, trouble) {
                self.processes.remove(index);
            } else {
                self.work(index);
            }
        }
        let (shares, leads): (Vec<_>, Vec<_>) = self.processes.iter().map(Process::may_work).unzip();
        let all = shares.iter().fold(Buckets::NONE, |all, share| all | *share);
        assert_eq!(shares.iter().map(|share| share.len()).sum::<usize>(), all.len(), "two replicas have one bucket");
        assert!(leads.iter().filter(|leads| **leads).count() <= 1, "two replicas lead");
        shares
    }

    fn is_balanced(&mut self, shares: &[Buckets]) -> bool {
        let counts = || shares.iter().map(|share| share.len());
        counts().sum::<usize>() == BUCKETS
            && counts().all(|count| count >= BUCKETS / shares.len() && count <= BUCKETS.div_ceil(shares.len()))
            && self.processes.iter().any(|process| process.may_work().1)
    }

    /// Returns each replica's buckets by its name.
    fn settle(&mut self) -> Vec<(String, Buckets)> {
        for _ in 0..2000 {
            if self.processes.is_empty() {
                self.spawn(true);
            }
            let shares = self.tick(0);
            let is_calm = self.processes.iter().all(|it| it.paused_for + it.cut_off_for == 0 && !it.is_stopping);
            let tables: Vec<_> = self.processes.iter_mut().filter_map(|it| Some(it.member()?.replicas())).collect();
            if is_calm
                && tables.iter().all(|it| *it == tables[0] && it.len() == shares.len())
                && self.is_balanced(&shares)
            {
                return tables[0].clone();
            }
        }
        panic!("some buckets are not served, or not evenly");
    }
}

#[test]
fn no_bucket_has_two_holders_or_a_stale_one_and_all_are_served_once_the_trouble_ends() {
    for_each_seed(100, |random| {
        let mut world = World::new(random, Duration::from_millis(250));
        (0..3).for_each(|_| world.spawn(true));
        let may_not_shard = world.random.u8(..3) == 0;
        for _ in 0..4 {
            let trouble = [0, 1, 20, 70][world.random.usize(..4)];
            for _ in 0..60 {
                world.disturb(may_not_shard);
                world.tick(trouble);
            }
        }
        world.processes.retain(|process| matches!(process.role, Role::Sharding(..)));
        // One that starts now has seen nothing.
        while world.processes.is_empty() && !world.requests.is_empty() {
            world.tick(0);
        }
        world.settle();
    });
}

#[test]
fn a_join_moves_only_what_the_newcomer_takes_and_nobody_has_much_over_its_share() {
    let mut sizes = [0; BUCKETS];
    (0..10_000).for_each(|n| sizes[bucket_of(&Key::new(format!("team-{}", n % 7), format!("site-{n}")))] += 1);
    for_each_seed(5, |random| {
        let (mut world, mut before) = (World::new(random, Duration::from_millis(50)), Vec::<(String, Buckets)>::new());
        for count in 1..=10 {
            world.spawn(true);
            let after = world.settle();
            for (name, buckets) in &after {
                let earlier = before.iter().find(|(other, _)| other == name).map_or(Buckets::ALL, |(_, had)| *had);
                assert!((*buckets - earlier).is_empty(), "{name} has gained a bucket by a join");
                let primaries: usize = buckets.iter().map(|bucket| sizes[bucket]).sum();
                assert!(primaries * count <= 13_000, "{primaries} of 10,000 among {count}");
            }
            assert_eq!(after.len(), count);
            before = after;
        }
    });
}
