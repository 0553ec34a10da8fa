use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};
use tempfile::{NamedTempFile, TempDir};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_evenkeel");
/// Enough for a build on a busy machine.
const PATIENCE: Duration = Duration::from_secs(20 * 60);

pub fn evenkeel(args: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(args).stdin(Stdio::null());
    for name in ["KUBECONFIG", "NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "RUST_LOG"] {
        command.env_remove(name);
    }
    command
}

/// What a command that must succeed prints.
pub fn printed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert!(status.success(), "{command:?}: {status}\n{text}");
    text
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Polls for a minute.
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "waited in vain for {what}"),
        }
        sleep(Duration::from_millis(200));
    }
}

/// A running command, in a process group of its own as under a shell, and with its own temporary directory.
pub struct Running {
    process: Child,
    output: NamedTempFile,
    /// How much of the output [`says`](Self::says) has passed.
    heard: usize,
    scratch: TempDir,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let scratch = tempfile::Builder::new().prefix("it's scratch").tempdir().unwrap();
        let stream = || output.as_file().try_clone().unwrap();
        command.env("TMPDIR", scratch.path()).stdout(stream()).stderr(stream()).process_group(0);
        Self { process: command.spawn().unwrap(), output, heard: 0, scratch }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Waits for this text after what was last heard, and returns the rest of its line.
    pub fn says(&mut self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let ended = self.process.try_wait().unwrap().is_some();
            let output = self.output();
            let line = output[self.heard..].split_once(text).and_then(|(_, after)| after.split_once('\n'));
            if let Some((rest, unheard)) = line {
                self.heard = output.len() - unheard.len();
                return rest.into();
            }
            assert!(!ended && Instant::now() < deadline, "did not say {text:?}:\n{output}");
            sleep(Duration::from_millis(50));
        }
    }

    /// Waits for the lines that give access to the cluster.
    pub fn access(&mut self) -> Terminal {
        let (kubeconfig, kubectl) = (self.says("export KUBECONFIG="), self.says("alias kubectl="));
        Terminal {
            profile: format!("export KUBECONFIG={kubeconfig}\nalias kubectl={kubectl}"),
            home: TempDir::new().unwrap(),
        }
    }

    /// Signals the whole group, as a terminal does.
    pub fn signal(&self, name: &str) {
        printed(Command::new("/bin/sh").args(["-c", &format!("kill -{name} -{}", self.process.id())]));
    }

    /// Waits for the exit code, and until no file or process of the command is left.
    pub fn finish(&mut self) -> Option<i32> {
        let deadline = Instant::now() + PATIENCE;
        while self.process.try_wait().unwrap().is_none() {
            assert!(Instant::now() < deadline, "did not end:\n{}", self.output());
            sleep(Duration::from_millis(50));
        }
        until("its files to go", || entries(self.scratch.path()).is_empty().then_some(()));
        until("its processes to go", || (self.processes() == 0).then_some(()));
        self.process.wait().unwrap().code()
    }

    /// Each server works in the temporary directory, and each operator has a path there among its arguments.
    pub fn processes(&self) -> usize {
        let is_ours = |process: &&PathBuf| {
            let arguments =
                String::from_utf8_lossy(&fs::read(process.join("cmdline")).unwrap_or_default()).into_owned();
            fs::read_link(process.join("cwd")).is_ok_and(|place| place.starts_with(self.scratch.path()))
                || arguments.contains(self.scratch.path().to_str().unwrap())
        };
        entries(Path::new("/proc")).iter().filter(is_ours).count()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("The command had printed:\n{}", self.output());
        }
    }
}

/// A shell into which the printed lines have been pasted.
pub struct Terminal {
    profile: String,
    home: TempDir,
}

impl Terminal {
    pub fn command(&self, line: &str) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().env("HOME", self.home.path()).env("PATH", env::var_os("PATH").unwrap());
        shell.args(["-ec", &format!("{}\n{line}", self.profile)]).stdin(Stdio::null());
        shell
    }

    pub fn run(&self, line: &str) -> String {
        printed(&mut self.command(line))
    }

    /// Repeats a line until it prints this text, whether it succeeds or not.
    pub fn shows(&self, line: &str, text: &str) {
        until(&format!("`{line}` to show {text}"), || {
            let Output { stdout, stderr, .. } = self.command(line).output().unwrap();
            String::from_utf8_lossy(&[stdout, stderr].concat()).contains(text).then_some(())
        });
    }
}
