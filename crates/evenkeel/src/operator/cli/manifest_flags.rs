//! The flags of `manifests`. Their names are part of the API.

#[derive(clap::Args, Default)]
#[group(skip)]
pub(super) struct ManifestFlags {
    /// The container image [default: NAME:latest]
    #[arg(long)]
    pub image: Option<String>,
}
