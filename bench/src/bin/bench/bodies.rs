//! What later runs ask of the server about unchanged objects, when only their metadata is cached.

use crate::{
    contestant::EVENKEEL,
    fixtures::{Fixtures, Sites, numbered},
    report::{Results, rows},
    stage::{Stage, Truth},
};
use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use bench::loads::{LARGE_CHILD, LARGE_CHILDREN, SECRETS};
use evenkeel_test::{Match, Proxy};
use serde_json::json;

const SECRET: usize = 100_000;
const LATER_RUNS: usize = 3;

pub async fn measure(stage: &Stage, results: &mut Results) -> Result<()> {
    let (mut fixtures, mut noise) = (Fixtures::new(), fastrand::Rng::with_seed(1));
    let mut reader = fixtures.sites(stage, numbered(1)).await?;
    let secrets = (0..SECRETS).map(|number| {
        let mut value = vec![0; SECRET];
        noise.fill(&mut value);
        let content = json!({"data": {"value": STANDARD.encode(value)}});
        fixtures.object("Secret", &reader.namespace, &format!("secret-{number}"), content)
    });
    stage.fill("secrets", "/api/v1/secrets", secrets, &mut Truth::default()).await?;
    let requests = later_requests(stage, &mut reader, "bodies", "secrets", SECRETS * SECRET).await?;
    results.add(&rows::BODIES, EVENKEEL.name, requests);

    let mut owner = fixtures.sites(stage, numbered(1)).await?;
    let requests = later_requests(stage, &mut owner, "skips", "configmaps", LARGE_CHILDREN).await?;
    stage.expect_children(&owner.namespace, LARGE_CHILDREN, LARGE_CHILD).await?;
    results.add(&rows::SKIPS, EVENKEEL.name, requests);
    Ok(())
}

/// The mean for each run after the first. A run answers with `answer` plus its Site's generation.
async fn later_requests(stage: &Stage, site: &mut Sites, job: &str, resource: &str, answer: usize) -> Result<f64> {
    let proxy = Proxy::start(stage.cluster.config()).await?;
    let requests = || proxy.count(Match::resource(resource)) - proxy.count(Match::watch(resource));
    let mut running = stage.run(EVENKEEL, &[job, &site.namespace], Some(&proxy)).await?;
    running.answers(answer as u64 + 1).await?;
    let before = requests();
    for _ in 0..LATER_RUNS {
        running.answers(answer as u64 + site.edit(stage).await?).await?;
    }
    Ok((requests() - before) as f64 / LATER_RUNS as f64)
}
