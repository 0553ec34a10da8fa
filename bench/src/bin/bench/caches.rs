//! The scenarios in which a contestant only caches.

use crate::{
    Args,
    contestant::*,
    pods::Generator,
    report::{Results, rows},
    shapes,
    stage::{Stage, Truth, key},
};
use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use bench::kinds::GROUP;
use evenkeel_test::{Match, Proxy, Reply};
use serde_json::{Value, json};

pub const PODS: usize = 20_000;
pub const REPLICAS: usize = 50;
const GETS: usize = 2_000_000;

pub async fn fill_pods(stage: &Stage, pods: impl Iterator<Item = Value>, truth: &mut Truth) -> Result<()> {
    stage.fill("pods", "/api/v1/pods", pods, truth).await?;
    // The first lists after a fill are slower, whoever makes them.
    for _ in 0..2 {
        stage.run(DOWNLOAD, &["pods"], None).await?;
    }
    Ok(())
}

async fn with_pods(stage: &Stage, count: usize, replicas: usize) -> Result<Truth> {
    let mut truth = Truth::default();
    fill_pods(stage, Generator::new(count).pods(count, replicas), &mut truth).await?;
    Ok(truth)
}

/// Its CPU seconds and peak memory to sync.
async fn sync(stage: &Stage, contestant: Contestant, job: &str, truth: &Truth) -> Result<(f64, f64)> {
    let mut running = stage.run(contestant, &[job], None).await?;
    let cost = (running.cpu()?, running.peak()?);
    running.verify(stage, truth, job.ends_with("metadata")).await?;
    Ok(cost)
}

pub async fn pods(stage: &Stage, results: &mut Results) -> Result<()> {
    let truth = with_pods(stage, PODS, REPLICAS).await?;
    let (first, [fingerprint, _]) = truth.0.first_key_value().context("no Pods")?;
    for contestant in stage.turns(&[&[DOWNLOAD][..], &CACHES].concat()) {
        let mut running = stage.run(contestant, &["pods"], None).await?;
        let (name, cpu) = (contestant.name, running.cpu()?);
        results.add(&rows::SYNC_WALL, name, running.wall);
        results.add(&rows::SYNC_CPU, name, cpu);
        if contestant == DOWNLOAD {
            ensure!(running.ask("count").await? == truth.0.len() as u64, "the download lacks Pods");
            continue;
        }
        results.add(&rows::SYNC_MEMORY, name, running.peak()?);
        results.add(&rows::READ_ONCE, name, cpu + running.verify(stage, &truth, false).await?);
        results.add(&rows::READ_AGAIN, name, 1e3 * running.timed("read", truth.digest(false)).await?);
        let gets = running.timed(&format!("get {first} {GETS}"), *fingerprint).await?;
        results.add(&rows::GET, name, gets * 1e9 / GETS as f64);
        results.add(&rows::LIST, name, 1e3 * running.timed("list", truth.digest(false)).await?);
        results.add(&rows::LIST_MEMORY, name, running.peak()?);
    }
    for contestant in stage.turns(&[EVENKEEL, KUBE, KUBE_LEAN, GO, GO_LEAN]) {
        results.add(&rows::METADATA, contestant.name, sync(stage, contestant, "pod-metadata", &truth).await?.1);
    }
    Ok(())
}

/// Changes one Pod, and returns the command that waits for that.
async fn update(stage: &Stage, generator: &mut Generator, pod: &mut Value, truth: &mut Truth) -> Result<String> {
    generator.disturb(pod);
    Ok(format!("await {} {}", key(pod), stage.put("pods", [pod.clone()], truth).await?))
}

pub async fn changes(stage: &Stage, results: &mut Results) -> Result<()> {
    let (mut generator, mut truth) = (Generator::new(PODS), Truth::default());
    let mut pods: Vec<Value> = generator.pods(PODS, REPLICAS).collect();
    fill_pods(stage, pods.iter().cloned(), &mut truth).await?;

    // All follow the same updates at once, since making them takes longer than following them.
    let mut field = Vec::new();
    for contestant in stage.field(&[EVENKEEL, KUBE, KUBE_FAST, GO, GO_FAST]) {
        field.push(stage.run(contestant, &["pods"], None).await?);
    }
    for share in pods.chunks_mut(PODS.div_ceil(stage.rounds)) {
        let (before, mut last) = (field.iter().map(Running::cpu).collect::<Result<Vec<_>>>()?, String::new());
        for pod in &mut *share {
            last = update(stage, &mut generator, pod, &mut truth).await?;
        }
        for (running, before) in field.iter_mut().zip(before) {
            running.ask(&last).await?;
            results.add(&rows::UPDATES, running.name, (running.cpu()? - before) * 1e6 / share.len() as f64);
        }
    }
    for mut running in field {
        running.verify(stage, &truth, false).await?;
    }

    for contestant in stage.field(&[EVENKEEL, KUBE_LEAN, GO_LEAN]) {
        let proxy = Proxy::start(stage.cluster.config()).await?;
        let mut running = stage.run(contestant, &["pods"], Some(&proxy)).await?;
        let resting = running.peak()?;
        for pod in &mut pods[..5] {
            running.ask(&update(stage, &mut generator, pod, &mut truth).await?).await?;
            let gap = proxy.cut(Match::watch("pods"));
            let missed = update(stage, &mut generator, pod, &mut truth).await?;
            // kube-runtime relists only for a 410 inside the stream.
            let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410,
                "message": "too old resource version"});
            let expired = Reply::status(200).body(format!("{}\n", json!({"type": "ERROR", "object": status})));
            let expiry = proxy.respond(Match::watch("pods").times(1), expired);
            gap.lift();
            running.ask(&missed).await?;
            ensure!(expiry.hits() == 1, "{} did not relist", running.name);
        }
        results.add(&rows::RELISTS, running.name, running.peak()? / resting);
        running.verify(stage, &truth, false).await?;
    }
    Ok(())
}

