//! Installs from conda-forge.

use std::path::Path;

use crate::error::Result;

pub(super) const TOOLS: [&str; 3] = ["micromamba", "mamba", "conda"];

pub(super) fn install(tool: &Path, version: &str, prefix: &Path, log: &Path) -> Result<()> {
    super::run(&format!("installing Kubernetes {version} and etcd from conda-forge"), tool, log, |command| {
        command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]).arg(prefix);
        command.args([format!("kubernetes-server={version}"), format!("kubernetes-client={version}")]);
        // The solver takes the newest, so 3.5 or later wherever the channel has it.
        command.arg("etcd>=3.4");
    })
}
