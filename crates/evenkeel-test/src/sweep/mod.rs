//! Fault sweeps, after Sieve (Sun et al., OSDI 2022): disturb a run, and compare its end with that of a clean one.

mod disturbance;
mod lag;
mod scene;
#[cfg(test)]
mod settle_tests;
mod state;

pub use scene::Scene;

use crate::{
    Cluster, Identity,
    error::{Error, Result},
};
use disturbance::Disturbance;
use evenkeel::Operator;
use futures_util::FutureExt;
use state::{Norm, State};
use std::{fmt, io::Write, panic::AssertUnwindSafe, time::Duration};
use tokio::time::{Instant, sleep};

const REPLAY: &str = "EVENKEEL_FAULT";
const EVERYTHING: &str = "all";

/// Runs a scenario cleanly, and then again with one fault at each of the operator's writes. Every run must leave the
/// cluster in the same state.
///
/// The faults are: the operator is killed after the write, and another starts; the response is lost; the watch of one
/// kind lags; every watch breaks and then expires; the API server restarts. For that last one, give it a cluster of the
/// test's own.
///
/// Each run has a fresh namespace, to which the operator is limited. The state is every object in it, of each kind that
/// the operator used, and every such cluster-scoped object whose name holds the namespace's. Events, Leases, UIDs,
/// versions, times and whatever differs between two clean runs are left out.
///
/// `EVENKEEL_FAULT` replays one fault by the name that a failure gives, or with `all` turns [`sample`](Self::sample) off.
#[must_use = "nothing happens until `run` is awaited"]
pub struct Sweep<'a> {
    cluster: &'a Cluster,
    operator: Box<dyn Fn() -> Operator + 'a>,
    account: Option<&'a Identity>,
    sample: usize,
    only: Option<String>,
    patience: Duration,
}

impl<'a> Sweep<'a> {
    /// `operator` is called for each start. Its CRDs must be installed, and its webhooks are not served.
    pub fn new(cluster: &'a Cluster, operator: impl Fn() -> Operator + 'a) -> Self {
        let (operator, patience) = (Box::new(operator), Duration::from_secs(30));
        Self { cluster, operator, account: None, sample: usize::MAX, only: None, patience }
    }

    /// Runs the operator as this identity, and not as an administrator.
    pub fn account(self, account: &'a Identity) -> Self {
        Self { account: Some(account), ..self }
    }

    /// Tries each sort of fault at this many points at most, spread evenly. The default is every point.
    pub fn sample(self, points: usize) -> Self {
        Self { sample: points, ..self }
    }

    /// Tries only the faults whose names begin so, such as `stop`, `lose`, `hold`, `gap` or `restart`.
    pub fn only(self, prefix: impl Into<String>) -> Self {
        Self { only: Some(prefix.into()), ..self }
    }

    /// How long the operator has to reach the clean state after the scenario has ended. The default is 30 s.
    pub fn patience(self, limit: Duration) -> Self {
        Self { patience: limit, ..self }
    }

    /// Returns how many faults were tried. It fails at the first that ends in another state or makes the scenario
    /// panic, with the fault's name and the difference.
    ///
    /// A run may make fewer writes than the clean one did, and so never meet its fault. That one is named on standard
    /// error, and does not count. If no fault fires at all, the sweep fails.
    pub async fn run(self, scenario: impl AsyncFn(&Scene)) -> Result<usize, Error> {
        let (first, scene) = self.clean(&scenario).await?;
        let norm = Norm::new(first, self.clean(&scenario).await?.0, scene.resources())?;
        let (mut tried, mut missed) = (0, Vec::new());
        for disturbance in self.choose(&scene)? {
            let fired = self.disturbed(&scenario, &disturbance, &norm).await.map_err(|error| {
                Error::new(format!("with the fault `{disturbance}`, {error}\nReplay it with {REPLAY}='{disturbance}'"))
            })?;
            if fired { tried += 1 } else { missed.push(format!("`{disturbance}`")) }
        }
        if !missed.is_empty() {
            let cause = format!(
                "the runs never came to {}; have the scenario cause the same writes each time",
                missed.join(", ")
            );
            if tried == 0 {
                return Err(Error::new(format!("no fault fired: {cause}")));
            }
            // Past the capture of the test's output, since the test passes.
            let _ = writeln!(std::io::stderr(), "evenkeel-test: not every fault was tried: {cause}");
        }
        Ok(tried)
    }

