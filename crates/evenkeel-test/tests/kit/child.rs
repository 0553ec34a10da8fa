//! Runs the kit in another process, for tests of its environment and of its death.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use evenkeel_test::{Cluster, eventually};
use tokio::signal::unix::{SignalKind, signal};

use crate::support::Wire;

const ROLE: &str = "KIT_CHILD_ROLE";

#[tokio::test]
#[ignore = "the body of the processes that other tests start"]
async fn main() {
    let Ok(role) = std::env::var(ROLE) else { return };
    if role == "shared" {
        let mut interrupt = signal(SignalKind::interrupt()).unwrap();
        let cluster = Cluster::shared().await.unwrap();
        println!("started");
        interrupt.recv().await;
        let wire = Wire::new(cluster.config());
        println!("after Ctrl-C: {}", wire.status("/api/v1/namespaces/default").await);
        // Ends by itself if the test that should kill it has died.
        std::io::stdin().lines().next();
    } else {
        println!("{:?}", Cluster::builder().controller_manager(role == "controller-manager").start().await);
    }
}

/// A machine with nothing on it: its own cache, temporary directory and `PATH`.
pub struct Machine(tempfile::TempDir);

impl Machine {
    pub fn new() -> Self {
        let machine = Self(tempfile::Builder::new().prefix("kit machine").tempdir().unwrap());
        for dir in ["bin", "tmp"] {
            fs::create_dir(machine.path(dir)).unwrap();
        }
        for tool in ["curl", "tar", "gzip"] {
            let found = std::env::split_paths(&std::env::var_os("PATH").unwrap()).find(|dir| dir.join(tool).exists());
            std::os::unix::fs::symlink(found.expect(tool).join(tool), machine.path("bin").join(tool)).unwrap();
        }
        machine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn scratch_dirs(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("tmp")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// Stand-ins for the servers, which run `body`.
    pub fn fake_binaries(&self, dir: &str, names: &[&str], body: &str) -> PathBuf {
        let dir = self.path(dir);
        fs::create_dir_all(&dir).unwrap();
        names.iter().for_each(|name| script(&dir.join(name), body));
        dir
    }

    pub fn spawn(&self, role: &str, settings: &[(&str, &str)]) -> Child {
        let output = tempfile::NamedTempFile::new_in(self.0.path()).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["child::main", "--exact", "--ignored", "--nocapture"]).process_group(0).env_clear();
        command.env(ROLE, role).env("HOME", self.0.path()).env("PATH", self.path("bin"));
        // A mirror is always set, so that no test can reach the official archive.
        command.env("TMPDIR", self.path("tmp")).env("EVENKEEL_ENVTEST_MIRROR", "file:///no-such-mirror");
        command.envs(settings.iter().copied()).stdin(Stdio::piped());
        command.stdout(output.as_file().try_clone().unwrap()).stderr(output.as_file().try_clone().unwrap());
        Child { process: command.spawn().unwrap(), output }
    }

    /// What a start prints.
    pub async fn start(&self, settings: &[(&str, &str)]) -> String {
        self.spawn("plain", settings).finish().await
    }
}

pub const ENVTEST: &[&str] = &["etcd", "kube-apiserver", "kubectl"];

pub fn script(path: &Path, body: &str) {
    // Written by another process: a file that this one has open for writing while it forks cannot be run.
    let mut writer = Command::new("/bin/sh");
    assert!(
        writer.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#]).arg(path).arg(body).status().unwrap().success()
    );
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

pub struct Child {
    pub process: std::process::Child,
    output: tempfile::NamedTempFile,
}

impl Child {
    pub fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    pub async fn says(&mut self, text: &str) {
        eventually(text, async || {
            let ended = self.process.try_wait().unwrap().is_some();
            let said = self.output().contains(text);
            assert!(said || !ended, "ended without {text:?}:\n{}", self.output());
            said.then_some(())
        })
        .await;
    }

    pub async fn finish(mut self) -> String {
        eventually("the child to end", async || self.process.try_wait().unwrap()).await;
        self.output()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
