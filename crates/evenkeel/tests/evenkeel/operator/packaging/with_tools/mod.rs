//! The chart and the base, given to the real programs. `.ci/run` puts those on the PATH, with Helm 3 as `helm3`.

mod installed;
mod rendered;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

/// A home and a working directory for the tools, so that they see none of the user's settings or clusters.
struct Desk {
    home: TempDir,
    kubeconfig: PathBuf,
}

impl Desk {
    fn new(kubeconfig: Option<&Path>) -> Self {
        let home = TempDir::new().unwrap();
        let kubeconfig = kubeconfig.map_or_else(|| home.path().join("no-cluster"), Into::into);
        Self { home, kubeconfig }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn write(&self, name: &str, text: impl ToString) {
        fs::write(self.path(name), text.to_string()).unwrap();
    }

    /// What a command line printed, or why it failed.
    fn attempt(&self, line: &str) -> Result<String, String> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.home.path()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.path());
        let output = command.env("KUBECONFIG", &self.kubeconfig).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {}: {error}; see .ci/run", words[0]));
        let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok(printed) } else { Err(errors + &printed) }
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.attempt(line).unwrap_or_else(|errors| panic!("`{line}` failed: {errors}"))
    }
}
