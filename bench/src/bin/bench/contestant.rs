//! The contestants, and their processes as the kernel accounts for them.

use crate::stage::{Stage, Truth};
use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel_test::Proxy;
use std::{fs, path::PathBuf, process::Stdio, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::{Instant, timeout},
};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub struct Contestant {
    pub name: &'static str,
    program: &'static str,
    settings: &'static str,
    environment: &'static [(&'static str, &'static str)],
}

const fn contestant(name: &'static str, program: &'static str, settings: &'static str) -> Contestant {
    Contestant { name, program, settings, environment: &[] }
}

pub const EVENKEEL: Contestant = contestant("evenkeel", "evenkeel", "");
pub const EVENKEEL_ELECTED: Contestant = Contestant { settings: "elect", ..EVENKEEL };
pub const EVENKEEL_SHARDED: Contestant = Contestant { settings: "shard", ..EVENKEEL };
pub const DOWNLOAD: Contestant = contestant("bare download", "download", "");
pub const KUBE: Contestant = contestant("kube-runtime", "kube-runtime", "");
pub const KUBE_LEAN: Contestant = contestant("kube-runtime, lean", "kube-runtime", "trim,stream,one-thread,careful");
pub const KUBE_FAST: Contestant = contestant("kube-runtime, fast", "kube-runtime-mimalloc", "trim,one-thread,careful");
pub const GO: Contestant = contestant("client-go", "client-go", "");
pub const GO_LEAN: Contestant =
    Contestant { environment: &[("GOGC", "25")], ..contestant("client-go, lean", "client-go", "trim,plain") };
pub const GO_FAST: Contestant = Contestant {
    environment: &[("GOGC", "400"), ("KUBE_FEATURE_WatchListClient", "false")],
    ..contestant("client-go, fast", "client-go", "trim,plain")
};
pub const CACHES: [Contestant; 7] = [EVENKEEL, KUBE, KUBE_LEAN, KUBE_FAST, GO, GO_LEAN, GO_FAST];

impl Contestant {
    /// Code counts as memory, so the Rust contestants have a program for each role.
    fn program(&self, job: &str) -> String {
        let role = match (self.program, job) {
            ("client-go" | "download", _) => "",
            ("evenkeel", "placements") => "-views",
            (_, "pods" | "pod-metadata" | "widgets" | "secrets" | "secret-metadata" | "placements") => "",
            ("evenkeel", "sites" | "readers") => "-operator",
            ("evenkeel", _) => "-load",
            _ => "-operator",
        };
        format!("bench-{}{role}", self.program)
    }
}

/// A way to the API server.
pub struct Route {
    pub kubeconfig: PathBuf,
    pub server: String,
}

