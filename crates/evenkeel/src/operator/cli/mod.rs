//! `Operator::main`: the flags, the logs and the signals.

mod duration;
mod flags;
mod pod;

use super::{checked::CheckedOperator, declare::Operator, manifests, options::Options};
use crate::model::{Error, Result};
use flags::{Command, Flags, LogFormat};
use pod::Pod;
use serde_json::Value;
use std::{
    env,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};
use tracing_subscriber::EnvFilter;

impl Operator {
    /// Is the whole program: parses the flags, logs to standard error unless there is a logger already, and runs until
    /// SIGTERM or Ctrl-C. A second signal ends the process at once. `--help` lists the flags and the subcommands.
    ///
    /// The status is 0 after a signal, 1 after a failure, and 2 for a wrong call.
    pub fn main(self) -> impl Future<Output = ExitCode> + Send + 'static {
        main(self)
    }
}

async fn main(mut operator: Operator) -> ExitCode {
    let args = operator.args.take().unwrap_or_else(|| env::args_os().skip(1).collect());
    let (flags, options) = match Flags::read(&operator.name, args) {
        Ok(parsed) => parsed,
        Err(error) => return usage(&error),
    };
    start_logging(flags.log_format);
    let result = match &flags.command {
        None => run(operator, options).await,
        Some(command) => match objects(operator, command, &flags) {
            Ok(objects) => objects.and_then(|objects| print(&objects)),
            Err(error) => return usage(&error),
        },
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // No log filter may hide why the process ends.
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error}");
    } else {
        let _ = writeln!(io::stderr(), "error: {error}");
    }
    ExitCode::FAILURE
}

/// Reports a wrong call, or prints the help that was asked for.
fn usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}

/// What a command prints. The outer error is the caller's fault, and the inner one the program's.
fn objects(operator: Operator, command: &Command, flags: &Flags) -> Result<Result<Vec<Value>>, clap::Error> {
    let has_webhooks = !operator.admissions.is_empty() || !operator.conversions.is_empty();
    let pod = Pod::new(&operator.name, &flags.given, has_webhooks)?;
    let checked = CheckedOperator::new(operator, &pod.options);
    let Command::Manifests { image } = command else {
        return Ok(checked.map(|checked| manifests::crds(&checked, &pod.options)));
    };
    pod.check_ports().map_err(|fault| clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, fault + "\n"))?;
    for note in &pod.notes {
        // No log filter may hide it.
        let _ = writeln!(io::stderr(), "warning: {note}");
    }
    Ok(checked.map(|checked| manifests::all(&checked, &pod.options, image.as_deref(), &pod.args)))
}

/// What the command `manifests` prints when it is given no flag.
pub fn default_manifests(operator: Operator) -> Result<Vec<Value>> {
    let misuse = |error: clap::Error| Error::misuse(error.to_string());
    let (flags, _) = Flags::read(&operator.name, Vec::new()).map_err(misuse)?;
    objects(operator, &Command::Manifests { image: None }, &flags).map_err(misuse)?
}

async fn run(operator: Operator, options: Options) -> Result<()> {
    let mut signals = Signals::new().map_err(|error| Error::config(format!("cannot handle signals: {error}")))?;
    let handle = tokio::select! {
        handle = operator.start(options) => handle?,
        () = signals.next() => return Ok(()),
    };
    tokio::select! {
        result = handle.join() => return result,
        () = signals.next() => tracing::info!("stopping; a second signal ends the process at once"),
    }
    tokio::select! {
        result = handle.stop() => result,
        // Returning would wait for any run that blocks its thread.
        () = signals.next() => std::process::exit(0),
    }
}

fn print(objects: &[Value]) -> Result<()> {
    let mut text = String::new();
    for object in objects {
        let yaml =
            serde_saphyr::to_string(object).map_err(|error| Error::invalid(format!("cannot write YAML: {error}")))?;
        text.extend(["---\n", &yaml]);
    }
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::config(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

fn start_logging(format: LogFormat) {
    let wanted = env::var("RUST_LOG").ok().filter(|filter| !filter.trim().is_empty());
    // kube logs each failed request, which evenkeel reports once and with its remedy.
    let filter = EnvFilter::builder().parse_lossy(format!("kube_client=off,{}", wanted.as_deref().unwrap_or("info")));
    let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    // It fails only if the program has a logger of its own.
    let _ = match format {
        LogFormat::Text => logger.with_ansi(colour).with_target(false).try_init(),
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).try_init().inspect(|()| {
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }),
    };
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
