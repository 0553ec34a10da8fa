//! Primaries that read one label of every Node, and a change to another part of one.

use crate::{
    contestant::*,
    fixtures::{Fixtures, numbered},
    report::{Results, rows},
    stage::{Stage, Truth},
};
use anyhow::{Result, bail};
use bench::{cache::placements, loads::ZONE};
use serde_json::{Value, json};
use std::time::Duration;

const SITES: usize = 1000;
const NODES: usize = 100;
/// Nothing shows that a change has caused no run, so the runs must stand still for this long.
const CALM: Duration = Duration::from_secs(1);

fn status(second: usize) -> Value {
    let time = format!("2026-01-01T00:00:{second:02}Z");
    json!({"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": time}]})
}

fn answer(nodes: &[Value]) -> u64 {
    let metadata = nodes.iter().map(|node| &node["metadata"]);
    placements(metadata.map(|node| (node["name"].as_str().unwrap_or_default(), node["labels"][ZONE].as_str())))
        .wrapping_mul(SITES as u64)
}

async fn calm(running: &mut Running) -> Result<u64> {
    let mut last = None;
    for _ in 0..60 {
        let runs = running.ask("runs").await?;
        if last.replace(runs) == Some(runs) {
            return Ok(runs);
        }
        tokio::time::sleep(CALM).await;
    }
    bail!("{} does not settle", running.name)
}

pub async fn measure(stage: &Stage, results: &mut Results) -> Result<()> {
    let (mut fixtures, truth) = (Fixtures::new(), &mut Truth::default());
    let sites = fixtures.sites(stage, numbered(SITES)).await?;
    let nodes = (0..NODES).map(|number| {
        let content = json!({"metadata": {"labels": {ZONE: format!("zone-{}", number % 3)}}, "status": status(0)});
        fixtures.object("Node", "", &format!("node-{number}"), content)
    });
    let mut nodes: Vec<_> = nodes.collect();
    stage.fill("minions", "/api/v1/nodes", nodes.iter().cloned(), truth).await?;
    for (number, contestant) in stage.field(&[EVENKEEL, KUBE_FAST]).into_iter().enumerate() {
        let mut running = stage.run(contestant, &["zones", &sites.namespace], None).await?;
        running.answers(answer(&nodes)).await?;
        let before = calm(&mut running).await?;
        nodes[number]["status"] = status(10);
        stage.fill("minions", "/api/v1/nodes", [nodes[number].clone()], truth).await?;
        results.add(&rows::HEARTBEAT, running.name, (calm(&mut running).await? - before) as f64);
        // They were all listening.
        nodes[number]["metadata"]["labels"][ZONE] = json!("elsewhere");
        stage.put("minions", [nodes[number].clone()], truth).await?;
        running.answers(answer(&nodes)).await?;
    }
    Ok(())
}
