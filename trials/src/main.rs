//! Lives through many days, or tells the story of one.

use clap::Parser;
use evenkeel_trials::live;
use std::process::ExitCode;

/// Holds evenkeel to its promises on generated bad days
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(default_value_t = 0)]
    first: u64,
    /// How many seeds to try. Without this, the story of the first is told
    #[arg(long)]
    days: Option<u64>,
    /// Stop after this many breaches
    #[arg(long, default_value_t = 20)]
    breaches: usize,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let (mut days, mut runs, mut calls, mut breaches) = (0, 0, 0, 0);
    for seed in args.first..args.first.saturating_add(args.days.unwrap_or(1)) {
        let outcome = live(seed, args.days.is_none());
        outcome.story.iter().for_each(|line| println!("{line}"));
        (days, runs, calls) = (days + 1, runs + outcome.runs, calls + outcome.calls);
        if let Some(breach) = outcome.breach {
            println!("seed {seed}: {breach}");
            breaches += 1;
        }
        if breaches >= args.breaches {
            break;
        }
    }
    println!("{days} days, {runs} runs, {calls} calls, {breaches} breaches");
    if breaches == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
