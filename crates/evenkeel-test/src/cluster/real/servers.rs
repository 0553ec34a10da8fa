//! Starts etcd, the API server and the controller manager, and knows when each is ready.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::pki;
use super::port::Port;
use crate::cluster::rest::Rest;
use crate::error::{Context, Result};
use crate::process::Process;
use crate::scratch::Scratch;
use crate::upstream::Upstream;
use crate::wait::Pace;
use crate::{assets, kubeconfig, tls};

/// A start takes seconds, but many at once on a busy machine take far longer.
const START_LIMIT: Duration = Duration::from_secs(300);
pub(super) const ETCD_DATA: &str = "etcd";
pub(super) const KUBECONFIG: &str = "kubeconfig";
const TOKENS: &str = "tokens.csv";

#[derive(Clone, Debug, Default)]
pub(in crate::cluster) struct Settings {
    pub(in crate::cluster) controller_manager: bool,
    pub(in crate::cluster) api_server_args: Vec<String>,
}

/// The servers that run now, in the order in which they stop.
#[derive(Default)]
pub(super) struct Running {
    pub(super) controller_manager: Option<Process>,
    pub(super) api_server: Option<Process>,
    pub(super) second_api_server: Option<(Process, Port)>,
    pub(super) etcd: Option<Process>,
}

/// All that stays the same when a server restarts.
pub(in crate::cluster) struct Plan {
    options: Settings,
    pub(super) binaries: PathBuf,
    pub(in crate::cluster) dir: Scratch,
    pub(in crate::cluster) config: kube::Config,
    pub(in crate::cluster) api: Rest,
    pub(super) etcd: Rest,
    api_port: Port,
    etcd_port: Port,
    peer_port: Port,
}

impl Plan {
    /// Blocks.
    pub(super) fn new(options: Settings) -> Result<Self> {
        let binaries = assets::locate(options.controller_manager)?;
        let dir = Scratch::new()?;
        let (api_port, etcd_port, peer_port) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let config_at = |url: String| url.parse().map(kube::Config::new).or_cannot(format_args!("parse {url}"));

        let token = tls::random_token()?;
        dir.write(TOKENS, &format!("{token},admin,admin,system:masters\n"))?;
        let mut config = config_at(url("https", &api_port))?;
        config.root_cert = Some(vec![pki::write(&dir)?]);
        config.auth_info.token = Some(token.clone().into());
        dir.write(KUBECONFIG, &kubeconfig::render(&config, Some(&dir.path().join(pki::AUTHORITY)))?)?;

        let api = Rest::new(Upstream::over_tcp(&config, 0)?, Some(token));
        let etcd = Rest::new(Upstream::over_tcp(&config_at(url("http", &etcd_port))?, 0)?, None);
        Ok(Self { options, binaries, dir, config, api, etcd, api_port, etcd_port, peer_port })
    }

    pub(in crate::cluster) fn etcd_url(&self) -> String {
        url("http", &self.etcd_port)
    }

    /// Starts whichever servers are not running.
    pub(super) async fn start_all(&self, running: &mut Running) -> Result<()> {
        self.start_etcd(running).await?;
        self.start_api_server(running).await?;
        self.start_controller_manager(running).await
    }

    pub(super) async fn start_etcd(&self, running: &mut Running) -> Result<()> {
        let (client, peer) = (url("http", &self.etcd_port), url("http", &self.peer_port));
        let prepare = |command: &mut Command| {
            command.args([
                format!("--data-dir={ETCD_DATA}"),
                format!("--listen-client-urls={client}"),
                format!("--advertise-client-urls={client}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster=default={peer}"),
                format!("--quota-backend-bytes={}", 8_u64 << 30),
            ]);
            // A lone member still waits out an election before it serves.
            command.args(["--heartbeat-interval=10", "--election-timeout=100", "--logger=zap"]);
            // As a variable, because a version without it ignores that but refuses the flag.
            command.env("ETCD_UNSAFE_NO_FSYNC", "true");
            if cfg!(target_arch = "aarch64") {
                // 3.4 will not start on Arm without it.
                command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
            }
        };
        self.start(&mut running.etcd, assets::ETCD, prepare, &self.etcd, &["/health"]).await
    }

