//! Replicas that divide runs which only wait, so that the machine's cores set no limit.

use crate::{
    contestant::{EVENKEEL, EVENKEEL_SHARDED, Running},
    fixtures::{Fixtures, numbered},
    report::{Results, rows},
    stage::Stage,
};
use anyhow::{Result, bail};
use evenkeel_test::{Match, Proxy};
use futures_util::future::try_join_all;
use std::time::{Duration, Instant};

const SITES: usize = 2000;
const WINDOW: Duration = Duration::from_secs(6);

pub async fn measure(stage: &Stage, results: &mut Results) -> Result<()> {
    let namespace = Fixtures::new().sites(stage, numbered(SITES)).await?.namespace;
    let job = ["waits", &namespace];
    for _ in 0..stage.rounds {
        let proxy = Proxy::start(stage.cluster.config()).await?;
        let (alone, _) = rates(&mut [stage.run(EVENKEEL, &job, Some(&proxy)).await?], &proxy).await?;
        let mut replicas = Vec::new();
        for (count, time, cost) in
            [(3, &rows::SHARDS_THREE, &rows::SHARD_REQUESTS), (10, &rows::SHARDS_TEN, &rows::SHARD_REQUESTS_TEN)]
        {
            while replicas.len() < count {
                replicas.push(stage.run(EVENKEEL_SHARDED, &job, Some(&proxy)).await?);
            }
            let (runs, requests) = rates(&mut replicas, &proxy).await?;
            results.add(time, EVENKEEL.name, alone / runs);
            results.add(cost, EVENKEEL.name, requests / count as f64);
        }
        try_join_all(replicas.iter_mut().map(|replica| replica.ask("stop"))).await?;
    }
    Ok(())
}

async fn runs(replicas: &mut [Running]) -> Result<Vec<u64>> {
    try_join_all(replicas.iter_mut().map(|replica| replica.ask("runs"))).await
}

/// The runs and the requests of all of them in a second, once each has begun.
async fn rates(replicas: &mut [Running], proxy: &Proxy) -> Result<(f64, f64)> {
    for _ in 0..60 {
        let has_begun = !runs(replicas).await?.contains(&0);
        tokio::time::sleep(Duration::from_secs(2)).await;
        if has_begun {
            let (began, before, asked) = (Instant::now(), runs(replicas).await?, proxy.count(Match::any()));
            tokio::time::sleep(WINDOW).await;
            let made = runs(replicas).await?.iter().sum::<u64>() - before.iter().sum::<u64>();
            let seconds = began.elapsed().as_secs_f64();
            return Ok((made as f64 / seconds, (proxy.count(Match::any()) - asked) as f64 / seconds));
        }
    }
    bail!("a replica has run nothing")
}
