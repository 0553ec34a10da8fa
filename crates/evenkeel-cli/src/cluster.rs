//! `evenkeel cluster`, and the control plane of the other commands.

use crate::{stop::unless_signalled, ui};
use anyhow::{Context, Result};
use evenkeel_test::Cluster;
use std::{path::Path, time::Instant};

pub async fn run() -> Result<()> {
    let work = async {
        let cluster = start().await?;
        ui::heading("Use it from another terminal:");
        print_access(&cluster);
        ui::line("\nThere is no kubelet, so Pods do not run. Ctrl-C stops it and removes its data.");
        std::future::pending::<Result<()>>().await
    };
    unless_signalled(work).await.map(drop)
}

/// Starts a control plane, with a controller manager unless the binaries have none.
pub async fn start() -> Result<Cluster> {
    let started = Instant::now();
    let start = async {
        match Cluster::builder().controller_manager(true).start().await {
            Err(error) if error.to_string().contains("has no kube-controller-manager") => Cluster::start().await,
            result => result,
        }
    };
    let cluster = ui::progress("Starting a control plane", start).await?;
    let version = cluster.client()?.apiserver_version().await.context("cannot ask the API server for its version")?;
    let servers = match cluster.has_controller_manager() {
        true => "etcd, kube-apiserver and kube-controller-manager",
        false => "etcd and kube-apiserver",
    };
    ui::done(format_args!("Started Kubernetes {}: {servers} {}", version.git_version, ui::since(started)));
    if !cluster.has_controller_manager() {
        ui::warning(
            "there is no kube-controller-manager, so nothing collects garbage or makes Pods. The envtest archive does \
             not have one. To get it, install micromamba and leave KUBEBUILDER_ASSETS unset.",
        );
    }
    Ok(cluster)
}

pub fn print_access(cluster: &Cluster) {
    ui::command(format_args!("export KUBECONFIG={}", ui::quoted(cluster.kubeconfig())));
    // A shell reads an alias twice.
    ui::command(format_args!("alias kubectl={}", ui::quoted(Path::new(&ui::quoted(cluster.kubectl())))));
}
