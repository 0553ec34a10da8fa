//! The same work with 1,000 primaries and with 10,000, while some are edited.

use crate::{
    contestant::EVENKEEL,
    fixtures::{Fixtures, Sites, numbered},
    report::{Results, Row, rows},
    stage::{Stage, Truth},
};
use anyhow::{Result, ensure};
use bench::loads::SHARED;
use serde_json::{Value, json};
use std::time::Duration;

/// Of the busy ConfigMap, at 100 a second.
const CHANGES: usize = 200;
const EDITS: usize = 10;

struct Size {
    sites: Sites,
    /// Each Site's own ConfigMap.
    maps: Truth,
}

struct Cost {
    cpu: f64,
    slowest_edit: f64,
}

pub async fn measure(stage: &Stage, results: &mut Results) -> Result<()> {
    let mut fixtures = Fixtures::new();
    let (mut small, mut large) = (size(stage, &mut fixtures, 1000).await?, size(stage, &mut fixtures, 10_000).await?);
    let [busy, quiet] = ["busy", "quiet"]
        .map(|pace| fixtures.object("ConfigMap", SHARED, pace, json!({"metadata": {"labels": {"pace": pace}}})));
    let mut add = |cpu: &Row, edit: &Row, small: Cost, large: Cost| {
        results.add(cpu, EVENKEEL.name, large.cpu / small.cpu);
        results.add(edit, EVENKEEL.name, large.slowest_edit.max(small.slowest_edit));
        eprintln!("{}: {:.3} s against {:.3} s", cpu.work, large.cpu, small.cpu);
    };
    for _ in 0..stage.rounds {
        let costs = (labels(stage, &mut small).await?, labels(stage, &mut large).await?);
        add(&rows::LABELS_CPU, &rows::LABELS_EDIT, costs.0, costs.1);
        let costs = (readers(stage, &mut small.sites, &busy).await?, readers(stage, &mut large.sites, &busy).await?);
        add(&rows::READERS_CPU, &rows::READERS_EDIT, costs.0, costs.1);
        let few = selectors(stage, &mut small.sites, &busy, &quiet).await?;
        add(&rows::SELECTORS_CPU, &rows::SELECTORS_EDIT, few, selectors(stage, &mut large.sites, &busy, &quiet).await?);
    }
    Ok(())
}

async fn size(stage: &Stage, fixtures: &mut Fixtures, count: usize) -> Result<Size> {
    let (sites, mut maps) = (fixtures.sites(stage, numbered(count)).await?, Truth::default());
    let objects = numbered(count).map(|name| {
        fixtures.object("ConfigMap", &sites.namespace, &name, json!({"metadata": {"labels": {"site": name}}}))
    });
    stage.fill("configmaps", "/api/v1/configmaps", objects, &mut maps).await?;
    Ok(Size { sites, maps })
}

/// Gives a ConfigMap a new version, and returns what these Sites answer once they have all read it.
async fn change(stage: &Stage, map: &Value, sites: &Sites) -> Result<u64> {
    let mut truth = Truth::default();
    stage.put("configmaps", [map.clone()], &mut truth).await?;
    Ok(truth.digest(true).wrapping_mul(sites.count()))
}

/// Keeps a ConfigMap busy, and edits Sites meanwhile. The last edit comes after the last change.
async fn churn(stage: &Stage, busy: &Value, sites: &mut Sites) -> Result<u64> {
    let (mut pace, mut sum) = (tokio::time::interval(Duration::from_millis(10)), 0);
    for number in 1..=CHANGES {
        pace.tick().await;
        sum = change(stage, busy, sites).await?;
        if number % (CHANGES / EDITS) == 0 {
            sites.edit(stage).await?;
        }
    }
    Ok(sum)
}

/// From the start of the process until each Site has listed its ConfigMap by label.
async fn labels(stage: &Stage, Size { sites, maps }: &mut Size) -> Result<Cost> {
    let mut running = stage.run(EVENKEEL, &["labelled", &sites.namespace], None).await?;
    for _ in 0..EDITS {
        sites.edit(stage).await?;
    }
    running.answers(maps.digest(true)).await?;
    Ok(Cost { slowest_edit: running.follows(EDITS).await?, cpu: running.cpu()? })
}

/// From the first change until each Site has read the last.
async fn readers(stage: &Stage, sites: &mut Sites, busy: &Value) -> Result<Cost> {
    let first = change(stage, busy, sites).await?;
    let mut running = stage.run(EVENKEEL, &["busy", &sites.namespace], None).await?;
    running.answers(first).await?;
    let before = running.cpu()?;
    running.answers(churn(stage, busy, sites).await?).await?;
    Ok(Cost { slowest_edit: running.follows(EDITS).await?, cpu: running.cpu()? - before })
}

/// From the first change, which matches no Site's selector, until the edit after the last has run.
async fn selectors(stage: &Stage, sites: &mut Sites, busy: &Value, quiet: &Value) -> Result<Cost> {
    let first = change(stage, quiet, sites).await?;
    let mut running = stage.run(EVENKEEL, &["negative", &sites.namespace], None).await?;
    running.answers(first).await?;
    let (before, runs) = (running.cpu()?, running.ask("runs").await?);
    churn(stage, busy, sites).await?;
    let cost = Cost { slowest_edit: running.follows(EDITS).await?, cpu: running.cpu()? - before };
    ensure!(running.ask("runs").await? == runs + EDITS as u64, "a change that matches no selector caused a run");
    // They were all listening.
    running.answers(change(stage, quiet, sites).await?).await?;
    Ok(cost)
}
