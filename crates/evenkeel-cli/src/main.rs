//! The `evenkeel` command.

mod cluster;
mod demo;
mod dev;
mod new;
mod stop;
mod ui;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use std::{io::Write, process::ExitCode};

/// Make, run and test Kubernetes operators, with no Docker and no cluster.
#[derive(Parser)]
#[command(name = "evenkeel", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
To begin:
  evenkeel demo
  evenkeel new shop-operator --kind Shop --group example.com [--evenkeel-git URL | --evenkeel-path DIR]
  cd shop-operator && cargo test && evenkeel dev

Environment:
  KUBEBUILDER_ASSETS           A directory with the control plane's binaries [default: installed on first use]
  EVENKEEL_KUBERNETES_VERSION  The version to install, such as 1.30
  NO_COLOR                     Turns colour off";

#[derive(Subcommand)]
enum Command {
    /// Watch an example operator at work on a real control plane
    Demo(demo::Args),
    /// Make an operator's project, with tests
    New(new::Args),
    /// Run a throw-away control plane until Ctrl-C
    Cluster,
    /// Run this project's operator on a throw-away control plane, and restart it on each save
    Dev(dev::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(evenkeel completions bash)")]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Demo(args) => block_on(demo::run(args)),
        Command::New(args) => new::run(&args),
        Command::Cluster => block_on(cluster::run()),
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Completions { shell } => completions(shell),
    };
    result.inspect_err(ui::error).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let result = runtime.block_on(command);
    // An interrupted install of the control plane must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn completions(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "evenkeel", &mut script);
    match std::io::stdout().write_all(&script) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