pub struct Running {
    pub name: &'static str,
    /// From its start until its caches had synced.
    pub wall: f64,
    started: Instant,
    process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Stage {
    /// Those of the contestants that take part.
    pub fn field(&self, contestants: &[Contestant]) -> Vec<Contestant> {
        contestants.iter().filter(|it| !self.alone || [EVENKEEL, DOWNLOAD].contains(it)).copied().collect()
    }

    /// Each contestant once a round, so that a slow spell of the machine is shared.
    pub fn turns(&self, contestants: &[Contestant]) -> Vec<Contestant> {
        self.field(contestants).repeat(self.rounds)
    }

    /// Through the proxy, or else straight.
    pub fn route(&self, proxy: Option<&Proxy>) -> Route {
        Route {
            kubeconfig: proxy.map_or(self.cluster.kubeconfig(), Proxy::kubeconfig).into(),
            server: proxy.map_or_else(|| self.cluster.config(), Proxy::config).cluster_url.to_string(),
        }
    }

    /// Returns once it has synced. `job` may be followed by namespaces.
    pub async fn run(&self, contestant: Contestant, job: &[&str], proxy: Option<&Proxy>) -> Result<Running> {
        self.spawn(contestant, job, &self.route(proxy))?.ready().await
    }

    /// Returns before it is [ready](Running::ready).
    pub fn spawn(&self, contestant: Contestant, job: &[&str], route: &Route) -> Result<Running> {
        ensure!(
            self.streams || !contestant.settings.contains("stream"),
            "{} streams its list, which needs etcd 3.5; supply that through KUBEBUILDER_ASSETS, or use --alone",
            contestant.name
        );
        let (config, authority) = (self.cluster.config(), self.file("bench-ca.pem"));
        let certificate = STANDARD.encode(config.root_cert.unwrap_or_default().concat());
        fs::write(&authority, format!("-----BEGIN CERTIFICATE-----\n{certificate}\n-----END CERTIFICATE-----\n"))?;
        let credentials = serde_json::to_value(&config.auth_info)?;

        let program = std::env::current_exe()?.with_file_name(contestant.program(job[0]));
        let mut command = Command::new(&program);
        command
            .arg(job[0])
            .arg(contestant.settings)
            .args(&job[1..])
            .env_clear()
            .envs(contestant.environment.iter().copied());
        command.env("KUBECONFIG", &route.kubeconfig);
        command.env("BENCH_SERVER", &route.server).env("BENCH_AUTHORITY", authority);
        command.env("BENCH_TOKEN", credentials["token"].as_str().unwrap_or_default());
        let started = Instant::now();
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut process = process.with_context(|| format!("cannot run {}; use bench/run", program.display()))?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        Ok(Running {
            name: contestant.name,
            wall: 0.0,
            started,
            process,
            input,
            output: BufReader::new(output).lines(),
        })
    }
}

impl Running {
    pub async fn ready(mut self) -> Result<Self> {
        ensure!(self.line().await? == "ready", "{} is not ready", self.name);
        self.wall = self.started.elapsed().as_secs_f64();
        Ok(self)
    }

    pub async fn line(&mut self) -> Result<String> {
        let line =
            timeout(PATIENCE, self.output.next_line()).await.with_context(|| format!("{} is silent", self.name))?;
        line?.with_context(|| format!("{} has ended", self.name))
    }

    pub async fn ask(&mut self, command: &str) -> Result<u64> {
        self.input.write_all(format!("{command}\n").as_bytes()).await?;
        Ok(self.line().await?.parse()?)
    }

    /// Fails unless it shows every object at its present version. Returns the CPU seconds that reading them all took.
    pub async fn verify(&mut self, stage: &Stage, truth: &Truth, metadata: bool) -> Result<f64> {
        let keys = stage.file("bench-keys");
        fs::write(&keys, truth.0.keys().map(|key| format!("{key}\n")).collect::<String>())?;
        let count = self.ask(&format!("keys {}", keys.display())).await?;
        ensure!(count == truth.0.len() as u64, "{} has {count} objects of {}", self.name, truth.0.len());
        self.timed("read", truth.digest(metadata)).await
    }

    /// The CPU seconds that a command takes. It must give this answer.
    pub async fn timed(&mut self, command: &str, answer: u64) -> Result<f64> {
        let before = self.cpu()?;
        ensure!(self.ask(command).await? == answer, "{} answered `{command}` wrongly", self.name);
        Ok(self.cpu()? - before)
    }

    pub fn proc(&self, file: &str) -> Result<String> {
        Ok(format!("/proc/{}/{file}", self.process.id().context("it has ended")?))
    }

    /// User and system seconds so far. The scheduler's count is exact, but leaves out threads that have ended.
    pub fn cpu(&self) -> Result<f64> {
        let stat = fs::read_to_string(self.proc("stat")?)?;
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: f64 = after_name.skip(11).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
        let threads = fs::read_dir(self.proc("task")?)?.flatten();
        let counts = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        let nanoseconds: f64 = counts.filter_map(|counts| counts.split(' ').next()?.parse::<f64>().ok()).sum();
        Ok((nanoseconds / 1e9).max(ticks / 100.0))
    }

    /// The most MiB that it has had resident.
    pub fn peak(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    /// The MiB that it has resident now.
    pub fn resident(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.proc("status")?)?;
        let line = status.lines().find_map(|line| line.strip_prefix(field)).with_context(|| format!("no {field}"))?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}
