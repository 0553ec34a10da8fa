//! The `database-operator` program.

use database::Directory;
use evenkeel::prelude::*;
use std::path::PathBuf;

/// Runs replicated stores.
#[derive(clap::Parser)]
struct Flags {
    /// Where backups are kept. Mount a volume there
    #[arg(long, default_value = "/backups")]
    backup_directory: PathBuf,
}

async fn build(operator: Operator, flags: Flags) -> Result<Operator, Failure> {
    Ok(operator.controller(database::controller(Directory::new(flags.backup_directory))))
}

#[tokio::main]
async fn main() -> ExitCode {
    database::operator().version(env!("CARGO_PKG_VERSION")).main_with(build).await
}
