//! The driver: fills a control plane, runs each contestant against it, and measures them from outside.

mod bodies;
mod caches;
mod chart;
mod clusters;
mod compaction;
mod contestant;
mod descriptors;
mod election;
mod fixtures;
mod growth;
mod heartbeat;
mod lists;
mod managed_fields;
mod operators;
mod pods;
mod populated;
mod relay;
mod report;
mod scenario;
mod shapes;
mod shards;
mod silence;
mod site_tests;
mod stage;

use anyhow::anyhow;
use clap::{Parser, ValueEnum};
use futures_util::FutureExt;
use report::Results;
use scenario::{Scenario, Shared};
use std::{panic::AssertUnwindSafe, process::ExitCode, time::Instant};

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

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let all = Scenario::value_variants().split_last().map_or(&[][..], |(_stay, all)| all);
    let scenarios = if args.scenarios.is_empty() { all } else { &args.scenarios };
    let (mut shared, mut failed) = (Shared::default(), Vec::new());
    for (number, scenario) in scenarios.iter().enumerate() {
        eprintln!("== {scenario:?}");
        let (began, mut results) = (Instant::now(), Results::default());
        let work = AssertUnwindSafe(scenario.measure(&args, &mut shared, &scenarios[number..], &mut results));
        let outcome = work.catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("the driver panicked")));
        shared.keep_for(&scenarios[number + 1..]);
        println!("{}\n{}", results.summary(), results.details());
        match outcome.and_then(|()| if args.publish { results.publish() } else { Ok(()) }) {
            Ok(()) => eprintln!("== {scenario:?} took {} s", began.elapsed().as_secs()),
            Err(error) => {
                eprintln!("== {scenario:?} failed: {error:#}");
                failed.push(scenario);
            }
        }
    }
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("These scenarios failed, so their figures are incomplete: {failed:?}");
    ExitCode::FAILURE
}
