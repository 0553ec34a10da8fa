//! Listing every Pod again and again, whole or through a view, and what is left of that after a rest.

use crate::{
    contestant::*,
    populated::Populated,
    report::{Results, rows},
};
use anyhow::{Context, Result};
use std::time::Duration;
use tokio::task::JoinSet;

const LISTS: usize = 20;
const HOT_LISTS: usize = 10;
const REST: Duration = Duration::from_secs(200);

/// The CPU seconds of a command that is given this many times.
async fn repeat(running: &mut Running, command: &str, answer: u64, times: usize) -> Result<f64> {
    let before = running.cpu()?;
    for _ in 0..times {
        running.timed(command, answer).await?;
    }
    Ok(running.cpu()? - before)
}

pub async fn hot(Populated { stage, truth, .. }: &Populated, results: &mut Results) -> Result<()> {
    let answer = truth.digest(false);
    for contestant in stage.turns(&[EVENKEEL, KUBE_LEAN, GO_FAST]) {
        let mut running = stage.run(contestant, &["pods"], None).await?;
        repeat(&mut running, "list", answer, LISTS).await?;
        results.add(&rows::LISTS, running.name, running.cpu()?);
        let cpu = repeat(&mut running, "list", answer, HOT_LISTS).await?;
        results.add(&rows::HOT_LIST, running.name, 1e3 * cpu / HOT_LISTS as f64);
        results.add(&rows::HOT_MEMORY, running.name, running.peak()?);
    }
    Ok(())
}

pub async fn views(Populated { stage, placements, .. }: &Populated, results: &mut Results) -> Result<()> {
    for contestant in stage.turns(&[EVENKEEL, KUBE_LEAN, GO_LEAN, GO_FAST]) {
        let mut running = stage.run(contestant, &["placements"], None).await?;
        repeat(&mut running, "view", *placements, LISTS).await?;
        results.add(&rows::VIEWS_CPU, running.name, running.cpu()?);
        results.add(&rows::VIEWS_MEMORY, running.name, running.peak()?);
    }
    Ok(())
}

/// A process whose Pods were hot, and which rests while other scenarios run.
pub struct Resting(JoinSet<Result<Rested>>);

/// Sizes are in MiB.
struct Rested {
    synced: f64,
    cache: f64,
    resident: f64,
}

impl Resting {
    pub async fn start(Populated { stage, truth, .. }: &Populated) -> Result<Self> {
        let cache = async |running: &mut Running| anyhow::Ok(running.ask("bytes").await? as f64 / f64::from(1 << 20));
        let (mut running, answer) = (stage.run(EVENKEEL, &["pods"], None).await?, truth.digest(false));
        let synced = cache(&mut running).await?;
        repeat(&mut running, "list", answer, LISTS).await?;
        let mut rest = JoinSet::new();
        rest.spawn(async move {
            tokio::time::sleep(REST).await;
            let resident = running.resident()?;
            let rested = Rested { synced, cache: cache(&mut running).await?, resident };
            running.timed("list", answer).await.map(|_| rested)
        });
        Ok(Self(rest))
    }

    pub async fn finish(mut self, results: &mut Results) -> Result<()> {
        let Rested { synced, cache, resident } = self.0.join_next().await.context("nothing rests")???;
        results.add(&rows::RESTED_CACHE, EVENKEEL.name, cache);
        results.add(&rows::RESTED_RATIO, EVENKEEL.name, cache / synced);
        results.add(&rows::RESTED_MEMORY, EVENKEEL.name, resident);
        Ok(())
    }
}
