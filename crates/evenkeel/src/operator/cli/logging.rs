//! The logger of `Operator::main`.

use super::flags::LogFormat;
use std::{
    env,
    io::{self, IsTerminal},
};
use tracing_subscriber::EnvFilter;

pub(super) fn start(format: LogFormat) {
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
