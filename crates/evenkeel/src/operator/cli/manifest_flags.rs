//! The flags of `manifests`. Their names are part of the API.
//!
//! A program's own flags may share no name and no id with these, so the names avoid common words where they can.

use crate::{model::quantity::same_quantity, operator::manifests::Settings};
use std::path::PathBuf;

const DEPLOYMENT: &str = "The Deployment";
const OBJECTS: &str = "Further objects";

#[derive(clap::Args, Default)]
#[group(skip)]
pub(super) struct ManifestFlags {
    /// Write a Helm chart or a kustomize base into --output-dir, and print nothing
    #[arg(id = "manifests-format", long = "format", value_name = "FORMAT", requires = "manifests-output-dir")]
    pub format: Option<Format>,
    /// Where --format writes. It replaces what it wrote there before, and no other file
    #[arg(id = "manifests-output-dir", long = "output-dir", value_name = "DIRECTORY", requires = "manifests-format")]
    pub output_dir: Option<PathBuf>,
    /// Leave the descriptions out of the CRDs
    #[arg(long)]
    no_crd_descriptions: bool,

    /// The container image [default: NAME:latest]
    #[arg(long, help_heading = DEPLOYMENT)]
    image: Option<String>,
    /// How many Pods run: 1 unless you say otherwise, 2 with webhooks, and 3 with --shard
    #[arg(long, help_heading = DEPLOYMENT, value_name = "NUMBER", value_parser = clap::value_parser!(i32).range(0..))]
    deployment_replicas: Option<i32>,
    /// The container's requests, such as cpu=100m,memory=64Mi
    #[arg(long, help_heading = DEPLOYMENT, value_name = "AMOUNTS", value_delimiter = ',', value_parser = amount)]
    container_requests: Vec<(String, String)>,
    /// The container's limits, such as memory=256Mi
    #[arg(long, help_heading = DEPLOYMENT, value_name = "AMOUNTS", value_delimiter = ',', value_parser = amount)]
    container_limits: Vec<(String, String)>,
    /// A variable in the container's environment, such as RUST_LOG=debug; repeatable
    #[arg(long, help_heading = DEPLOYMENT, value_name = "NAME=VALUE", value_parser = variable)]
    container_env: Vec<(String, String)>,

    /// Add a ClusterRole to view each custom resource, and one to edit it
    #[arg(long, help_heading = OBJECTS)]
    with_user_roles: bool,
    /// Add a NetworkPolicy that admits only webhook calls, and scrapes from namespaces labelled metrics=enabled
    #[arg(long, help_heading = OBJECTS)]
    with_network_policy: bool,
    /// Add a ServiceMonitor for the Prometheus operator
    #[arg(long, help_heading = OBJECTS)]
    with_service_monitor: bool,
    /// Have cert-manager issue the certificates of the webhooks and of --metrics-secure
    #[arg(long, help_heading = OBJECTS)]
    pub with_cert_manager: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Helm,
    Kustomize,
}

impl ManifestFlags {
    pub fn settings(&self, args: Vec<String>) -> Settings {
        Settings {
            image: self.image.clone(),
            args,
            env: self.container_env.clone(),
            requests: self.container_requests.clone(),
            limits: self.container_limits.clone(),
            replicas: self.deployment_replicas,
            has_user_roles: self.with_user_roles,
            has_network_policy: self.with_network_policy,
            has_service_monitor: self.with_service_monitor,
            has_certificates: self.with_cert_manager,
            has_descriptions: !self.no_crd_descriptions,
        }
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE, such as RUST_LOG=debug")
}

fn amount(text: &str) -> Result<(String, String), &'static str> {
    // Only a well-formed quantity is the same as itself.
    let pair = variable(text).ok().filter(|(_, amount)| same_quantity(amount, amount) && !amount.starts_with('-'));
    pair.ok_or("write it as RESOURCE=QUANTITY, such as cpu=500m or memory=256Mi")
}
