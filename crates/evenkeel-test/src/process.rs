//! Child processes that cannot outlive this one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::error::{Context, Error, Result};
use crate::supervisor::{self, Output};

const LOG_LINES: usize = 30;
const LOG_BYTES: u64 = 16 * 1024;

/// A supervised program. Dropping it kills the program and waits for its end.
pub(crate) struct Process {
    name: String,
    supervisor: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `program`, with its output in `log`. `prepare` adds arguments and environment.
    pub(crate) fn spawn(program: &Path, log: PathBuf, prepare: impl FnOnce(&mut Command)) -> Result<Self> {
        let name = program.file_name().and_then(OsStr::to_str).unwrap_or("a program").to_owned();
        let output = File::create(&log).or_cannot(format_args!("create {}", log.display()))?;
        let mut command = supervisor::command(program, Output::Stderr);
        command.stdout(Stdio::null()).stderr(output);
        prepare(&mut command);
        let supervisor = command.spawn().or_cannot(format_args!("run {} through /bin/sh", program.display()))?;
        Ok(Self { name, supervisor, log })
    }

    pub(crate) fn exited(&mut self) -> Option<ExitStatus> {
        self.supervisor.try_wait().ok().flatten()
    }

    /// An error that says what the program did, and quotes the end of its log.
    pub(crate) fn failure(&self, what: &str) -> Error {
        let log = tail(&self.log).unwrap_or_else(|error| format!("    (unreadable: {error})"));
        Error::new(format!("{} {what}. Its log ends:\n{log}", self.name))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A line, because a process forked by another thread may still hold a copy of the pipe.
        if let Some(mut leash) = self.supervisor.stdin.take() {
            let _ = leash.write_all(supervisor::KILL);
        }
        let _ = self.supervisor.wait();
    }
}

fn tail(log: &Path) -> std::io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("    {line}")).collect();
    Ok(lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"))
}
