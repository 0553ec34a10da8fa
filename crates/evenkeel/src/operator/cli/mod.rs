//! `Operator::main`: the flags, the logs and the signals.

mod duration;
mod flags;
mod own;
mod pod;

use super::{checked::CheckedOperator, declare::Operator, manifests, options::Options};
use crate::{
    controller::outcome::Failure,
    model::{Error, Result, panic::contain_async},
};
use clap::CommandFactory;
use flags::{Command, Flags, LogFormat};
use own::{Carried, NoFlags, OwnFlags};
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
        self.main_with(async |operator, _: NoFlags| Ok(operator))
    }

    /// As [`main`](Self::main), with flags of the program's own: a struct that derives `clap::Args` or `clap::Parser`.
    /// `build` is given this operator and those flags, and finishes the declarations.
    ///
    /// The flags are in `--help`, and may stand anywhere among evenkeel's. `crds` and `manifests` call `build` too, so
    /// they need each required flag, and `build` should leave connecting to a task or to first use. Its failure ends the
    /// program with status 1. So does a flag that has the name of one of evenkeel's, a positional one, or a subcommand.
    ///
    /// `manifests` carries into the Deployment those that are on its command line. It leaves out, with a warning, a value
    /// from the environment, and a flag that `hide_env_values` marks as secret.
    ///
    /// ```no_run
    /// use evenkeel::{k8s_openapi::api::core::v1::ConfigMap, prelude::*};
    ///
    /// #[derive(clap::Args)]
    /// struct Flags {
    ///     /// How many objects are reconciled at once
    ///     #[arg(long, default_value = "4")]
    ///     workers: usize,
    /// }
    ///
    /// async fn reconcile(_: Arc<ConfigMap>, _: Context<ConfigMap>) -> Result<Action, Failure> {
    ///     Ok(Action::done())
    /// }
    ///
    /// async fn build(operator: Operator, flags: Flags) -> Result<Operator, Failure> {
    ///     Ok(operator.controller(Controller::new("maps", reconcile).workers(flags.workers)))
    /// }
    ///
    /// #[tokio::main]
    /// async fn main() -> ExitCode {
    ///     Operator::new("shop").version(env!("CARGO_PKG_VERSION")).main_with(build).await
    /// }
    /// ```
    pub fn main_with<T, Fut>(
        self,
        build: impl FnOnce(Operator, T) -> Fut + Send + 'static,
    ) -> impl Future<Output = ExitCode> + Send + 'static
    where
        T: clap::Args + Send + 'static,
        Fut: Future<Output = Result<Operator, Failure>> + Send + 'static,
    {
        main(self, build)
    }
}

async fn main<T: clap::Args, Fut>(mut operator: Operator, build: impl FnOnce(Operator, T) -> Fut) -> ExitCode
where
    Fut: Future<Output = Result<Operator, Failure>>,
{
    let args = operator.args.take().unwrap_or_else(|| env::args_os().skip(1).collect());
    let ours = Flags::command().display_name(&operator.name);
    let (command, own) = match OwnFlags::add::<T>(operator.version.into_iter().fold(ours, clap::Command::version)) {
        Ok(added) => added,
        Err(error) => return status(Err(error)),
    };
    let parsed = Flags::read_beside(&own, command, &operator.name, args)
        .and_then(|(flags, options, matches)| Ok((flags, options, T::from_arg_matches(&matches)?, matches)));
    let (flags, options, values, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(error) => return usage(&error),
    };
    start_logging(flags.log_format);
    let operator = async move {
        let fault = match contain_async(async move { build(operator, values).await }).await {
            Ok(Ok(operator)) => return Ok(operator),
            Ok(Err(failure)) => failure.to_string(),
            Err(panic) => format!("it panicked: {panic}"),
        };
        Err(Error::config(format!("cannot build the operator from its flags: {fault}")))
    };
    let Some(command) = &flags.command else { return status(run(operator, options).await) };
    let operator = match operator.await {
        Ok(operator) => operator,
        Err(error) => return status(Err(error)),
    };
    match own.carry(&matches).and_then(|own| objects(operator, command, &flags, own)) {
        Ok(objects) => status(objects.and_then(|objects| print(&objects))),
        Err(error) => usage(&error),
    }
}

fn status(result: Result<()>) -> ExitCode {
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
fn objects(
    operator: Operator,
    command: &Command,
    flags: &Flags,
    own: Carried,
) -> Result<Result<Vec<Value>>, clap::Error> {
    let has_webhooks = !operator.admissions.is_empty() || !operator.conversions.is_empty();
    let pod = Pod::new(&operator.name, &flags.given, own, has_webhooks)?;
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
    objects(operator, &Command::Manifests { image: None }, &flags, Carried::default()).map_err(misuse)?
}

async fn run(operator: impl Future<Output = Result<Operator>>, options: Options) -> Result<()> {
    let mut signals = Signals::new().map_err(|error| Error::config(format!("cannot handle signals: {error}")))?;
    let handle = tokio::select! {
        handle = async { operator.await?.start(options).await } => handle?,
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
