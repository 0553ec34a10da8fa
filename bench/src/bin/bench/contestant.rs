//! The contestants, and their processes as the kernel accounts for them.

use crate::stage::{Stage, Truth};
use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel_test::Proxy;
use std::{fs, process::Stdio, time::Duration};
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

pub struct Running {
    pub name: &'static str,
    /// From its start until its caches had synced.
    pub wall: f64,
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

    /// Returns once it has synced. `job` may be followed by a namespace.
    pub async fn run(&self, contestant: Contestant, job: &[&str], proxy: Option<&Proxy>) -> Result<Running> {
        let (config, authority) =
            (proxy.map_or_else(|| self.cluster.config(), Proxy::config), self.file("bench-ca.pem"));
        let certificate = STANDARD.encode(self.cluster.config().root_cert.unwrap_or_default().concat());
        fs::write(&authority, format!("-----BEGIN CERTIFICATE-----\n{certificate}\n-----END CERTIFICATE-----\n"))?;
        let credentials = serde_json::to_value(&config.auth_info)?;

        let role = if ["sites", "readers"].contains(&job[0]) { "-operator" } else { "" };
        let program = std::env::current_exe()?.with_file_name(format!("bench-{}{role}", contestant.program));
        let mut command = Command::new(&program);
        command
            .arg(job[0])
            .arg(contestant.settings)
            .args(&job[1..])
            .env_clear()
            .envs(contestant.environment.iter().copied());
        command.env("KUBECONFIG", proxy.map_or(self.cluster.kubeconfig(), Proxy::kubeconfig));
        command.env("BENCH_SERVER", config.cluster_url.to_string()).env("BENCH_AUTHORITY", authority);
        command.env("BENCH_TOKEN", credentials["token"].as_str().unwrap_or_default());
        let started = Instant::now();
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut process = process.with_context(|| format!("cannot run {}; use bench/run", program.display()))?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        let mut running =
            Running { name: contestant.name, wall: 0.0, process, input, output: BufReader::new(output).lines() };
        ensure!(running.line().await? == "ready", "{} is not ready", running.name);
        running.wall = started.elapsed().as_secs_f64();
        Ok(running)
    }
}

impl Running {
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

    fn proc(&self, file: &str) -> Result<String> {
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
        let status = fs::read_to_string(self.proc("status")?)?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}