pub async fn unrelated(stage: &Stage, results: &mut Results) -> Result<()> {
    let truth = with_pods(stage, PODS, 1).await?;
    for contestant in stage.turns(&[EVENKEEL, KUBE_LEAN, GO_LEAN]) {
        results.add(&rows::UNRELATED, contestant.name, sync(stage, contestant, "pods", &truth).await?.1);
    }
    Ok(())
}

async fn with_shapes(stage: &Stage) -> Result<Truth> {
    let mut truth = Truth::default();
    fill_pods(stage, shapes::pods(PODS), &mut truth).await?;
    Ok(truth)
}

pub async fn shapes(stage: &Stage, results: &mut Results) -> Result<()> {
    let truth = with_shapes(stage).await?;
    for contestant in stage.turns(&[EVENKEEL, KUBE_LEAN, GO_LEAN, GO_FAST]) {
        let (cpu, memory) = sync(stage, contestant, "pods", &truth).await?;
        results.add(&rows::SHAPES_MEMORY, contestant.name, memory);
        results.add(&rows::SHAPES_CPU, contestant.name, cpu);
    }
    Ok(())
}

pub async fn widgets(stage: &Stage, results: &mut Results) -> Result<()> {
    let (mut generator, mut truth) = (Generator::new(PODS), Truth::default());
    let widgets = generator.pods(PODS, REPLICAS).map(|mut pod| {
        (pod["apiVersion"], pod["kind"]) = (json!(format!("{GROUP}/v1")), json!("Widget"));
        pod["spec"] = json!({"pod": pod["spec"].take()});
        pod
    });
    stage.fill(&format!("{GROUP}/widgets"), &format!("/apis/{GROUP}/v1/widgets"), widgets, &mut truth).await?;
    for contestant in stage.turns(&[EVENKEEL, KUBE_LEAN, KUBE_FAST]) {
        let (cpu, memory) = sync(stage, contestant, "widgets", &truth).await?;
        results.add(&rows::WIDGETS_MEMORY, contestant.name, memory);
        results.add(&rows::WIDGETS_CPU, contestant.name, cpu);
    }
    Ok(())
}

pub async fn secrets(stage: &Stage, results: &mut Results) -> Result<()> {
    const SIZE: usize = 100_000;
    let (mut generator, mut truth, mut noise) = (Generator::new(0), Truth::default(), fastrand::Rng::with_seed(1));
    let secrets = (0..2000).map(|number| {
        let mut value = vec![0; SIZE];
        noise.fill(&mut value);
        let metadata = json!({"namespace": "default", "name": format!("secret-{number}"), "uid": generator.uid()});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"value": STANDARD.encode(value)}})
    });
    stage.fill("secrets", "/api/v1/secrets", secrets, &mut truth).await?;
    for (row, job) in [(&rows::SECRETS, "secrets"), (&rows::SECRET_METADATA, "secret-metadata")] {
        for contestant in stage.turns(&[EVENKEEL, KUBE_LEAN, GO_LEAN]) {
            let mut running = stage.run(contestant, &[job], None).await?;
            running.timed("use default/secret-7", SIZE as u64).await?;
            results.add(row, running.name, running.peak()?);
            running.verify(stage, &truth, true).await?;
        }
    }
    Ok(())
}

pub async fn churn(stage: &Stage, results: &mut Results) -> Result<()> {
    const COUNT: usize = 5000;
    const STEP: usize = 500;
    let (mut generator, mut truth) = (Generator::new(COUNT), Truth::default());
    fill_pods(stage, generator.pods(COUNT, REPLICAS), &mut truth).await?;
    let mut running = stage.run(EVENKEEL, &["pods"], None).await?;
    let resting = running.peak()?;
    for _ in 0..10 {
        for old in truth.0.keys().cloned().collect::<Vec<_>>().chunks(STEP) {
            let mut last = String::new();
            // One at a time. The changes of one transaction share a version, so a watch cannot resume among them.
            for (old, new) in old.chunks(1).zip(generator.pods(old.len(), REPLICAS.min(old.len()))) {
                stage.remove("pods", old, &mut truth).await?;
                last = format!("await {} {}", key(&new), stage.put("pods", [new], &mut truth).await?);
            }
            running.ask(&last).await?;
        }
        stage.cluster.compact().await?;
    }
    results.add(&rows::CHURN, running.name, running.peak()? / resting);
    running.verify(stage, &truth, false).await.map(drop)
}

pub async fn scale(stage: &Stage, results: &mut Results) -> Result<()> {
    let (mut generator, mut truth, mut costs) = (Generator::new(100_000), Truth::default(), Vec::new());
    for more in [10_000, 90_000] {
        fill_pods(stage, generator.pods(more, REPLICAS), &mut truth).await?;
        for _ in 0..stage.rounds {
            costs.push(sync(stage, EVENKEEL, "pods", &truth).await?);
        }
    }
    for (small, large) in costs.iter().zip(&costs[stage.rounds..]) {
        results.add(&rows::SCALE_CPU, EVENKEEL.name, large.0 / small.0);
        results.add(&rows::SCALE_MEMORY, EVENKEEL.name, large.1 / small.1);
    }
    Ok(())
}

pub async fn stay(stage: &Stage, args: &Args) -> Result<()> {
    if args.shapes { with_shapes(stage).await } else { with_pods(stage, PODS, args.replicas.max(1)).await }?;
    println!("KUBECONFIG={} target/release/bench-evenkeel pods", stage.cluster.kubeconfig().display());
    std::future::pending().await
}
