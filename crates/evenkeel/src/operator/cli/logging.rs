//! The logger of `Operator::main`.

use super::flags::LogFormat;
#[cfg(feature = "otlp")]
use super::otlp::{self, Traces};
use crate::operator::declare::Operator;
use std::{
    env,
    io::{self, IsTerminal},
};
use tracing::Subscriber;
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt, layer::SubscriberExt, util::SubscriberInitExt};

/// Dropping the result sends the last spans.
#[cfg(feature = "otlp")]
pub(super) fn start(format: LogFormat, operator: &Operator) -> impl Future<Output = Option<Traces>> + use<> {
    use tracing::instrument::WithSubscriber;

    let traces = Traces::from_environment(operator.name.clone(), operator.version);
    async move {
        // OpenTelemetry warns of a wrong variable as it starts, which is before there is a logger.
        match traces.with_subscriber(plain(format)).await {
            Ok(Some(traces)) => {
                let logs = Registry::default().with(lines(format).with_filter(otlp::without_its_details(filter())));
                install(format, logs.with(traces.layer(filter()))).then_some(traces)
            }
            off => {
                if let (true, Err(error)) = (install(format, plain(format)), off) {
                    tracing::warn!("no traces are sent: {error}");
                }
                None
            }
        }
    }
}

#[cfg(not(feature = "otlp"))]
pub(super) fn start(format: LogFormat, _: &Operator) -> impl Future<Output = bool> + use<> {
    std::future::ready(install(format, plain(format)))
}

fn plain(format: LogFormat) -> impl Subscriber + Send + Sync {
    Registry::default().with(lines(format)).with(filter())
}

fn filter() -> EnvFilter {
    let wanted = env::var("RUST_LOG").ok().filter(|filter| !filter.trim().is_empty());
    // kube logs each failed request, which evenkeel reports once and with its remedy.
    EnvFilter::builder().parse_lossy(format!("kube_client=off,{}", wanted.as_deref().unwrap_or("info")))
}

fn lines(format: LogFormat) -> Box<dyn Layer<Registry> + Send + Sync> {
    let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let lines = fmt::layer().with_writer(io::stderr);
    match format {
        LogFormat::Text => lines.with_ansi(colour).with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    }
}

/// It fails only if the program has a logger of its own.
fn install(format: LogFormat, logger: impl Subscriber + Send + Sync) -> bool {
    let is_installed = logger.try_init().is_ok();
    if is_installed && matches!(format, LogFormat::Json) {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
    is_installed
}