    fn choose(&self, clean: &Scene) -> Result<Vec<Disturbance>> {
        let replay = std::env::var(REPLAY).ok().filter(|name| !name.is_empty());
        let wanted = |name: String| match replay.as_deref() {
            None | Some(EVERYTHING) => self.only.as_ref().is_none_or(|prefix| name.starts_with(prefix)),
            Some(replay) => name == replay,
        };
        let mut chosen = Vec::new();
        for mut sort in Disturbance::all(clean.writes(), &clean.watched()) {
            sort.retain(|disturbance| wanted(disturbance.to_string()));
            let count = if replay.is_some() { sort.len() } else { self.sample.min(sort.len()) };
            chosen.extend((0..count).map(|n| sort[(2 * n + 1) * sort.len() / (2 * count)].clone()));
        }
        let cause =
            format!("the operator made {} writes; check the scenario, `only`, `sample` and {REPLAY}", clean.writes());
        if chosen.is_empty() { Err(Error::new(format!("there is no fault to try: {cause}"))) } else { Ok(chosen) }
    }

    async fn clean(&self, scenario: &impl AsyncFn(&Scene)) -> Result<(State, Scene)> {
        let scene = Scene::new(self.cluster, self.account, false).await?;
        scene.start((self.operator)()).await?;
        scenario(&scene).await;
        scene.rest(disturbance::OUTAGE).await?;
        let state = State::read(&scene, &scene.resources()).await?;
        scene.close().await?;
        Ok((state, scene))
    }

    /// Says whether the fault fired.
    async fn disturbed(&self, scenario: &impl AsyncFn(&Scene), disturbance: &Disturbance, norm: &Norm) -> Result<bool> {
        let scene = Scene::new(self.cluster, self.account, disturbance.restarts()).await?;
        let (trap, ended) = (disturbance.set(&scene), tokio::sync::Notify::new());
        let play = async {
            scene.start((self.operator)()).await?;
            AssertUnwindSafe(scenario(&scene)).catch_unwind().await.map_err(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Error::new(format!("the scenario panicked: {}", text.unwrap_or("see above")))
            })?;
            scene.rest(scene::QUIET).await?;
            ended.notify_one();
            Ok(())
        };
        let strike = async {
            // A run may need fewer writes than the clean one did.
            while trap.hits() == 0 {
                if tokio::time::timeout(Duration::from_millis(5), ended.notified()).await.is_ok() && trap.hits() == 0 {
                    trap.lift();
                    return Ok(false);
                }
            }
            disturbance.strike(trap, &scene, self.cluster, &*self.operator).await
        };
        let result = async {
            let ((), fired) = tokio::try_join!(play, strike)?;
            self.converge(&scene, norm).await.map(|()| fired)
        };
        let (result, closed) = (result.await, scene.close().await);
        result.and_then(|fired| closed.map(|()| fired))
    }

    async fn converge(&self, scene: &Scene, norm: &Norm) -> Result<()> {
        let deadline = Instant::now() + self.patience;
        loop {
            scene.rest(scene::QUIET).await?;
            let difference = norm
                .difference(State::read(scene, &scene.resources().union(&norm.resources).cloned().collect()).await?);
            // While a cache is down, the operator may yet undo what is right.
            if difference.is_empty() && scene.is_healthy() {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let what = if difference.is_empty() { "\n  a cache is still failing" } else { &difference };
                return Err(Error::new(format!("the cluster did not end as in a clean run:{what}")));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

impl fmt::Debug for Sweep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweep").finish_non_exhaustive()
    }
}
