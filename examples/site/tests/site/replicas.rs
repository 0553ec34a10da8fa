//! Processes that each have a proxy, and the check that none wrote what the Lease gave to another.

use crate::process::Program;
use evenkeel_test::{Match, Proxy, Request, scrape};
use serde_json::Value;
use std::{
    fs,
    time::{Duration, Instant},
};

pub struct Replica {
    pub program: Program,
    pub proxy: Proxy,
    /// Each pause's start and end.
    pub pauses: Vec<(Instant, Instant)>,
}

impl Replica {
    /// `mode` is `--leader-elect` or `--shard`.
    pub async fn start(program: &str, config: kube::Config, mode: &str) -> Self {
        let proxy = Proxy::start(config).await.unwrap();
        let program = Program::of(program, |it| {
            it.arg("--kubeconfig").arg(proxy.kubeconfig()).args([mode, "--metrics-bind-address=127.0.0.1:0"])
        });
        program.says("is listening").await;
        Self { program, proxy, pauses: Vec::new() }
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        let log = self.program.log();
        let (_, text) = scrape::get(log.split("address=").nth(1)?.split_whitespace().next()?, "/metrics")?;
        scrape::sum(text.lines(), name)
    }

    /// Resident MiB, tasks and file descriptors.
    pub fn footprint(&self) -> Option<[f64; 3]> {
        let process = format!("/proc/{}", self.program.id());
        let status = fs::read_to_string(format!("{process}/status")).ok()?;
        let resident: f64 = status.split("VmRSS:").nth(1)?.split_whitespace().next()?.parse().ok()?;
        let descriptors = fs::read_dir(format!("{process}/fd")).ok()?.count();
        Some([resident / 1024.0, self.metric("evenkeel_tasks")?, descriptors as f64])
    }
}

/// As docs/maintainers/stored-formats.md defines it.
fn bucket_of(key: &str) -> u64 {
    let hash =
        key.bytes().fold(0xcbf29ce484222325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3));
    (hash ^ (hash >> 32)).wrapping_mul(0x9e3779b97f4a7c15) >> 57
}

/// Each holder's identity and buckets, by a write of the Lease. One that does not shard has them all.
fn holders(write: &Request) -> Vec<(String, u128)> {
    let lease: Value = serde_json::from_slice(write.body()).unwrap();
    let Some(table) = lease["metadata"]["annotations"]["evenkeel.dev/shards"].as_str() else {
        return vec![(lease["spec"]["holderIdentity"].as_str().unwrap_or_default().into(), u128::MAX)];
    };
    let table: Value = serde_json::from_str(table).unwrap();
    let buckets = |replica: &Value| u128::from_str_radix(replica["buckets"].as_str().unwrap(), 16).unwrap();
    table["replicas"].as_object().unwrap().iter().map(|(name, replica)| (name.clone(), buckets(replica))).collect()
}

/// Fails if a replica wrote for a Site that the Lease did not give it. Returns how many writes it checked, and how often
/// the holders changed.
pub fn check_writes(replicas: &[Replica]) -> (usize, usize) {
    let mut writes = Vec::new();
    for (number, replica) in replicas.iter().enumerate() {
        // A write that was already on its way when its process was paused cannot be fenced.
        let in_flight = |at| replica.pauses.iter().any(|(_, end)| (*end..*end + Duration::from_secs(1)).contains(&at));
        let counts = |request: &Request| match request.path() {
            path if path.contains("/leases") => matches!(request.status(), Some(200 | 201)),
            path => !path.contains("/events") && !in_flight(request.arrived()),
        };
        writes.extend(replica.proxy.requests(Match::writes()).into_iter().filter(counts).map(|it| (number, it)));
    }
    writes.sort_by_key(|(_, request)| request.arrived());
    let logs = Vec::from_iter(replicas.iter().map(|replica| replica.program.log()));
    let is = |number: usize, name: &str| logs[number].contains(&format!("identity={name:?}"));
    let (mut held, mut checked, mut changes) = (Vec::new(), 0, 0);
    for (number, write) in writes {
        if write.path().contains("/leases") {
            let before = std::mem::replace(&mut held, holders(&write));
            changes += usize::from(before != held);
            continue;
        }
        // A Site's children have its name.
        let path = Vec::from_iter(write.path().split("/namespaces/").nth(1).unwrap().split('/'));
        let bucket = bucket_of(&format!("{}/{}", path[0], path[2]));
        let has_it = held.iter().any(|(name, buckets)| buckets >> bucket & 1 == 1 && is(number, name));
        assert!(has_it, "replica {number} wrote {} in bucket {bucket}, and the Lease said {held:x?}", write.path());
        checked += 1;
    }
    (checked, changes)
}
