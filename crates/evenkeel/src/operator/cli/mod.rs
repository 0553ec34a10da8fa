//! `Operator::main`: the flags, the logs and the signals.

mod command;
pub mod documents;
mod duration;
mod flags;
mod logging;
mod manifest_flags;
mod manifests;
#[cfg(feature = "otlp")]
mod otlp;
mod output;
mod own;
mod pod;
mod signals;
mod upgrade;

pub use manifests::default_manifests;

use super::{declare::Operator, options::Options};
use crate::{
    controller::outcome::Failure,
    model::{Error, Result, panic::contain_async},
};
use clap::CommandFactory;
use command::Command;
use flags::Flags;
use own::{NoFlags, OwnFlags};
use signals::Signals;
use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};
use upgrade::Finding;

impl Operator {
    /// Is the whole program: parses the flags, logs to standard error unless there is a logger already, and runs until
    /// SIGTERM or Ctrl-C. A second signal ends the process at once. `--help` lists the flags and the subcommands.
    ///
    /// The status is 0 after a signal, 1 after a failure, 2 for a wrong call, and 3 when `plan` or `crds --check`
    /// has found something.
    pub fn main(self) -> impl Future<Output = ExitCode> + Send + 'static {
        self.main_with(async |operator, _: NoFlags| Ok(operator))
    }

    /// As [`main`](Self::main), with flags of the program's own: a struct that derives `clap::Args` or `clap::Parser`.
    /// `build` is given this operator and those flags, and finishes the declarations.
    ///
    /// The flags are in `--help`, and may stand anywhere among evenkeel's. Each command calls `build` too, so
    /// it needs each required flag, and `build` should leave connecting to a task or to first use. Its failure ends the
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
    let _flushes_traces = logging::start(flags.log_format, &operator).await;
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
    let finding = match command {
        Command::Plan { output } => upgrade::plan(operator, options, *output).await,
        Command::Migrate => upgrade::migrate(operator, options).await.map(|()| Finding::Nothing),
        Command::Crds { check: Some(file) } => upgrade::check(operator, options, file.as_deref()).await,
        Command::Crds { check: None } => {
            let crds = own.carry(&matches).and_then(|own| manifests::crds(operator, &flags, own));
            return crds
                .map_or_else(|error| usage(&error), |crds| status(crds.and_then(|crds| manifests::print(&crds))));
        }
        Command::Manifests(asked) => {
            let done = own.carry(&matches).and_then(|own| manifests::run(operator, asked, &flags, own));
            return done.map_or_else(|error| usage(&error), status);
        }
    };
    match finding {
        Ok(Finding::Something) => ExitCode::from(3),
        other => status(other.map(drop)),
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