    pub(super) async fn start_api_server(&self, running: &mut Running) -> Result<()> {
        self.start_api_server_on(&mut running.api_server, &self.api_port, &self.etcd_url(), &self.api).await
    }

    /// It has the same certificate and users as the first, and writes to the same log.
    pub(super) async fn start_second_api_server(&self, running: &mut Running, etcd_url: &str) -> Result<kube::Config> {
        let (port, mut config, mut process) = (Port::reserve()?, self.config.clone(), None);
        config.cluster_url = url("https", &port).parse().or_cannot("make the second API server's URL")?;
        self.start_api_server_on(&mut process, &port, etcd_url, &self.api.at(Upstream::over_tcp(&config, 0)?)).await?;
        running.second_api_server = process.map(|process| (process, port));
        Ok(config)
    }

    async fn start_api_server_on(&self, slot: &mut Option<Process>, port: &Port, etcd: &str, api: &Rest) -> Result<()> {
        let prepare = |command: &mut Command| {
            command.args([
                format!("--etcd-servers={etcd}"),
                format!("--secure-port={}", port.number),
                format!("--tls-cert-file={}", pki::SERVING_CERTIFICATE),
                format!("--tls-private-key-file={}", pki::SERVING_KEY),
                format!("--service-account-signing-key-file={}", pki::SIGNING_KEY),
                format!("--service-account-key-file={}", pki::VERIFYING_KEY),
                format!("--token-auth-file={TOKENS}"),
            ]);
            command.args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                // The `kubernetes` Service may not have a loopback endpoint.
                "--endpoint-reconciler-type=none",
                // A call to a Service then fails for want of endpoints, and does not leave loopback for its cluster IP.
                "--enable-aggregator-routing=true",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--authorization-mode=RBAC",
                "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
                "--allow-privileged=true",
            ]);
            if !self.options.controller_manager {
                // Nothing would make the `default` ServiceAccount, and no Pod would be admitted.
                command.arg("--disable-admission-plugins=ServiceAccount");
            }
            command.args(&self.options.api_server_args);
        };
        let ready = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"];
        self.start(slot, assets::API_SERVER, prepare, api, &ready).await
    }

    pub(super) async fn start_controller_manager(&self, running: &mut Running) -> Result<()> {
        if !self.options.controller_manager {
            return Ok(());
        }
        let prepare = |command: &mut Command| {
            command.args([
                format!("--kubeconfig={KUBECONFIG}"),
                format!("--service-account-private-key-file={}", pki::SIGNING_KEY),
                format!("--root-ca-file={}", pki::AUTHORITY),
            ]);
            command.args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"]);
            // It creates this directory, by default under /usr.
            command.arg("--flex-volume-plugin-dir=volume-plugins");
        };
        let ready = ["/api/v1/namespaces/default/serviceaccounts/default"];
        self.start(&mut running.controller_manager, assets::CONTROLLER_MANAGER, prepare, &self.api, &ready).await
    }

    /// Fills `slot`, unless its server lives, with one for which every path of `ready` answers with success.
    async fn start(
        &self,
        slot: &mut Option<Process>,
        name: &str,
        prepare: impl FnOnce(&mut Command),
        endpoint: &Rest,
        ready: &[&str],
    ) -> Result<()> {
        if slot.as_mut().is_some_and(|process| process.exited().is_none()) {
            return Ok(());
        }
        let tenancy = self.dir.tenancy()?;
        let log = self.dir.path().join(format!("{name}.log"));
        let mut process = Process::spawn(&self.binaries.join(name), log, |command| {
            // Ambient ETCD_*, KUBERNETES_* and proxy variables would redirect the servers.
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            command.current_dir(self.dir.path()).stdout(tenancy);
            prepare(command);
        })?;

        let mut pace = Pace::new(START_LIMIT);
        for path in ready {
            while let Err(error) = endpoint.get(path).await.and_then(|answer| answer.success(&format!("get {path}"))) {
                if let Some(status) = process.exited() {
                    return Err(process.failure(&format!("ended ({status}) before it was ready")));
                }
                if !pace.pause().await {
                    return Err(process.failure(&format!("was not ready after {START_LIMIT:?}: {error}")));
                }
            }
        }
        *slot = Some(process);
        Ok(())
    }
}

fn url(scheme: &str, port: &Port) -> String {
    format!("{scheme}://127.0.0.1:{}", port.number)
}
