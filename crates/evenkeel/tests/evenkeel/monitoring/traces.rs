//! The feature `otlp`, and the spans that any subscriber gets.

use super::{
    collector::{Collector, Mood, attribute},
    traced::{OWN_LOGGER, SECRET, Traced},
    write_certificate,
};
use crate::support::Rig;
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel::k8s_openapi::api::core::v1::Event;
use evenkeel_test::eventually;
use futures_util::future::join_all;
use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind, status::StatusCode};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const KEY: (&str, &str) = ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=open-sesame");
/// So that only the exit sends anything.
const NO_TIMER: (&str, &str) = ("OTEL_BSP_SCHEDULE_DELAY", "3600000");
const NO_TIMEOUT: (&str, &str) = ("OTEL_EXPORTER_OTLP_TIMEOUT", "0");
const AT_ONCE: (&str, &str) = ("OTEL_BSP_SCHEDULE_DELAY", "10");

fn of(span: &Span, key: &str) -> String {
    attribute(&span.attributes, key).unwrap_or_default()
}

fn has_failed(span: &Span) -> bool {
    span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error)
}

fn first_run<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    let runs = spans.iter().filter(|span| span.name == "run" && of(span, "object").ends_with(&format!("/{name}")));
    runs.min_by_key(|span| span.start_time_unix_nano).unwrap_or_else(|| panic!("no run of {name} in {spans:#?}"))
}

