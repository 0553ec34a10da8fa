//! The operator's memory with a metadata-only cache and with a full one, over 300 large CRDs. Linux only.

use crd_audit::{CrdAudit, CrdAuditSpec};
use evenkeel::{Client, Failure, Options, Watch, kube::CustomResourceExt};
use evenkeel_test::{Cluster, eventually};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use serde_json::{Map, json};
use std::{env, process::Command};

const CRDS: usize = 300;
const FIELDS: usize = 600;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    if let [_, mode, kubeconfig] = &env::args().collect::<Vec<_>>()[..] {
        return measure(mode, kubeconfig).await;
    }
    let cluster = Cluster::start().await?;
    cluster.install_crd(CrdAudit::crd()).await?;
    let user = Client::builder("user").config(cluster.config()).connect().await?;
    let mut bytes = 0;
    for number in 0..CRDS {
        bytes += serde_json::to_vec(&*user.create(large_crd(number)?).await?)?.len();
    }
    println!("{CRDS} CRDs, {:.1} MB as JSON, of which 3 are audited", bytes as f64 / 1e6);
    for mode in ["metadata", "full"] {
        user.create(CrdAudit::new(mode, CrdAuditSpec { group: "group0.example.com".into() })).await?;
        // A process for each, so that neither inherits the other's heap.
        let status = Command::new(env::current_exe()?).arg(mode).arg(cluster.kubeconfig()).status()?;
        assert!(status.success(), "{mode}: {status}");
        user.delete::<CrdAudit>(mode).await?;
    }
    Ok(())
}

/// Each field has a description of 40 words, drawn from 500 made-up ones.
fn large_crd(number: usize) -> serde_json::Result<Crd> {
    let mut random = fastrand::Rng::with_seed(0);
    let words: Vec<String> = (0..500).map(|n| (0..3 + n % 7).map(|_| random.lowercase()).collect()).collect();
    random.seed(number as u64);
    let mut description = || (0..40).map(|_| &*words[random.usize(..words.len())]).collect::<Vec<_>>().join(" ");
    let fields: Map<_, _> =
        (0..FIELDS).map(|n| (format!("field{n}"), json!({"type": "string", "description": description()}))).collect();
    let (group, plural) = (format!("group{}.example.com", number / 3), format!("things{number}"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
    serde_json::from_value(json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": format!("Thing{number}"), "plural": plural},
            // A version that is served would make the API server spend minutes on its OpenAPI document.
            "versions": [{"name": "v1", "served": false, "storage": true, "schema": schema}],
        },
    }))
}

async fn measure(mode: &str, kubeconfig: &str) -> Result<(), Failure> {
    let watch = if mode == "full" { Watch::new() } else { Watch::new().metadata_only() };
    let operator = crd_audit::operator_with(watch).start(Options::default().kubeconfig(kubeconfig)).await?;
    eventually("the audit", async || operator.client().get::<CrdAudit>(mode).await.ok()??.status.clone()).await;

    let (metrics, status) = (operator.metrics(), std::fs::read_to_string("/proc/self/status")?);
    let figure = |text: &str, line_has: &str| {
        let line = text.lines().find(|line| line.starts_with(line_has))?;
        line.split_whitespace().rev().find_map(|word| word.parse::<f64>().ok())
    };
    let cache = figure(&metrics, r#"evenkeel_cache_bytes{cache="apiextensions"#).ok_or("no such metric")?;
    let resident = figure(&status, "VmRSS:").ok_or("no VmRSS")? * 1024.0;
    println!("{mode:>8}: the cache holds {:.1} MB, and the process {:.1} MB", cache / 1e6, resident / 1e6);
    Ok(())
}
