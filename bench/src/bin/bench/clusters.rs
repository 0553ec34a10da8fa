//! Many links to one server, each from a Secret of its own, against one link.

use crate::{
    contestant::EVENKEEL,
    fixtures::{Fixtures, numbered},
    report::{Results, rows},
    stage::{Stage, Truth},
};
use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use bench::loads::{SHARED, SPREAD};
use serde_json::json;
use std::fs;

const CLUSTERS: usize = 200;

pub async fn measure(stage: &Stage, results: &mut Results) -> Result<()> {
    let mut fixtures = Fixtures::new();
    for (kind, stored) in [("ConfigMap", "configmaps"), ("ServiceAccount", "serviceaccounts")] {
        let object = fixtures.object(kind, SHARED, SPREAD, json!({}));
        stage.fill(stored, &format!("/api/v1/{stored}"), [object], &mut Truth::default()).await?;
    }
    let (one, many) = (fleet(stage, &mut fixtures, 1).await?, fleet(stage, &mut fixtures, CLUSTERS).await?);
    for _ in 0..stage.rounds {
        let (threads_of_one, memory_of_one) = cost(stage, &one, 1).await?;
        let (threads, memory) = cost(stage, &many, CLUSTERS).await?;
        results.add(&rows::CLUSTERS_THREADS, EVENKEEL.name, threads - threads_of_one);
        results.add(&rows::CLUSTERS_MEMORY, EVENKEEL.name, (memory - memory_of_one) / (CLUSTERS - 1) as f64);
    }
    Ok(())
}

/// A namespace with a Site and a Secret for each cluster.
async fn fleet(stage: &Stage, fixtures: &mut Fixtures, count: usize) -> Result<String> {
    let config = stage.cluster.config();
    let certificate = STANDARD.encode(config.root_cert.unwrap_or_default().concat());
    let authority = STANDARD.encode(format!("-----BEGIN CERTIFICATE-----\n{certificate}\n-----END CERTIFICATE-----\n"));
    let server = json!({"server": config.cluster_url.to_string(), "certificate-authority-data": authority});
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": server}],
        "users": [{"name": "it", "user": config.auth_info}],
    });
    let namespace = fixtures.sites(stage, numbered(count)).await?.namespace;
    let content = json!({"data": {"value": STANDARD.encode(kubeconfig.to_string())}});
    let secrets = numbered(count).map(|name| fixtures.object("Secret", &namespace, &name, content.clone()));
    stage.fill("secrets", "/api/v1/secrets", secrets, &mut Truth::default()).await?;
    Ok(namespace)
}

/// Its threads and its peak MiB, once every cluster has been read.
async fn cost(stage: &Stage, namespace: &str, count: usize) -> Result<(f64, f64)> {
    let mut running = stage.run(EVENKEEL, &["clusters", namespace], None).await?;
    running.answers(count as u64).await?;
    Ok((fs::read_dir(running.proc("task")?)?.count() as f64, running.peak()?))
}
