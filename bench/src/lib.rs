//! What the driver and the Rust contestants share.
//!
//! A contestant is started as `PROGRAM JOB SETTINGS [NAMESPACES]`, with `KUBECONFIG` set. It prints `ready` once its
//! caches have synced, answers each line of standard input with one line, and ends when that input does. The driver
//! measures it from outside. `client-go/main.go` speaks the same protocol.

pub mod cache;
pub mod kinds;
pub mod loads;
pub mod operator;
pub mod tally;

use anyhow::{Context, Result, bail};
use std::path::PathBuf;
use tokio::sync::mpsc;

/// What a contestant is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Job {
    /// Cache Pods.
    Pods,
    /// Cache the metadata of Pods.
    PodMetadata,
    /// Cache a custom resource.
    Widgets,
    /// Cache Secrets.
    Secrets,
    /// Cache the metadata of Secrets, and fetch the one that is used.
    SecretMetadata,
    /// Give each Site a Deployment, a Service and a status.
    Sites,
    /// Read each Site's ConfigMap, and write nothing.
    Readers,
    /// Cache Pods, of which only the Node is read.
    Placements,
    /// For each Site, read the zone of every Node.
    Zones,
    /// List each Site's ConfigMap by label.
    Labelled,
    /// For each Site, read the one busy ConfigMap.
    Busy,
    /// For each Site, list ConfigMaps by a negative selector of its own.
    Negative,
    /// Read large Secrets, whose metadata alone is cached.
    Bodies,
    /// Own large ConfigMaps, whose metadata alone is cached.
    Skips,
    /// Own many ConfigMaps at once.
    Burst,
    /// For each ConfigMap, read a Secret, a Service and a ServiceAccount.
    Spread,
    /// Cache all Pods, and read the one that each Site names.
    OnePod,
    /// For each Site, read a ConfigMap and a ServiceAccount in the cluster of its own Secret.
    Clusters,
    /// For each Site, wait 50 ms, again and again.
    Waits,
}

/// A contestant's arguments.
pub struct Task {
    /// What to do.
    pub job: Job,
    /// Where an operator works. One under load takes several, with commas between them, or none to mean all.
    pub namespace: String,
    /// The only cluster that it may use.
    pub kubeconfig: PathBuf,
    settings: String,
}

impl Task {
    /// Reads this process's arguments.
    pub fn given() -> Result<Self> {
        let mut args = std::env::args().skip(1);
        let Some(Ok(job)) = args.next().map(|job| clap::ValueEnum::from_str(&job, false)) else {
            bail!("this is a contestant, which takes JOB SETTINGS [NAMESPACE]; run `bench` instead");
        };
        let kubeconfig = std::env::var_os("KUBECONFIG").context("KUBECONFIG is not set")?.into();
        Ok(Self {
            job,
            settings: args.next().unwrap_or_default(),
            namespace: args.next().unwrap_or_default(),
            kubeconfig,
        })
    }

    /// Whether this word is among the settings.
    pub fn has(&self, setting: &str) -> bool {
        self.settings.split(',').any(|word| word == setting)
    }
}

/// Reads one kubeconfig, and never falls back to another.
pub async fn config(kubeconfig: &std::path::Path) -> Result<kube::Config> {
    let file = kube::config::Kubeconfig::read_from(kubeconfig)?;
    Ok(kube::Config::from_custom_kubeconfig(file, &Default::default()).await?)
}

/// Prints `ready`, and gives the lines of standard input.
pub fn ready() -> mpsc::UnboundedReceiver<String> {
    println!("ready");
    let (sender, commands) = mpsc::unbounded_channel();
    std::thread::spawn(move || std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    commands
}