/// What is under `parent`, such as `a(PATCH secrets 201), GET configmaps 404!`. A mark stands for an error.
fn outline(spans: &[Span], parent: &Span) -> String {
    let is_child = |span: &&Span| span.parent_span_id == parent.span_id && span.trace_id == parent.trace_id;
    let mut children: Vec<_> = spans.iter().filter(is_child).collect();
    children.sort_by_key(|span| span.start_time_unix_nano);
    let describe = |span: &Span| match of(span, "url.path").rsplit('/').nth(1) {
        Some(resource) => {
            assert!(span.kind() == SpanKind::Client && span.end_time_unix_nano <= parent.end_time_unix_nano);
            let (status, mark) = (of(span, "http.response.status_code"), if has_failed(span) { "!" } else { "" });
            format!("{} {resource} {status}{mark}", span.name)
        }
        None => format!("{}({})", span.name, outline(spans, span)),
    };
    children.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// Runs an operator until it has reconciled `good`. Returns what the collector got, and the log.
async fn one_run(variables: &[(&str, &str)]) -> (Collector, String) {
    let (rig, collector) = (Rig::shared().await, Collector::start(Mood::Takes, None).await);
    let mut operator = Traced::start(&rig, &[&[(ENDPOINT, &*collector.url)], variables].concat());
    operator.reconciles(&rig, "good").await;
    let log = operator.stop().await;
    (collector, log.replace(&rig.namespace, "NAMESPACE"))
}

#[tokio::test]
async fn a_run_is_the_parent_of_its_requests_and_spans_whatever_the_log_filter_and_the_exit_sends_them() {
    let (collector, log) = one_run(&[NO_TIMER, KEY, ("RUST_LOG", "off")]).await;
    assert_eq!(log, "");
    let (spans, export) = (collector.spans(), collector.exports().remove(0));
    let run = first_run(&spans, "good");
    assert_eq!(
        outline(&spans, run),
        "store the password(PATCH secrets 201), GET configmaps 404!, PATCH widgets 200, PATCH configmaps 201"
    );
    assert!(run.parent_span_id.is_empty() && !has_failed(run) && run.events.is_empty(), "{run:?}");
    assert!(of(run, "controller") == "widget" && !of(run, "cause").is_empty(), "{run:?}");
    let of_the_cache = spans.iter().find(|span| of(span, "action").starts_with("watch widgets")).unwrap();
    assert!(of_the_cache.parent_span_id.is_empty() && of(of_the_cache, "url.path").ends_with("/widgets"));

    assert_eq!((&*export.path, export.headers["x-key"].to_str().unwrap()), ("/v1/traces", "open-sesame"));
    assert_eq!(["service.name", "service.version"].map(|key| export.resource(key).unwrap()), ["shop", "1.2.3"]);
}

#[tokio::test]
async fn a_span_that_the_log_filter_adds_takes_no_request_from_its_run() {
    let (collector, _) = one_run(&[("RUST_LOG", "debug"), NO_TIMEOUT]).await;
    let spans = collector.spans();
    let outline = outline(&spans, first_run(&spans, "good"));
    assert!(outline.contains("(GET configmaps 404!), a detail(PATCH widgets 200), PATCH configmaps 201"), "{outline}");
}

#[tokio::test]
async fn a_failed_run_is_marked_and_no_secret_reaches_a_span_or_the_log() {
    let (rig, collector) = (Rig::shared().await, Collector::start(Mood::Refuses, None).await);
    let variables = [(ENDPOINT, &*collector.url), KEY, AT_ONCE, ("RUST_LOG", "trace")];
    let mut operator = Traced::start(&rig, &variables);
    rig.other.create(rig.widget("bad")).await.unwrap();
    operator.reconciles(&rig, "good").await;
    let events = async || rig.other.list::<Event>().namespace(&rig.namespace).count().await.unwrap();
    eventually("the failure's Event", async || (events().await > 0).then_some(())).await;
    let (log, spans) = (operator.stop().await, collector.spans());

    let run = first_run(&spans, "bad");
    assert!(has_failed(run) && run.events[0].name.starts_with("the run failed: cannot apply Secret"), "{run:?}");
    assert!(log.contains("status code: 401"), "a refusal is not logged");
    assert_eq!(log.lines().find(|line| line.contains("request{")), None, "a line is inside a request's span");
    let sent: String = collector.exports().iter().map(|export| String::from_utf8_lossy(&export.body)).collect();
    let token = own_token(&rig);
    for secret in [SECRET, &STANDARD.encode(SECRET), "open-sesame", &token] {
        assert!(!sent.contains(secret), "{secret} is in a span");
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
}

/// The operator's own credential.
fn own_token(rig: &Rig) -> String {
    let kubeconfig: serde_json::Value =
        serde_saphyr::from_slice(&std::fs::read(rig.cluster.kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["token"].as_str().unwrap().into()
}

#[tokio::test]
async fn traces_change_no_line_of_the_log() {
    let lines = async |disabled| {
        let variables = [("OTEL_SDK_DISABLED", disabled), ("RUST_LOG", "info,evenkeel::request=debug")];
        let (collector, log) = one_run(&variables).await;
        assert_eq!(collector.exports().is_empty(), disabled == "true");
        let lines = log.lines().filter(|line| line.contains("sizze") || line.contains("program's own")).take(2);
        // The time goes, and so does the cause, which depends on whether the first list had the Widget.
        let parts = lines.map(|line| (line.split_once(' ').unwrap().1.split_once(" cause=").unwrap().0, line));
        parts.map(|(head, line)| format!("{head}}}{}", line.split_once('}').unwrap().1)).collect::<Vec<_>>()
    };
    let (without, with) = tokio::join!(lines("true"), lines("false"));
    assert_eq!(without, with);
    assert!(with[1].starts_with(r#" WARN run{controller="widget" object=NAMESPACE/good}: asked to"#), "{with:?}");
}

#[tokio::test]
async fn the_variables_switch_traces_off_and_a_wrong_one_is_named_at_start() {
    let cases = [
        (("OTEL_TRACES_EXPORTER", "none"), None),
        (("OTEL_TRACES_SAMPLER", "always_off"), None),
        (("OTEL_TRACES_EXPORTER", "zipkin"), Some("set it to otlp")),
        (("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), Some("only http/protobuf is supported")),
        (("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "me:hunter2@127.0.0.1"), Some("TRACES_ENDPOINT is no URL")),
    ];
    join_all(cases.map(async |(variable, warning)| {
        let (collector, log) = one_run(&[variable]).await;
        assert!(collector.exports().is_empty() && !log.contains(SECRET), "{variable:?}");
        match warning {
            Some(words) => assert!(log.lines().next().unwrap().contains(words), "{log}"),
            None => assert!(!log.contains("traces"), "{log}"),
        }
    }))
    .await;
}

#[tokio::test]
async fn the_variables_name_the_service_and_a_wrong_sampler_is_reported() {
    let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=till,service.version=2");
    let named = [attributes, ("OTEL_SERVICE_NAME", "counter"), ("OTEL_TRACES_SAMPLER", "sometimes")];
    let ((first, _), (second, log)) = tokio::join!(one_run(std::slice::from_ref(&attributes)), one_run(&named));
    let service = |it: Collector| ["service.name", "service.version"].map(|key| it.exports()[0].resource(key).unwrap());
    assert_eq!([service(first), service(second)], [["till", "2"], ["counter", "2"]]);
    assert!(log.contains("OTEL_TRACES_SAMPLER"), "{log}");
}

#[tokio::test]
async fn plain_http_needs_no_system_cas_and_https_trusts_the_given_one() {
    let (rig, files, empty) = (Rig::shared().await, tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let no_cas = [("SSL_CERT_DIR", empty.path().to_str().unwrap()), ("SSL_CERT_FILE", "/dev/null")];
    assert!(!one_run(&no_cas).await.0.spans().is_empty());

    write_certificate(files.path());
    let (collector, authority) =
        (Collector::start(Mood::Takes, Some(files.path())).await, files.path().join("tls.crt"));
    let url = format!("{}/elsewhere", collector.url);
    let variables = [
        ("OTEL_TRACES_EXPORTER", "otlp"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &url),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", authority.to_str().unwrap()),
    ];
    let mut operator = Traced::start(&rig, &variables);
    operator.reconciles(&rig, "good").await;
    operator.stop().await;
    assert_eq!(collector.exports()[0].path, "/elsewhere");
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_the_runs_nor_the_exit() {
    let (rig, collector) = (Rig::shared().await, Collector::start(Mood::NeverAnswers, None).await);
    let (patient, small) = (("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "4"));
    let mut operator = Traced::start(&rig, &[(ENDPOINT, &collector.url), AT_ONCE, patient, small]);
    eventually("an export", async || collector.exports().pop()).await;
    for name in ["a", "b", "c"] {
        operator.reconciles(&rig, name).await;
    }
    let log = operator.stop().await;
    assert!(collector.exports().len() == 1 && log.contains("dropped a Span"), "{log}");
}

#[tokio::test]
async fn no_log_filter_hides_why_a_traced_process_ends() {
    let (rig, collector) = (Rig::shared().await, Collector::start(Mood::Takes, None).await);
    let variables = [(ENDPOINT, &*collector.url), ("RUST_LOG", "off")];
    let (succeeded, log) = Traced::with_kubeconfig(&rig, "/dev/null/absent", &variables).exit().await;
    assert!(!succeeded && log.starts_with("error: ") && log.contains("absent"), "{log}");
}

#[tokio::test]
async fn a_program_with_its_own_subscriber_gets_the_spans_and_nothing_is_exported() {
    let (collector, log) = one_run(&[(OWN_LOGGER, "info,evenkeel::request=debug")]).await;
    let is_the_write = |line: &&str| line.contains(":store the password:request{") && line.contains("close");
    let line = log.lines().find(is_the_write).unwrap_or_else(|| panic!("{log}"));
    assert!(line.contains(" run{controller=\"widget\"") && line.contains("http.response.status_code=201"), "{line}");
    assert!(collector.exports().is_empty());

    // At the default level, nobody pays for a request's span.
    let (_, log) = one_run(&[(OWN_LOGGER, "info")]).await;
    assert!(log.contains("store the password") && !log.contains("request{"), "{log}");
}
