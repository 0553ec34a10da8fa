//! The scenarios in which a contestant is an operator.

use crate::{
    contestant::*,
    pods::Generator,
    report::{Results, rows},
    stage::{Stage, Truth},
};
use anyhow::{Context, Result, bail};
use bench::{
    kinds::{GROUP, Site},
    operator::now,
};
use evenkeel::Client;
use evenkeel_test::{Match, Proxy};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const SITES: usize = 2000;
const CHANGES: usize = 500;
/// Longer than any contestant's debounce or retry.
const QUIET: Duration = Duration::from_secs(3);

fn object(kind: &str, namespace: &str, number: usize, mut content: Value) -> Value {
    let api_version = if kind == "Site" { format!("{GROUP}/v1") } else { "v1".into() };
    let uid = format!("{:.24}{number:012}", Generator::new(0).uid());
    (content["apiVersion"], content["kind"]) = (json!(api_version), json!(kind));
    content["metadata"] =
        json!({"namespace": namespace, "name": format!("site-{number}"), "uid": uid, "generation": 1});
    content
}

/// A namespace of Sites, each with a ConfigMap of its own.
async fn with_sites(stage: &Stage, count: usize) -> Result<String> {
    let (namespace, truth) = (stage.cluster.namespace("sites").await?, &mut Truth::default());
    let maps = (0..count).map(|n| object("ConfigMap", &namespace, n, json!({"data": {"index.html": "Hello"}})));
    stage.fill("configmaps", "/api/v1/configmaps", maps, truth).await?;
    let sites = (0..count)
        .map(|n| object("Site", &namespace, n, json!({"spec": {"content": format!("site-{n}"), "replicas": 1}})));
    stage.fill(&format!("{GROUP}/sites"), &format!("/apis/{GROUP}/v1/sites"), sites, truth).await?;
    Ok(namespace)
}

/// Waits until every Site has run and nothing more happens. Returns the runs.
async fn settle(running: &mut Running, sites: usize, writes: impl Fn() -> usize) -> Result<u64> {
    let mut last = None;
    for _ in 0..200 {
        let now = (running.ask("runs").await?, writes());
        if last.replace(now) == Some(now) && running.ask("seen").await? == sites as u64 {
            return Ok(now.0);
        }
        sleep(QUIET).await;
    }
    bail!("{} does not settle", running.name)
}

async fn await_statuses(user: &Client, namespace: &str) -> Result<()> {
    for _ in 0..100 {
        let sites = user.list::<Site>().namespace(namespace).await?;
        if sites.iter().filter(|site| site.status.is_some()).count() == SITES {
            return Ok(());
        }
        sleep(QUIET).await;
    }
    bail!("it has left Sites out")
}

pub async fn sites(stage: &Stage, results: &mut Results) -> Result<()> {
    let user = Client::builder("bench").config(stage.cluster.config()).connect().await?;
    for contestant in stage.field(&[EVENKEEL, KUBE_FAST, KUBE]) {
        let namespace = with_sites(stage, SITES).await?;
        for (writes_row, runs_row) in
            [(&rows::CONVERGE_WRITES, Some(&rows::CONVERGE_RUNS)), (&rows::RESTART_WRITES, None)]
        {
            let proxy = Proxy::start(stage.cluster.config()).await?;
            let mut running = stage.run(contestant, &["sites", &namespace], Some(&proxy)).await?;
            await_statuses(&user, &namespace).await.context(contestant.name)?;
            let runs = settle(&mut running, SITES, || proxy.count(Match::writes())).await?;
            results.add(writes_row, running.name, proxy.count(Match::writes()) as f64 / SITES as f64);
            runs_row.inspect(|row| results.add(row, running.name, runs as f64 / SITES as f64));
        }
    }
    Ok(())
}

pub async fn wakes(stage: &Stage, results: &mut Results) -> Result<()> {
    for (count, cpu_row) in [(1000, &rows::WAKE_SMALL), (10_000, &rows::WAKE_LARGE)] {
        let (namespace, mut field) = (with_sites(stage, count).await?, Vec::new());
        for contestant in stage.turns(&[EVENKEEL, KUBE, KUBE_FAST]) {
            let mut running = stage.run(contestant, &["readers", &namespace], None).await?;
            settle(&mut running, count, || 0).await?;
            running.ask("announce").await?;
            let (before, mut delays) = (running.cpu()?, Vec::new());
            for change in 0..CHANGES {
                let number = change * count / CHANGES;
                let map = object("ConfigMap", &namespace, number, json!({"data": {"index.html": now().to_string()}}));
                let (truth, sent) = (&mut Truth::default(), now());
                stage.put("configmaps", [map], truth).await?;
                let line = running.line().await?;
                let started = line.strip_prefix(&format!("site-{number} ")).context("another Site ran")?;
                delays.push((started.parse::<u64>()? - sent) as f64 / 1e6);
                // So that it is idle again.
                sleep(Duration::from_millis(2)).await;
            }
            results.add(cpu_row, running.name, (running.cpu()? - before) * 1e6 / CHANGES as f64);
            delays.sort_by(f64::total_cmp);
            field.push((running.name, delays[CHANGES / 2], delays[CHANGES * 99 / 100]));
        }
        for (name, median, tail) in field.into_iter().filter(|_| count == 1000) {
            results.add(&rows::LATENCY_MEDIAN, name, median);
            results.add(&rows::LATENCY_TAIL, name, tail);
        }
    }
    Ok(())
}
