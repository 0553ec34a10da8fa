//! Work that would take a connection for each request. It goes straight to the server, which offers HTTP/2.

use crate::{
    contestant::*,
    fixtures::{Fixtures, numbered},
    report::{Results, rows},
    stage::{Stage, Truth},
};
use anyhow::Result;
use bench::loads::{BURST, SPREAD};
use serde_json::json;
use std::{fs, time::Duration};

const NAMESPACES: usize = 300;

/// Runs a job until its answers add up to `sum`, and counts its descriptors every 2 ms. Returns the most.
async fn watched(stage: &Stage, contestant: Contestant, job: &[&str], sum: u64) -> Result<(Running, f64)> {
    let starting = stage.spawn(contestant, job, &stage.route(None))?;
    let (directory, mut most) = (starting.proc("fd")?, 0);
    let mut work = std::pin::pin!(async {
        let mut running = starting.ready().await?;
        running.answers(sum).await.map(|()| running)
    });
    loop {
        let ended = tokio::time::timeout(Duration::from_millis(2), &mut work).await.ok().transpose()?;
        most = most.max(fs::read_dir(&directory).map_or(0, Iterator::count));
        if let Some(running) = ended {
            return Ok((running, most as f64));
        }
    }
}

pub async fn burst(stage: &Stage, results: &mut Results) -> Result<()> {
    let mut fixtures = Fixtures::new();
    for contestant in stage.field(&[EVENKEEL, GO]) {
        let namespace = fixtures.sites(stage, numbered(1)).await?.namespace;
        let (_, descriptors) = watched(stage, contestant, &["burst", &namespace], BURST as u64).await?;
        stage.expect_children(&namespace, BURST, 1).await?;
        results.add(&rows::BURST, contestant.name, descriptors);
    }
    Ok(())
}

pub async fn namespaces(stage: &Stage, results: &mut Results) -> Result<()> {
    let (mut fixtures, mut sum) = (Fixtures::new(), 0_u64);
    let names: Vec<_> = (0..NAMESPACES).map(|number| format!("tenant-{number}")).collect();
    for (kind, stored, content) in [
        ("ConfigMap", "configmaps", json!({"data": {"greeting": "Hello"}})),
        ("Secret", "secrets", json!({"data": {"greeting": "SGVsbG8="}})),
        ("Service", "services/specs", json!({"spec": {"clusterIP": "None", "ports": [{"port": 80}]}})),
        ("ServiceAccount", "serviceaccounts", json!({})),
    ] {
        let objects = names.iter().map(|namespace| fixtures.object(kind, namespace, SPREAD, content.clone()));
        let mut truth = Truth::default();
        stage.fill(stored, &format!("/api/v1/{}s", kind.to_lowercase()), objects, &mut truth).await?;
        sum = sum.wrapping_add(truth.digest(true));
    }
    for contestant in stage.field(&[EVENKEEL, GO_LEAN]) {
        let (running, descriptors) = watched(stage, contestant, &["spread", &names.join(",")], sum).await?;
        results.add(&rows::NAMESPACES, running.name, descriptors);
        results.add(&rows::NAMESPACES_MEMORY, running.name, running.peak()?);
        if contestant == EVENKEEL {
            let (wide, _) = watched(stage, contestant, &["spread"], sum).await?;
            results.add(&rows::NAMESPACES_RATIO, running.name, running.peak()? / wide.peak()?);
        }
    }
    Ok(())
}
