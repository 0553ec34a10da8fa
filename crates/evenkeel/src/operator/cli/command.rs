//! The commands of every operator. Their names are part of the API.

use super::manifest_flags::ManifestFlags;

pub(super) const CRDS: &str = "crds";
pub(super) const MANIFESTS: &str = "manifests";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the CRDs as YAML
    Crds,
    /// Print all that an install needs as YAML. The Deployment gets these flags, and --leader-elect
    Manifests(ManifestFlags),
}
