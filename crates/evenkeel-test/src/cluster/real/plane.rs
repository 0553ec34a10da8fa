//! A running control plane, and the programs and files that come with it.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use tokio::sync::Mutex;

use super::pki;
use super::servers::{KUBECONFIG, Plan, Running, Settings};
use crate::cluster::unique::unique;
use crate::error::{Context, Error, Result};
use crate::wait::blocking;
use crate::{assets, kubeconfig};

pub(in crate::cluster) struct Real {
    // Declared first, so that the servers stop before their directory goes.
    pub(super) running: Mutex<Running>,
    pub(in crate::cluster) plan: Plan,
    pub(in crate::cluster) kubeconfig: PathBuf,
    pub(in crate::cluster) kubectl: PathBuf,
}

impl Real {
    pub(in crate::cluster) async fn start(settings: Settings) -> Result<Self> {
        let plan = blocking(move || Plan::new(settings)).await?;
        let real = Self {
            running: Mutex::default(),
            kubeconfig: plan.dir.path().join(KUBECONFIG),
            kubectl: plan.binaries.join(assets::KUBECTL),
            plan,
        };
        real.start_api_server().await?;
        Ok(real)
    }

    pub(in crate::cluster) async fn restart_api_server(&self) -> Result<()> {
        let mut running = self.running.lock().await;
        running.api_server = None;
        self.plan.start_all(&mut running).await
    }

    pub(in crate::cluster) async fn stop_api_server(&self) {
        self.running.lock().await.api_server = None;
    }

    pub(in crate::cluster) async fn start_api_server(&self) -> Result<()> {
        self.plan.start_all(&mut *self.running.lock().await).await
    }

    pub(in crate::cluster) async fn start_second_api_server(&self, etcd_url: &str) -> Result<kube::Config> {
        self.plan.start_second_api_server(&mut *self.running.lock().await, etcd_url).await
    }

    /// Does nothing if the cluster has none.
    pub(in crate::cluster) async fn restart_controller_manager(&self) -> Result<()> {
        let mut running = self.running.lock().await;
        running.controller_manager = None;
        self.plan.start_controller_manager(&mut running).await
    }

    pub(in crate::cluster) async fn stop(mut self) -> Result<()> {
        blocking(move || {
            drop(std::mem::take(self.running.get_mut()));
            self.plan.dir.remove()
        })
        .await
    }

    /// Writes `config` to a file that lasts as long as the cluster.
    pub(in crate::cluster) fn write_kubeconfig(&self, config: &kube::Config) -> Result<PathBuf> {
        let text = kubeconfig::render(config, Some(&self.plan.dir.path().join(pki::AUTHORITY)))?;
        self.plan.dir.write(&format!("kubeconfig-{}", unique()), &text)
    }

    /// What kubectl prints, with `manifests` as its file. `action` completes "cannot …".
    pub(in crate::cluster) async fn run_kubectl(
        &self,
        action: &str,
        args: &[&str],
        manifests: &str,
    ) -> Result<Vec<u8>> {
        let file = self.plan.dir.write(&format!("manifests-{}", unique()), manifests)?;
        let mut kubectl = Command::new(&self.kubectl);
        kubectl.arg("--kubeconfig").arg(&self.kubeconfig);
        kubectl.arg("--cache-dir").arg(self.plan.dir.path().join("kubectl"));
        // A person's preferences can add flags to a command.
        kubectl.env("KUBERC", "off");
        kubectl.args(args).arg("--filename").arg(file).stdin(Stdio::null());
        let output = blocking(move || kubectl.output().or_cannot("run kubectl")).await?;
        if !output.status.success() {
            return Err(Error::new(format!("cannot {action}: {}", String::from_utf8_lossy(&output.stderr).trim())));
        }
        Ok(output.stdout)
    }
}
