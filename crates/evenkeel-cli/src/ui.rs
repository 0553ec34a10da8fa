//! What the terminal shows. `anstream` drops the colours from a pipe, and under `NO_COLOR`.
//!
//! A failed write is ignored: a reader that has gone must not keep a command from cleaning up.

use clap::builder::styling::{AnsiColor, Style};
use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    path::Path,
    time::{Duration, Instant},
};
use tokio::time::sleep;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const CYAN: Style = AnsiColor::Cyan.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const MAGENTA: Style = AnsiColor::Magenta.on_default();
const RED: Style = AnsiColor::Red.on_default().bold();

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const CLEAR_LINE: &str = "\r\x1b[K";

pub fn line(text: impl Display) {
    let _ = writeln!(anstream::stdout().lock(), "{text}");
}

pub fn blank() {
    line("");
}

pub fn heading(text: impl Display) {
    line(format_args!("\n{BOLD}{text}{BOLD:#}"));
}

pub fn done(text: impl Display) {
    line(format_args!("{GREEN}✓{GREEN:#} {text}"));
}

/// A line to paste into a shell.
pub fn command(text: impl Display) {
    line(format_args!("  {CYAN}{text}{CYAN:#}"));
}

pub fn warning(text: impl Display) {
    let _ = writeln!(anstream::stderr().lock(), "{YELLOW}warning:{YELLOW:#} {text}");
}

pub fn error(error: &anyhow::Error) {
    let _ = writeln!(anstream::stderr().lock(), "{RED}error:{RED:#} {error:#}");
}

/// How long something has taken, for the end of a line.
pub fn since(start: Instant) -> String {
    format!("{DIM}({:.1} s){DIM:#}", start.elapsed().as_secs_f32())
}

/// A path as one word of a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c)) {
        true => text.into_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

/// Shows signs of life on standard error during `work`: a spinner on a terminal, and elsewhere a line every 10 s.
pub async fn progress<T>(doing: &str, work: impl Future<Output = T>) -> T {
    let spins = io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let _wipe = spins.then(|| Wipe);
    let started = Instant::now();
    tokio::pin!(work);
    let mut frame = 0;
    loop {
        let pause = if spins { Duration::from_millis(100) } else { Duration::from_secs(10) };
        tokio::select! {
            result = &mut work => return result,
            () = sleep(pause) => frame = (frame + 1) % SPINNER.len(),
        }
        let seconds = started.elapsed().as_secs();
        let _ = match spins {
            // The cursor goes back, so that a line from the installer of the binaries replaces this one.
            true => write!(io::stderr(), "{CLEAR_LINE}{} {doing} ({seconds} s)\r", SPINNER[frame]),
            false => writeln!(io::stderr(), "{doing} ({seconds} s)"),
        };
    }
}

/// Removes the spinner, also when the work is cancelled.
struct Wipe;

impl Drop for Wipe {
    fn drop(&mut self) {
        let _ = write!(io::stderr(), "{CLEAR_LINE}");
    }
}
