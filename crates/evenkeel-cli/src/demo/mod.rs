//! `evenkeel demo`: the site operator on a real control plane.

mod kubelet;
mod meter;
mod next_release;
mod steps;

use crate::{
    cluster,
    stop::unless_signalled,
    ui::{self, BOLD, CYAN, DIM},
};
use anyhow::{Context, Result, bail, ensure};
use evenkeel::{Client, Handle, Options, kube::CustomResourceExt};
use evenkeel_test::Cluster;
use site_operator::Site;
use std::{net::Ipv4Addr, time::Instant};
use steps::Demo;

const NAMESPACE: &str = "default";

#[derive(clap::Args)]
pub struct Args {
    /// End after the last step, and fail if one did not happen [default: stay until Ctrl-C]
    #[arg(long)]
    exit: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let finished = unless_signalled(show(&args)).await?.is_some();
    ensure!(finished || !args.exit, "the demo was stopped before its last step");
    Ok(())
}

async fn show(args: &Args) -> Result<()> {
    ui::line(format_args!("{BOLD}evenkeel demo:{BOLD:#} an operator that serves a ConfigMap as a web site\n"));
    let cluster = cluster::start().await?;
    let operator = start_operator(&cluster).await?;
    let user = Client::builder("demo").config(cluster.config()).connect().await?;
    ui::line(format_args!(
        "\n{DIM}Each \"seen\" is read back from the API server, and each \"cost\" from the operator's metrics.\n\
         A run is one call of the reconciler. It skips a write that would change nothing.{DIM:#}"
    ));

    let mut demo = Demo::new(user, &operator, cluster.has_controller_manager());
    demo.play(cluster.options()).await?;
    if args.exit {
        operator.stop().await?;
        ensure!(cluster.has_controller_manager(), "step 4 did not happen, because it needs kube-controller-manager");
        return Ok(cluster.stop().await?);
    }

    let kubelet = demo.into_kubelet();
    invite(&cluster, &operator);
    tokio::select! {
        result = operator.join() => result.context("the operator failed")?,
        () = kubelet.keep_running() => {}
    }
    bail!("the operator ended by itself")
}

async fn start_operator(cluster: &Cluster) -> Result<Handle> {
    let started = Instant::now();
    let start = async {
        // Unlike the operator's own install, this makes the garbage collector learn of the kind at once.
        cluster.install_crd(Site::crd()).await?;
        let options = Options::default().config(cluster.config()).debug_address((Ipv4Addr::LOCALHOST, 0).into());
        let operator = site_operator::operator().start(options).await?;
        operator.ready().await?;
        anyhow::Ok(operator)
    };
    let operator = ui::progress("Starting the operator", start).await.context("cannot start the site operator")?;
    ui::done(format_args!("Installed the Site CRD and started site-operator {}", ui::since(started)));
    if let Some(address) = operator.debug_address() {
        ui::done(format_args!("Its debug page is at {CYAN}http://{address}/{CYAN:#}"));
    }
    Ok(operator)
}

fn invite(cluster: &Cluster, operator: &Handle) {
    ui::heading("Your turn. The demo goes on playing the kubelet. In another terminal:");
    cluster::print_access(cluster);
    ui::command("kubectl get sites,deployments,services,pods");
    ui::command(r#"kubectl patch site shop --type merge --patch '{"spec": {"replicas": 3}}'"#);
    ui::command("kubectl delete deployment shop");
    ui::command("kubectl delete configmap pages");
    if let Some(address) = operator.debug_address() {
        ui::line(format_args!("\nThen see why each run happened: {CYAN}http://{address}/{CYAN:#}"));
    }
    ui::line("\nCtrl-C stops everything and removes its data.");
}
