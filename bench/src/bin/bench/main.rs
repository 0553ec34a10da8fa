//! The driver: fills a control plane, runs each contestant against it, and measures them from outside.

mod caches;
mod chart;
mod contestant;
mod managed_fields;
mod operators;
mod pods;
mod report;
mod shapes;
mod site_tests;
mod stage;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use report::Results;

/// Measures evenkeel beside kube-runtime and client-go. Start it with `bench/run`.
#[derive(Parser)]
pub struct Args {
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    /// How often each measurement is made
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Leave out the peers, as when tuning
    #[arg(long, conflicts_with = "publish")]
    alone: bool,
    /// Replace these scenarios' figures in docs/
    #[arg(long)]
    publish: bool,
    /// The mean size of a workload, for `stay`
    #[arg(long, default_value_t = caches::REPLICAS)]
    replicas: usize,
    /// The Pods of `shapes`, for `stay`
    #[arg(long, conflicts_with = "replicas")]
    shapes: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    /// Sync and read 20,000 Pods, whole and as metadata
    Pods,
    /// Follow 20,000 updates, and five relists
    Changes,
    /// Sync 20,000 Pods that share no workload
    Unrelated,
    /// Sync 20,000 Pods of sixty shapes, with few siblings
    Shapes,
    /// Sync 20,000 custom resources
    Widgets,
    /// Use one Secret among 2,000 large ones
    Secrets,
    /// Replace every workload ten times
    Churn,
    /// Sync 100,000 Pods against 10,000
    Scale,
    /// Converge 2,000 Sites, and restart over them
    Sites,
    /// Wake one of 1,000 and of 10,000 primaries
    Wakes,
    /// Run the tests of the site example on a simulated cluster and on a real one
    Simulated,
    /// Fill a control plane with 20,000 Pods and leave it running, for a profiler
    Stay,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let all = Scenario::value_variants().split_last().map_or(&[][..], |(_stay, all)| all);
    for scenario in if args.scenarios.is_empty() { all } else { &args.scenarios } {
        eprintln!("== {scenario:?}");
        let (stage, mut results) = (|| stage::Stage::start(&args), Results::default());
        match scenario {
            Scenario::Pods => caches::pods(&stage().await?, &mut results).await,
            Scenario::Changes => caches::changes(&stage().await?, &mut results).await,
            Scenario::Unrelated => caches::unrelated(&stage().await?, &mut results).await,
            Scenario::Shapes => caches::shapes(&stage().await?, &mut results).await,
            Scenario::Widgets => caches::widgets(&stage().await?, &mut results).await,
            Scenario::Secrets => caches::secrets(&stage().await?, &mut results).await,
            Scenario::Churn => caches::churn(&stage().await?, &mut results).await,
            Scenario::Scale => caches::scale(&stage().await?, &mut results).await,
            Scenario::Sites => operators::sites(&stage().await?, &mut results).await,
            Scenario::Wakes => operators::wakes(&stage().await?, &mut results).await,
            Scenario::Simulated => site_tests::measure(args.rounds, &mut results),
            Scenario::Stay => caches::stay(&stage().await?, &args).await,
        }?;
        println!("{}\n{}", results.summary(), results.details());
        if args.publish {
            results.publish()?;
        }
    }
    Ok(())
}
