//! Sending traces by OTLP. The OpenTelemetry crates do the work, and read most of the `OTEL_` variables themselves.

use crate::{
    env,
    model::{Error, Result, error::chain, panic::contain},
    wire::{config::tls_provider, span},
};
use http::Uri;
use opentelemetry::{Key, KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, ResourceDetector},
    trace::SdkTracerProvider,
};
use reqwest::{Certificate, blocking::Client};
use std::{fs, time::Duration};
use tokio::sync::oneshot;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::{
    EnvFilter, Layer, Registry,
    filter::{FilterExt, LevelFilter, filter_fn},
    layer::Filter,
    registry::LookupSpan,
};

/// How long an exit waits for the collector.
const LAST_SPANS: Duration = Duration::from_secs(2);
/// OpenTelemetry's default for one export.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it sends the spans that are left.
pub(super) struct Traces(SdkTracerProvider);

impl Traces {
    /// `None` unless the variables ask for traces.
    pub async fn from_environment(operator: String, version: Option<&'static str>) -> Result<Option<Self>> {
        if !are_wanted()? {
            return Ok(None);
        }
        let (tell, told) = oneshot::channel();
        // The exporter's client blocks, and so cannot be made on a runtime's thread.
        let start = move || drop(tell.send(contain(|| provider(operator, version))));
        let failed = |cause: String| Error::config(format!("cannot start the exporter: {cause}"));
        env::spawn_thread("evenkeel-otlp", start).map_err(|error| failed(error.to_string()))?;
        let provider = told.await.map_err(|error| failed(error.to_string()))?.map_err(failed)??;
        Ok(Some(Self(provider)))
    }

    /// `logged` is the log's filter, which can add spans to the traces and never takes one away.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self, logged: EnvFilter) -> impl Layer<S> + use<S> {
        let always = filter_fn(is_always_traced).with_max_level_hint(LevelFilter::DEBUG);
        // A write's task takes along only the innermost span. If the traces lacked that one, the write would have no
        // parent. The HTTP libraries' spans have none of our tasks inside them.
        let may_be_a_parent =
            filter_fn(|it| it.is_span() && !it.target().starts_with("h2::") && !it.target().starts_with("hyper"));
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("evenkeel"))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(always.or(may_be_a_parent.with_max_level_hint(LevelFilter::TRACE).and(logged)))
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        // It logs its own failure.
        let _ = self.0.shutdown_with_timeout(LAST_SPANS);
    }
}

/// Of the log's lines, only evenkeel's errors go to the collector. One of those is what marks a run as failed.
fn is_always_traced(it: &Metadata<'_>) -> bool {
    if it.is_span() {
        *it.level() <= Level::INFO || it.target() == span::TARGET
    } else {
        it.is_event() && *it.level() == Level::ERROR && it.target().starts_with("evenkeel::")
    }
}

/// OpenTelemetry's debug lines quote the endpoint and the collector's answers, which may hold credentials.
pub(super) fn without_its_details(logged: EnvFilter) -> impl Filter<Registry> {
    let is_safe = filter_fn(|it| *it.level() <= Level::WARN || !it.target().starts_with("opentelemetry"));
    is_safe.with_max_level_hint(LevelFilter::TRACE).and(logged)
}

/// OpenTelemetry takes an empty variable for one that is not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The name and the value of the exporter's variable for traces, or else of that for all signals.
fn setting(suffix: &str) -> Option<(String, String)> {
    let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{suffix}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

fn are_wanted() -> Result<bool> {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(false);
    }
    match variable("OTEL_TRACES_EXPORTER").map(|value| value.to_ascii_lowercase()).as_deref() {
        None => Ok(setting("ENDPOINT").is_some()),
        Some("none") => Ok(false),
        Some(list) if list.split(',').any(|exporter| exporter.trim() == "otlp") => Ok(true),
        Some(other) => Err(Error::config(format!("OTEL_TRACES_EXPORTER is {other:?}; set it to otlp, or to none"))),
    }
}

fn provider(operator: String, version: Option<&'static str>) -> Result<SdkTracerProvider> {
    if let Some((name, other)) = setting("PROTOCOL").filter(|(_, value)| !value.eq_ignore_ascii_case("http/protobuf")) {
        return Err(Error::config(format!(
            "{name} is {other:?}, but only http/protobuf is supported; ask for that, and give the collector's HTTP \
             port, which is usually 4318"
        )));
    }
    let exporter = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).with_http_client(client()?);
    let exporter = exporter.build().map_err(|error| Error::config(format!("{error}; check the OTEL_ variables")))?;
    Ok(SdkTracerProvider::builder().with_resource(resource(operator, version)).with_batch_exporter(exporter).build())
}

/// The exporter's own client would need the system's CAs even for plain HTTP, and a small image has none.
fn client() -> Result<Client> {
    tls_provider()?;
    let timeout = setting("TIMEOUT").and_then(|(_, milliseconds)| milliseconds.parse().ok());
    let timeout = timeout.map_or(EXPORT_TIMEOUT, |it: u32| Duration::from_millis(it.into()));
    // Zero means no limit.
    let client = Client::builder().timeout(Some(timeout).filter(|it| !it.is_zero()));
    // A redirect would carry the headers, and the key in them, to another host.
    let client = client.redirect(reqwest::redirect::Policy::none());
    let client = match (uses_tls()?, setting("CERTIFICATE")) {
        (false, _) => client.tls_certs_only([]),
        (true, Some((name, path))) => client.tls_certs_only(authorities(&name, &path)?),
        (true, None) => client,
    };
    client.build().map_err(|error| {
        let remedy = "install the system's CAs, or name the collector's in OTEL_EXPORTER_OTLP_CERTIFICATE";
        Error::config(format!("cannot make a client for the collector: {}; {remedy}", chain(&error)))
    })
}

fn uses_tls() -> Result<bool> {
    let Some((name, endpoint)) = setting("ENDPOINT") else { return Ok(false) };
    match endpoint.parse::<Uri>().ok().as_ref().and_then(Uri::scheme_str) {
        Some("http") => Ok(false),
        Some("https") => Ok(true),
        // It is not quoted, since it may hold a password.
        _ => Err(Error::config(format!("{name} is no URL; write it as http://collector:4318"))),
    }
}

fn authorities(name: &str, path: &str) -> Result<Vec<Certificate>> {
    let fault = |cause: String| Error::config(format!("cannot use {path}: {cause}; mend it, or leave out {name}"));
    let pem = fs::read(path).map_err(|error| fault(error.to_string()))?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| fault("it holds no certificate in PEM form".into()))
}

/// What the variables say wins over the operator's name and version.
fn resource(operator: String, version: Option<&'static str>) -> Resource {
    let given = EnvResourceDetector::new().detect();
    let lacks = |key| given.get(&Key::from_static_str(key)).is_none();
    let name = variable("OTEL_SERVICE_NAME").or(lacks("service.name").then_some(operator));
    let name = name.map(|name| KeyValue::new("service.name", name));
    let version = version.filter(|_| lacks("service.version")).map(|it| KeyValue::new("service.version", it));
    Resource::builder().with_attributes(name.into_iter().chain(version)).build()
}
