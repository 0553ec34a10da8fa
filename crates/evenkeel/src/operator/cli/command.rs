//! The commands of every operator. Their names are part of the API.

use super::manifest_flags::ManifestFlags;
use std::path::PathBuf;

pub(super) const CRDS: &str = "crds";
pub(super) const MANIFESTS: &str = "manifests";
pub(super) const PLAN: &str = "plan";
pub(super) const MIGRATE: &str = "migrate";
pub(super) const COMMANDS: [&str; 4] = [CRDS, MANIFESTS, PLAN, MIGRATE];

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the CRDs as YAML, or check them against those that are installed
    #[group(skip)]
    Crds {
        /// Name each change from the cluster's CRDs, or from those in FILE, that loses data or strands objects
        #[arg(long, value_name = "FILE")]
        check: Option<Option<PathBuf>>,
    },
    /// Print all that an install needs as YAML. The Deployment gets these flags, and --leader-elect
    Manifests(ManifestFlags),
    /// Run each object once, store nothing, and print what would change
    #[group(skip)]
    Plan {
        /// The format of the plan
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        output: PlanFormat,
    },
    /// Rewrite every object in its CRD's storage version, so that older versions can be removed
    Migrate,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum PlanFormat {
    Text,
    Json,
}
