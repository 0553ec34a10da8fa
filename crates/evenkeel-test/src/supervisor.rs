//! A shell that runs a program and does not let it outlive this process. The `evenkeel` command uses it too. This is
//! no part of the API.
//!
//! The kernel closes the shell's standard input however this process dies, which needs neither `unsafe` nor Linux.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// On the supervisor's standard input, sends the program SIGTERM.
pub const TERMINATE: &[u8] = b"terminate\n";
/// Kills the program, as the end of the input does.
pub const KILL: &[u8] = b"\n";

const SCRIPT: &str = r#"output=$1; shift; exec 3<&0
"$@" </dev/null >&"$output" 3<&- & program=$!
{ while read -r order && [ "$order" = terminate ]; do kill -TERM $program; done; kill -KILL $program; } \
  <&3 >/dev/null 2>&1 & watcher=$!
wait $program 2>/dev/null; status=$?
{ kill -KILL $watcher; wait; } 2>/dev/null
exit $status"#;

/// Where the program's standard output goes.
#[derive(Clone, Copy, Debug)]
pub enum Output {
    /// To the supervisor's.
    Stdout,
    /// To the supervisor's standard error. The end of its standard output then says that the program has been reaped.
    Stderr,
}

/// A supervisor that exits as `program` did. Further arguments are the program's.
pub fn command(program: &Path, output: Output) -> Command {
    let descriptor = match output {
        Output::Stdout => "1",
        Output::Stderr => "2",
    };
    let mut command = shell(SCRIPT);
    command.arg(descriptor).arg(program).stdin(Stdio::piped());
    command
}

/// A shell in a process group of its own, where a terminal's Ctrl-C does not reach it.
pub(crate) fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "evenkeel-test"]).process_group(0);
    command
}
