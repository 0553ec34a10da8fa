//! An operator as a process, behind a proxy of its own.

use evenkeel::kube::Config;
use evenkeel_test::{Cluster, Identity, Match, Proxy, eventually, scrape};
use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command},
};
use tempfile::NamedTempFile;

fn released(name: &str) -> PathBuf {
    let folder = env::var_os("EVENKEEL_RELEASED_PROGRAMS").expect("run this test through .ci/released");
    Path::new(&folder).join(format!("released-{name}"))
}

/// Installs the release's manifests, so that today's binary has only the rights that the release asked for.
pub async fn install(cluster: &Cluster, name: &str) -> Identity {
    let output = Command::new(released(name)).args(["manifests", "--install-crds"]).env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    cluster.install(str::from_utf8(&output.stdout).unwrap()).await.unwrap()
}

pub struct Replica {
    name: String,
    config: Config,
    args: Vec<String>,
    child: Child,
    log: NamedTempFile,
    proxy: Proxy,
}

impl Replica {
    /// Starts the release's binary, and waits until it leads.
    pub async fn released(name: &str, config: Config, args: &[&str]) -> Self {
        let replica = Self::start(&released(name), name, config, args.iter().map(ToString::to_string).collect()).await;
        replica.until_metric("leader_election_master_status", 1).await;
        replica
    }

    /// Starts today's binary with the same flags, and waits until it stands by.
    pub async fn successor(&self) -> Self {
        let program = Path::new(env!("CARGO_BIN_EXE_keeper")).with_file_name(&self.name);
        let next = Self::start(&program, &self.name, self.config.clone(), self.args.clone()).await;
        let looks = || next.proxy.count(Match::get("leases"));
        eventually("two looks at the Lease", async || (looks() >= 2).then_some(())).await;
        assert_eq!(next.writes(), [""; 0], "{} wrote while the release led", self.name);
        next
    }

    async fn start(program: &Path, name: &str, config: Config, args: Vec<String>) -> Self {
        let (proxy, log) = (Proxy::start(config.clone()).await.unwrap(), NamedTempFile::new().unwrap());
        let mut command = Command::new(program);
        command.env_clear().arg("--kubeconfig").arg(proxy.kubeconfig()).args(&args);
        command.args(["--leader-elect", "--install-crds", "--health-probe-bind-address=0"]);
        command.args(["--metrics-bind-address=127.0.0.1:0", "--webhook-bind-address=127.0.0.1:0"]);
        let child = command.stderr(log.reopen().unwrap()).spawn().unwrap();
        Self { name: name.into(), config, args, child, log, proxy }
    }

    pub async fn address(&self, server: &str) -> SocketAddr {
        let words = format!("the {server} server is listening address=");
        eventually(&words, async || self.log().split_once(&words)?.1.split_once('\n')?.0.parse().ok()).await
    }

    async fn until_metric(&self, series: &str, least: u8) {
        let address = self.address("metrics").await;
        eventually(&format!("{series} to be {least}"), async || {
            let (_, text) = scrape::get(address, "/metrics")?;
            scrape::sum(text.lines(), series).filter(|sum| *sum >= least.into())
        })
        .await;
    }

    /// Waits until it leads and has run this many primaries, and fails if it has written anything but the Lease.
    pub async fn takes_over(&self, controller: &str, primaries: u8) {
        self.until_metric("leader_election_master_status", 1).await;
        let successes = format!(r#"controller_runtime_reconcile_total{{controller="{controller}",result="success"}}"#);
        if primaries > 0 {
            self.until_metric(&successes, primaries).await;
        }
        self.has_written_only_the_lease();
    }

    pub fn has_written_only_the_lease(&self) {
        let mut writes = self.writes();
        writes.retain(|write| !write.ends_with(&format!("/leases/{}", self.name)));
        assert_eq!(writes, [""; 0], "{} wrote more than the Lease", self.name);
    }

    fn writes(&self) -> Vec<String> {
        let writes = self.proxy.requests(Match::writes());
        writes.iter().map(|write| format!("{} {}", write.method(), write.path())).collect()
    }

    pub async fn stop(&mut self) {
        assert!(Command::new("kill").args(["-s", "TERM", &self.child.id().to_string()]).status().unwrap().success());
        assert!(eventually("the exit", async || self.child.try_wait().unwrap()).await.success());
    }

    fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{} had logged:\n{}", self.name, self.log());
        }
    }
}
