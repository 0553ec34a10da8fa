//! The project in the current folder, as Cargo sees it.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::{env, path::PathBuf, process::Stdio};
use tokio::process::Command;

pub struct Project {
    /// The root of its workspace.
    pub root: PathBuf,
    pub target: PathBuf,
    pub binary: String,
    manifest: PathBuf,
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_default_members: Vec<String>,
    workspace_root: PathBuf,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    id: String,
    manifest_path: PathBuf,
    default_run: Option<String>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

impl Project {
    pub async fn find(wanted: Option<&str>) -> Result<Self> {
        let output = cargo().args(["metadata", "--no-deps", "--format-version=1"]).output().await.context(NO_CARGO)?;
        ensure!(
            output.status.success(),
            "found no project here. Run `evenkeel dev` in an operator's folder, or make one with `evenkeel new`. \
             Cargo says:\n{}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        let metadata: Metadata = serde_json::from_slice(&output.stdout).context("cannot read Cargo's metadata")?;

        let nearby = |package: &&Package| wanted.is_some() || metadata.workspace_default_members.contains(&package.id);
        let binaries = metadata.packages.iter().filter(nearby).flat_map(|package| {
            let targets = package.targets.iter().filter(|target| target.kind == ["bin"]);
            targets.map(move |target| (package, target.name.as_str()))
        });
        let chosen = binaries
            .clone()
            .filter(|(package, name)| wanted.or(package.default_run.as_deref()).is_none_or(|wanted| wanted == *name));
        let [(package, binary)] = chosen.collect::<Vec<_>>()[..] else {
            let names = binaries.map(|(_, name)| name).collect::<Vec<_>>().join(", ");
            ensure!(!names.is_empty(), "the project has no binary. Add a src/main.rs that calls `Operator::main`");
            bail!("cannot tell which binary is the operator. Give --bin one of: {names}");
        };
        let (binary, manifest) = (binary.into(), package.manifest_path.clone());
        Ok(Self { root: metadata.workspace_root, target: metadata.target_directory, binary, manifest })
    }

    /// Returns the program's path. Cargo shows its own progress and diagnostics.
    pub async fn build(&self) -> Result<PathBuf> {
        let mut build = cargo();
        build.args(["build", "--message-format=json-render-diagnostics", "--bin", &self.binary]);
        build.arg("--manifest-path").arg(&self.manifest).stdout(Stdio::piped());
        let output = build.spawn().context(NO_CARGO)?.wait_with_output().await.context("cannot wait for cargo")?;
        ensure!(output.status.success(), "{} does not build", self.binary);
        let messages = String::from_utf8_lossy(&output.stdout);
        let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let program = messages.find_map(|message| message["executable"].as_str().map(PathBuf::from));
        program.with_context(|| format!("cargo built no program for {}", self.binary))
    }
}

const NO_CARGO: &str = "cannot run cargo, which must be on PATH";

fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}
