//! The operator as a process.

use crate::support::PROGRAM;
use evenkeel_test::eventually;
use std::{
    fs,
    path::Path,
    process::{Child, Command},
};

/// A running operator, with no servers unless its arguments ask for them.
pub struct Program {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Program {
    pub fn start(kubeconfig: &Path, args: &[&str]) -> Self {
        Self::with(|command| command.arg("--kubeconfig").arg(kubeconfig).args(args))
    }

    pub fn with(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        Self::of(PROGRAM, prepare)
    }

    pub fn of(program: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(program);
        command.env_clear().args(["--health-probe-bind-address=0", "--metrics-bind-address=0"]);
        Self { child: prepare(&mut command).stderr(log.reopen().unwrap()).spawn().unwrap(), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub async fn says(&self, text: &str) {
        eventually(text, async || self.log().contains(text).then_some(())).await;
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args(["-s", name, &self.child.id().to_string()]).status().unwrap().success());
    }

    /// The exit status, and the last line of the log.
    pub async fn end(&mut self) -> (i32, String) {
        let status = eventually("the exit", async || self.child.try_wait().unwrap()).await;
        assert!(!self.log().contains("panicked"), "{}", self.log());
        (status.code().unwrap(), self.log().lines().last().unwrap_or_default().into())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.kill();
    }
}
