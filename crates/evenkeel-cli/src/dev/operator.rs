//! The operator's process.

use super::sources::{Stamp, stamp};
use anyhow::{Context, Result, anyhow, ensure};
use evenkeel_test::{
    Cluster,
    supervisor::{self, Output},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use std::{ffi::OsString, net::SocketAddr, path::Path, process::Stdio, time::Duration};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, Command},
    time::timeout,
};

const GRACE: Duration = Duration::from_secs(5);
const PRINT_LIMIT: Duration = Duration::from_secs(30);

/// All that stays the same from one start to the next.
pub struct Launcher<'a> {
    pub cluster: &'a Cluster,
    pub page: SocketAddr,
    pub flags: &'a [OsString],
}

impl Launcher<'_> {
    /// The operator installs its CRDs too, but the garbage collector would take up to 30 s to learn of them.
    pub async fn install_crds(&self, program: &Path) -> Result<()> {
        let call = format!("`{} crds`", program.file_name().unwrap_or_default().display());
        let mut print = Command::new(program);
        print.args(self.flags).arg("crds").env("KUBECONFIG", self.cluster.kubeconfig());
        let output = timeout(PRINT_LIMIT, print.stdin(Stdio::null()).kill_on_drop(true).output()).await;
        let output = output.map_err(|_| anyhow!("{call} does not end. The program must call `Operator::main`"))?;
        let output = output.with_context(|| format!("cannot run {call}"))?;
        ensure!(output.status.success(), "{call} failed:\n{}", String::from_utf8_lossy(&output.stderr).trim());

        let crds = serde_saphyr::from_multiple::<CustomResourceDefinition>(&String::from_utf8_lossy(&output.stdout));
        for mut crd in crds.with_context(|| format!("{call} printed something other than CRDs"))? {
            // It names a Service. The operator puts its own address there.
            crd.spec.conversion = None;
            self.cluster.install_crd(crd).await?;
        }
        Ok(())
    }

    pub fn start(&self, program: &Path) -> Result<Running> {
        let mut command = Command::from(supervisor::command(program, Output::Stdout));
        // First, so that a program can take its own flags from the front.
        command.args(self.flags);
        command.arg("--kubeconfig").arg(self.cluster.kubeconfig()).env("KUBECONFIG", self.cluster.kubeconfig());
        command.args(["--install-crds", "--health-probe-bind-address=0", "--metrics-bind-address=0"]);
        command.args(["--webhook-bind-address=127.0.0.1:0", "--webhook-url=https://127.0.0.1:0"]);
        command.arg(format!("--debug-bind-address={}", self.page));
        let mut supervisor =
            command.spawn().with_context(|| format!("cannot run {} through /bin/sh", program.display()))?;
        Ok(Running { leash: supervisor.stdin.take(), supervisor, build: stamp(program) })
    }
}

/// Dropping it kills the operator.
pub struct Running {
    supervisor: Child,
    leash: Option<ChildStdin>,
    build: Option<Stamp>,
}

impl Running {
    pub fn is_build(&self, program: &Path) -> bool {
        self.build == stamp(program)
    }

    /// Waits until it ends by itself, and says how.
    pub async fn ended(&mut self) -> String {
        self.supervisor.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }

    /// Lets its runs finish if they are quick, and returns once its ports are free.
    pub async fn stop(mut self) {
        if let Some(mut leash) = self.leash.take() {
            let _ = leash.write_all(supervisor::TERMINATE).await;
            let _ = timeout(GRACE, self.supervisor.wait()).await;
        }
        self.ended().await;
    }
}
