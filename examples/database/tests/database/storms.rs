//! Edits in mid-rollout, faults and restarts, all drawn from a seed. No two members may ever be down at once, and the
//! rollout must end.

use crate::{
    rig::{NAME, Rig, evictions, operator},
    shelf::Shelf,
    stand_in::{Budget, StandIn},
};
use database::Database;
use evenkeel::{Handle, Propagation};
use evenkeel_test::{Cluster, Fault, Match, Reply, simulate};
use fastrand::Rng;
use k8s_openapi::api::apps::v1::StatefulSet;
use serde_json::json;
use std::time::Duration;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

const STEPS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than the longest backoff.
const TIME_TO_RECOVER: Duration = Duration::from_secs(600);

#[test]
fn a_sample_of_storms_takes_down_no_two_members_at_once() {
    simulate(async |_| {
        for _ in 0..12 {
            storm(&Cluster::start().await.unwrap()).await;
        }
    });
}

#[test]
#[ignore = "for long runs, with EVENKEEL_SEEDS"]
fn one_storm_a_seed() {
    simulate(storm);
}

async fn storm(cluster: &Cluster) {
    let mut storm = Storm::begin(cluster).await;
    storm.edit_image().await;
    for _ in 0..STEPS {
        sleep(storm.up_to(1_500)).await;
        storm.step().await;
    }
    while let Some(lifted) = storm.faults.join_next().await {
        lifted.unwrap();
    }
    storm.rig.edit(json!({"paused": false})).await;

    let has_ended = storm.wait_for_the_end().await;
    assert!(!storm.rig.history.outages().await.is_empty() || storm.image == 1, "no member was ever restarted");
    assert!(has_ended, "the rollout stopped at {:?}: {:?}", storm.rig.images().await, storm.rig.ready(NAME).await);
    storm.operator.stop().await.unwrap();
}

struct Storm {
    rig: Rig,
    operator: Handle,
    random: Rng,
    /// Each lifts itself.
    faults: JoinSet<()>,
    /// Whether an eviction may land after the operator has given up on it, which only a truthful budget can stop.
    has_late_evictions: bool,
    image: u32,
}

impl Storm {
    async fn begin(cluster: &Cluster) -> Self {
        let account = cluster.install_from(operator(Shelf::default())).await.unwrap();
        // The simulation's seed decides this name.
        let namespace = cluster.namespace("storm").await.unwrap();
        let mut random =
            Rng::with_seed(namespace.bytes().fold(0, |seed: u64, byte| seed.rotate_left(8) ^ u64::from(byte)));

        let slowest = Duration::from_millis(random.u64(200..4_000));
        let stand_in = StandIn::start(cluster, &namespace, slowest, random.u64(..)).await;
        let has_late_evictions = random.u8(..5) == 0;
        stand_in.set_budget(if has_late_evictions { Budget::Truthful } else { Budget::Open });
        let rig = Rig::with(cluster, &account, namespace, stand_in).await;
        let operator = start(&rig).await;
        rig.create(NAME).await;
        rig.edit(json!({"backupEverySeconds": 10})).await;
        Self { rig, operator, random, faults: JoinSet::new(), has_late_evictions, image: 1 }
    }

    async fn step(&mut self) {
        match self.random.u8(..20) {
            0..3 => self.edit_image().await,
            3..5 => self.rig.edit(json!({"replicas": self.random.i32(2..=5)})).await,
            5 => self.rig.edit(json!({"storage": format!("{}Gi", self.random.u8(1..4))})).await,
            6 => self.rig.edit(json!({"paused": self.random.u8(..3) == 0})).await,
            7 => drop(self.rig.hand_lead_to(self.random.i32(0..3)).await),
            8 => self.disturb().await,
            9..13 => self.hold_a_watch(),
            13..16 if self.has_late_evictions => {
                let fault = self.rig.proxy.delay_request(evictions().times(self.random.usize(1..8)));
                self.lift_within(20_000, fault);
            }
            _ => self.fail_requests(),
        }
    }

    async fn edit_image(&mut self) {
        // After a rollback, a late eviction could meet a member that is leaving, which no budget counts.
        let rolls_back = self.image > 1 && !self.has_late_evictions && self.random.u8(..4) == 0;
        self.image = if rolls_back { self.image - 1 } else { self.image + 1 };
        self.rig.edit(json!({"image": format!("store:{}", self.image)})).await;
    }

    async fn disturb(&mut self) {
        if self.random.u8(..4) == 0 {
            self.rig.user.delete::<StatefulSet>(self.rig.key(NAME)).propagation(Propagation::Orphan).await.unwrap();
        } else {
            self.operator.stop().await.unwrap();
            self.operator = start(&self.rig).await;
        }
    }

    /// The watch stands still, or lags and passes on one event at a time.
    fn hold_a_watch(&mut self) {
        let resource = self.random.choice(["pods", "pods", "pods", "statefulsets", "databases"]).unwrap();
        let held = self.rig.proxy.hold(Match::watch(resource));
        let pauses: Vec<Duration> = (0..self.random.u8(1..8)).map(|_| self.up_to(3_000)).collect();
        let lags = self.random.bool();
        self.faults.spawn(async move {
            for pause in pauses {
                sleep(pause).await;
                held.release(usize::from(lags));
            }
        });
    }

    fn fail_requests(&mut self) {
        let (sets, pods) = (Match::write("statefulsets"), Match::resource("pods"));
        let requests =
            self.random.choice([evictions(), evictions(), sets, pods, Match::writes(), Match::any()]).unwrap();
        let (requests, proxy) = (requests.times(self.random.usize(1..10)), &self.rig.proxy);
        let fault = match self.random.u8(..6) {
            0 | 1 => proxy.drop_response(requests),
            2 => proxy.delay_response(requests),
            3 => proxy.cut(Match::watch(self.random.choice(["pods", "statefulsets"]).unwrap())),
            _ => {
                proxy.respond(requests, Reply::status(self.random.choice([403, 409, 410, 429, 500, 503, 504]).unwrap()))
            }
        };
        self.lift_within(8_000, fault);
    }

    fn lift_within(&mut self, milliseconds: u64, fault: Fault) {
        let lasts = self.up_to(milliseconds);
        self.faults.spawn(async move {
            sleep(lasts).await;
            fault.lift();
        });
    }

    fn up_to(&mut self, milliseconds: u64) -> Duration {
        Duration::from_millis(self.random.u64(..milliseconds))
    }

    async fn wait_for_the_end(&self) -> bool {
        let spec = self.rig.get::<Database>(NAME).await.spec.clone();
        let calm = Instant::now();
        while calm.elapsed() < TIME_TO_RECOVER {
            sleep(Duration::from_secs(3)).await;
            if self.rig.ready(NAME).await.is_some_and(|(reason, _)| reason == "Available")
                && self.rig.images().await == vec![spec.image.clone(); spec.replicas as usize]
                && let Some(set) = self.rig.user.get::<StatefulSet>(self.rig.key(NAME)).await.unwrap()
                && json!(*set)["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"]
                    == spec.storage
                && self.rig.last_backup().await.is_some()
            {
                return true;
            }
        }
        false
    }
}

/// With no grace, a stop cancels its runs wherever they are.
async fn start(rig: &Rig) -> Handle {
    let options = rig.options().request_timeout(REQUEST_TIMEOUT).shutdown_grace(Duration::ZERO);
    operator(Shelf::taking(Duration::from_secs(3))).start(options).await.unwrap()
}
