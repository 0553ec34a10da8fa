//! A paged sync of a kind that has not changed since etcd's last compaction.

use crate::{
    contestant::*,
    populated::Populated,
    report::{Results, rows},
    stage::Stage,
};
use anyhow::{Context, Result, bail};
use serde_json::Value;
use std::time::Duration;

/// The seconds that a sync takes.
async fn sync(Populated { stage, truth, .. }: &Populated, contestant: Contestant) -> Result<f64> {
    let mut running = stage.run(contestant, &["pods"], None).await?;
    running.verify(stage, truth, false).await?;
    Ok(running.wall)
}

/// Compacts past the last change of a Pod, and waits until the API server has dropped its own snapshots of that time.
async fn compact(stage: &Stage) -> Result<()> {
    let page: Value = serde_json::from_str(&stage.get("/api/v1/pods?limit=1").await?)?;
    let version = page["metadata"]["resourceVersion"].as_str().context("a list has no version")?;
    stage.cluster.namespace("later").await?;
    stage.cluster.compact().await?;
    for _ in 0..240 {
        match stage.get(&format!("/api/v1/pods?limit=1&resourceVersionMatch=Exact&resourceVersion={version}")).await {
            Err(kube::Error::Api(status)) if status.code == 410 => return Ok(()),
            other => other?,
        };
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    bail!("the API server does not notice the compaction")
}

pub async fn measure(populated: &Populated, results: &mut Results) -> Result<()> {
    let (stage, mut before) = (&populated.stage, Vec::new());
    for _ in 0..stage.rounds {
        before.push(sync(populated, EVENKEEL).await?);
    }
    compact(stage).await?;
    for before in before {
        let after = sync(populated, EVENKEEL).await?;
        results.add(&rows::COMPACTED_WALL, EVENKEEL.name, after);
        results.add(&rows::COMPACTED_RATIO, EVENKEEL.name, after / before);
    }
    // Once each. kube-runtime asks for pages, and client-go for a stream. Both are consistent.
    for contestant in stage.field(&[KUBE_FAST, GO]) {
        results.add(&rows::COMPACTED_WALL, contestant.name, sync(populated, contestant).await?);
    }
    Ok(())
}
