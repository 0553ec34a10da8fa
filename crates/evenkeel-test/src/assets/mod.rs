//! Finds or installs the control plane's binaries.

mod conda;
mod envtest;

use std::env;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::error::{Context, Error, Result};
use crate::process::Process;

pub(crate) const ETCD: &str = "etcd";
pub(crate) const API_SERVER: &str = "kube-apiserver";
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const KUBECTL: &str = "kubectl";

const ASSETS: &str = "KUBEBUILDER_ASSETS";
const VERSION: &str = "EVENKEEL_KUBERNETES_VERSION";
const DEFAULT_VERSION: &str = "1.34";
/// Written last, so that an interrupted install is never used. A conda prefix cannot be renamed into place.
const COMPLETE: &str = "complete";
const INSTALL_LIMIT: Duration = Duration::from_secs(30 * 60);
const PROGRESS_EVERY: Duration = Duration::from_secs(10);
const NO_CONTROLLER_MANAGER: &str = "the envtest archive has no kube-controller-manager";

/// The directory that holds the binaries. Blocks, for minutes if it has to install them.
pub(crate) fn locate(controller_manager: bool) -> Result<PathBuf> {
    let mut needed = vec![ETCD, API_SERVER, KUBECTL];
    needed.extend(controller_manager.then_some(CONTROLLER_MANAGER));

    let Some(dir) = path_setting(ASSETS) else {
        return Cache::open(needed)?.find_or_install();
    };
    match missing(&dir, &needed) {
        None => Ok(dir),
        Some(name) => {
            let note = if name == CONTROLLER_MANAGER { format!(" ({NO_CONTROLLER_MANAGER})") } else { String::new() };
            Err(Error::new(format!(
                "{ASSETS} names {}, which has no executable {name}{note}. Add it, or unset {ASSETS} to have the \
                 binaries installed.",
                dir.display()
            )))
        }
    }
}

struct Cache {
    root: PathBuf,
    version: String,
    needed: Vec<&'static str>,
}

impl Cache {
    fn open(needed: Vec<&'static str>) -> Result<Self> {
        let given = setting(VERSION).unwrap_or_else(|| DEFAULT_VERSION.to_owned());
        let version = given.strip_prefix('v').unwrap_or(&given).to_owned();
        if !numbers(&version).is_some_and(|numbers| matches!(numbers.len(), 2 | 3)) {
            return Err(Error::new(format!("{VERSION} is {given:?}. Set it to a version such as 1.34 or 1.34.3.")));
        }
        let base =
            path_setting("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache"))).ok_or_else(|| {
                Error::new(format!("there is no home directory to cache binaries in. Set XDG_CACHE_HOME or {ASSETS}."))
            })?;
        Ok(Self { root: base.join("evenkeel/control-plane"), version, needed })
    }

    fn prefix(&self, source: &str) -> PathBuf {
        self.root.join(format!("{}-{source}", self.version))
    }

    fn find(&self) -> Option<PathBuf> {
        let complete = ["conda", "envtest"].map(|source| self.prefix(source)).into_iter();
        let complete = complete.filter(|prefix| prefix.join(COMPLETE).exists());
        complete.map(|prefix| prefix.join("bin")).find(|bin| missing(bin, &self.needed).is_none())
    }

    fn find_or_install(&self) -> Result<PathBuf> {
        if let Some(bin) = self.find() {
            return Ok(bin);
        }
        let _lock = self.lock().or_cannot(format_args!("use {} (XDG_CACHE_HOME moves it)", self.root.display()))?;
        if let Some(bin) = self.find() {
            return Ok(bin);
        }

        let mut failures = Vec::new();
        for tool in conda::TOOLS.into_iter().filter_map(on_path) {
            match self.install("conda", |prefix, log| conda::install(&tool, &self.version, prefix, log)) {
                Ok(bin) => return Ok(bin),
                Err(error) => failures.push(format!("conda-forge: {error}")),
            }
        }
        if failures.is_empty() {
            failures.push("conda-forge: none of micromamba, mamba and conda is on PATH".to_owned());
        }
        if self.needed.contains(&CONTROLLER_MANAGER) {
            failures.push(format!("{NO_CONTROLLER_MANAGER}, which was asked for"));
        } else {
            match self.install("envtest", |prefix, log| envtest::install(&self.version, prefix, log)) {
                Ok(bin) => return Ok(bin),
                Err(error) => failures.push(format!("the envtest archive: {error}")),
            }
        }
        Err(Error::new(format!(
            "found no binaries for Kubernetes {}. Install micromamba, or set {ASSETS} to a directory that holds {}.\n\
             - {ASSETS} is not set\n- the cache, {}, does not have them\n- {}",
            self.version,
            self.needed.join(", "),
            self.root.display(),
            failures.join("\n- ")
        )))
    }

    /// Keeps out other threads and processes. The kernel releases it when its holder dies.
    fn lock(&self) -> std::io::Result<File> {
        fs::create_dir_all(&self.root)?;
        let lock = File::create(self.root.join("install.lock"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                progress("waiting for another install of the control plane");
                lock.lock()?;
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(lock)
    }

    fn install(&self, source: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
        let prefix = self.prefix(source);
        let bin = prefix.join("bin");
        let _ = fs::remove_dir_all(&prefix);
        let outcome = fill(&prefix, &self.root.join("install.log")).and_then(|()| match missing(&bin, &self.needed) {
            Some(name) => Err(Error::new(format!("the install gave no executable {name}"))),
            None => fs::write(prefix.join(COMPLETE), "").or_cannot(format_args!("write in {}", prefix.display())),
        });
        match &outcome {
            Ok(()) => progress(&format!("installed in {}", bin.display())),
            Err(_) => drop(fs::remove_dir_all(&prefix)),
        }
        outcome.map(|()| bin)
    }
}

/// Runs one step of an install to its end, with signs of life.
fn run(doing: &str, program: &Path, log: &Path, prepare: impl FnOnce(&mut Command)) -> Result<()> {
    progress(doing);
    let mut process = Process::spawn(program, log.to_owned(), prepare)?;
    let started = Instant::now();
    let mut next_report = PROGRESS_EVERY;
    loop {
        match process.exited() {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(process.failure(&format!("failed ({status}) while {doing}"))),
            None if started.elapsed() > INSTALL_LIMIT => {
                return Err(process.failure(&format!("was still {doing} after {INSTALL_LIMIT:?}")));
            }
            None => std::thread::sleep(Duration::from_millis(20)),
        }
        if started.elapsed() > next_report {
            progress(&format!("still {doing} ({next_report:?})"));
            next_report += PROGRESS_EVERY;
        }
    }
}

/// Not `eprintln!`, whose output the test harness holds back.
fn progress(message: &str) {
    let _ = writeln!(std::io::stderr(), "evenkeel-test: {message}");
}

fn setting(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

/// An empty value counts as unset, since it has no absolute form.
fn path_setting(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}

fn executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn missing(dir: &Path, needed: &[&'static str]) -> Option<&'static str> {
    needed.iter().copied().find(|name| !executable(&dir.join(name)))
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| executable(path))
}
