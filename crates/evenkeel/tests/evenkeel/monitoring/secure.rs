//! `--metrics-secure`, with the real API server's reviews.

use super::{may_get_metrics, provider, write_certificate};
use crate::{
    http::{exchange, get, loopback},
    support::{Rig, Widget},
};
use evenkeel::{Action, Controller, ErrorKind, Handle, Operator, Options, k8s_openapi::api::rbac::v1::PolicyRule};
use evenkeel_test::{Identity, Match, Reply, eventually};
use futures_util::future::join_all;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use serde_json::{Value, json};
use std::{io, sync::Arc, time::Duration};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::{TlsConnector, client::TlsStream};

const TOKENS: &str = "tokenreviews";
const ACCESS: &str = "subjectaccessreviews";

/// An operator with secure metrics, and a caller that trusts its certificate.
struct Secure {
    operator: Handle,
    trusted: String,
    files: TempDir,
}

impl Secure {
    async fn start(options: Options) -> Self {
        let files = tempfile::tempdir().unwrap();
        let trusted = write_certificate(files.path());
        let options = options.metrics_address(loopback()).metrics_secure(true).metrics_cert_path(files.path());
        let controller = Controller::new("widget", async |_: Arc<Widget>, _| Ok(Action::done()));
        Self { operator: Operator::new("secure").controller(controller).start(options).await.unwrap(), trusted, files }
    }

    async fn connect(&self, trusted: &str) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(trusted.as_bytes()).unwrap()).unwrap();
        let config =
            rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots).with_no_client_auth();
        let stream = TcpStream::connect(self.operator.metrics_address().unwrap()).await?;
        TlsConnector::from(Arc::new(config)).connect(ServerName::try_from("127.0.0.1").unwrap(), stream).await
    }

    async fn get(&self, path: &str, authorization: &str) -> (u16, String) {
        let stream = self.connect(&self.trusted).await.unwrap();
        exchange(stream, request(path, authorization).as_bytes()).await.unwrap()
    }

    /// The status, of a response that has the metrics if and only if it is 200.
    async fn scrape(&self, token: &str) -> u16 {
        let (status, body) = self.get("/metrics", &format!("Bearer {token}")).await;
        assert_eq!(status == 200, body.contains("evenkeel_tasks"), "{status}: {body}");
        status
    }
}

fn request(path: &str, authorization: &str) -> String {
    let header = if authorization.is_empty() { String::new() } else { format!("Authorization: {authorization}\r\n") };
    format!("GET {path} HTTP/1.1\r\nHost: a\r\n{header}Connection: close\r\n\r\n")
}

async fn scraper(rig: &Rig) -> Identity {
    rig.cluster.identity("scraper", [may_get_metrics()]).await.unwrap()
}

fn reviews(rig: &Rig) -> [usize; 2] {
    [TOKENS, ACCESS].map(|resource| rig.proxy.count(Match::create(resource)))
}

#[tokio::test]
async fn only_a_user_with_the_right_gets_the_metrics_and_each_verdict_is_remembered() {
    let rig = Rig::shared().await;
    let (allowed, other) = (scraper(&rig).await, rig.cluster.identity("other", []).await.unwrap());
    let secure = Secure::start(rig.options()).await;

    let too_long = format!("Bearer {}", "a".repeat((16 << 10) + 1));
    for authorization in ["", "Bearer", "Basic YTpi", "Bearer é", allowed.token(), &too_long] {
        assert_eq!(secure.get("/metrics", authorization).await.0, 401, "{authorization:.20}");
    }
    assert_eq!(secure.get("/metrics/", &format!("Bearer {}", allowed.token())).await.0, 404);
    assert_eq!(get(secure.operator.metrics_address().unwrap(), "/metrics").await, None);
    assert_eq!(reviews(&rig), [0, 0]);

    for _ in 0..3 {
        for (token, status) in [(allowed.token(), 200), (other.token(), 403), ("nobodys", 401)] {
            assert_eq!(secure.scrape(token).await, status);
        }
    }
    assert_eq!(secure.get("/metrics?a=b", &format!("bearer  {}", allowed.token())).await.0, 200);
    assert_eq!(reviews(&rig), [3, 2]);

    let asked: Value = serde_json::from_slice(rig.proxy.requests(Match::create(ACCESS))[0].body()).unwrap();
    let spec = &asked["spec"];
    assert_eq!(spec["nonResourceAttributes"], json!({"verb": "get", "path": "/metrics"}));
    assert!(spec["user"].as_str().unwrap().ends_with(":scraper") && spec["uid"].is_string(), "{spec}");
    assert!(spec["groups"].as_array().unwrap().contains(&json!("system:serviceaccounts")), "{spec}");
    assert!(spec["extra"].is_object(), "{spec}");
}

#[tokio::test]
async fn a_standby_whose_caches_have_not_synced_serves_them() {
    let rig = Rig::shared().await;
    let leader = Operator::new("secure").start(rig.options().config(rig.cluster.config()).leader_elect(true));
    let (leader, allowed) = (leader.await.unwrap(), scraper(&rig).await);
    eventually("a leader", async || leader.is_leader().then_some(())).await;

    let unsynced = rig.proxy.delay_request(Match::resource("widgets"));
    let standby = Secure::start(rig.options().leader_elect(true)).await;
    unsynced.wait_hits(1).await;
    assert_eq!((standby.scrape(allowed.token()).await, standby.operator.is_leader()), (200, false));
}

#[tokio::test]
async fn a_failed_review_lets_nobody_in_is_not_remembered_and_keeps_the_token_from_the_log() {
    let (log, rig) = (tempfile::NamedTempFile::new().unwrap(), Rig::shared().await);
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let everything = tracing_subscriber::fmt().with_env_filter("trace").with_writer(log.reopen().unwrap());
    let _recording = tracing::subscriber::set_default(everything.finish());
    let (allowed, secure) = (scraper(&rig).await, Secure::start(rig.options()).await);
    let token = allowed.token();

    let answer = |status: Value| Reply::status(201).body(json!({"status": status}).to_string());
    for (resource, reply, status) in [
        (TOKENS, Reply::status(400).body(format!("cannot read {token}")), 500),
        (TOKENS, Reply::status(503).body(format!("cannot pass on {token}")), 500),
        (TOKENS, answer(json!(token)), 500),
        (TOKENS, Reply::status(201).body("{}"), 500),
        (TOKENS, answer(json!({"error": format!("[invalid bearer token, no webhook for {token}]")})), 401),
        (ACCESS, Reply::status(403), 500),
        (ACCESS, answer(json!({"allowed": false, "evaluationError": "the webhook is down"})), 500),
    ] {
        let fault = rig.proxy.respond(Match::create(resource), reply);
        assert_eq!(secure.scrape(token).await, status);
        assert!(fault.hits() > 0);
    }
    let hiccup = rig.proxy.respond(Match::create(TOKENS).times(1), Reply::status(503));
    assert_eq!((secure.scrape(token).await, hiccup.hits()), (200, 1));

    let log = std::fs::read_to_string(log.path()).unwrap();
    let failures: Vec<_> = log.lines().filter(|line| line.contains("for lack of a review")).collect();
    assert_eq!((failures.len(), failures.iter().filter(|line| line.contains("WARN")).count()), (6, 1));
    assert_eq!(log.lines().find(|line| line.contains(&token[..40])), None);
}

#[tokio::test]
async fn the_two_rights_to_review_are_all_that_it_needs_and_a_missing_one_is_named() {
    let (log, rig) = (crate::log::Log::start(), Rig::shared().await);
    let may_create = |group: &str, resource: &str| PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs: vec!["create".into()],
        ..PolicyRule::default()
    };
    let account = rig.cluster.identity("operator", [may_create("authentication.k8s.io", TOKENS)]).await.unwrap();
    let (allowed, secure) = (scraper(&rig).await, Secure::start(account.options()).await);
    assert_eq!(secure.scrape(allowed.token()).await, 500);
    assert!(log.text().contains("grant the operator `create` on subjectaccessreviews"), "{}", log.text());

    account.grant(None, [may_create("authorization.k8s.io", ACCESS)]).await.unwrap();
    assert_eq!(secure.scrape(allowed.token()).await, 200);
}

#[tokio::test]
async fn many_bad_tokens_get_four_reviews_at_once_and_hold_up_neither_the_operator_nor_a_known_scraper() {
    let rig = Rig::shared().await;
    let (allowed, secure) = (scraper(&rig).await, Secure::start(rig.options()).await);
    secure.operator.ready().await.unwrap();
    assert_eq!(secure.scrape(allowed.token()).await, 200);

    let stuck = rig.proxy.delay_request(Match::create(TOKENS));
    // Hanging up frees no place.
    for number in 1..=4 {
        let mut stream = secure.connect(&secure.trusted).await.unwrap();
        stream.write_all(request("/metrics", &format!("Bearer gone-{number}")).as_bytes()).await.unwrap();
        stuck.wait_hits(number).await;
    }
    let crowd = join_all((0..30).map(async |number| secure.scrape(&format!("bad-{number}")).await));
    let meanwhile = async {
        assert_eq!(secure.scrape(allowed.token()).await, 200);
        secure.operator.client().create(rig.config_map("written", "")).await.unwrap();
    };
    assert_eq!((tokio::join!(crowd, meanwhile).0, stuck.hits()), (vec![429; 30], 4));
}

#[tokio::test]
async fn a_known_scraper_whose_verdict_has_ended_does_not_wait_behind_bad_tokens() {
    let rig = Rig::shared().await;
    let (allowed, secure) = (scraper(&rig).await, Secure::start(rig.options()).await);
    assert_eq!(secure.scrape(allowed.token()).await, 200);
    allowed.revoke(None).await.unwrap();
    assert_eq!(secure.scrape(allowed.token()).await, 200);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(60)).await;
    tokio::time::resume();

    let stuck = rig.proxy.delay_request(Match::create(TOKENS).times(4));
    let crowd = join_all((0..4).map(async |number| secure.scrape(&format!("bad-{number}")).await));
    let meanwhile = async {
        stuck.wait_hits(4).await;
        let status = secure.scrape(allowed.token()).await;
        stuck.lift();
        status
    };
    assert_eq!(tokio::join!(crowd, meanwhile), (vec![401; 4], 403));
}

#[tokio::test]
async fn bad_tokens_are_paced_and_use_none_of_the_operators_rate_limit() {
    let rig = Rig::shared().await;
    let options = rig.options().rate_limit(0.001, 5);
    let secure = Secure::start(options).await;
    let statuses = join_all((0..24).map(async |number| secure.scrape(&format!("bad-{number}")).await)).await;
    assert_eq!(statuses, [401; 24]);
    let mut arrivals: Vec<_> = rig.proxy.requests(Match::create(TOKENS)).iter().map(|it| it.arrived()).collect();
    arrivals.sort();
    // Of any five, two had the same place.
    let shortest = arrivals.windows(5).map(|five| five[4] - five[0]).min().unwrap();
    assert!(shortest >= Duration::from_millis(100), "{shortest:?}");
}

#[tokio::test]
async fn new_files_are_served_without_a_restart() {
    let secure = Secure::start(Rig::shared().await.options()).await;
    secure.connect(&secure.trusted).await.unwrap();
    let new = write_certificate(secure.files.path());
    eventually("the new certificate", async || secure.connect(&new).await.ok()).await;
    secure.connect(&secure.trusted).await.unwrap_err();
}

#[tokio::test]
async fn without_files_it_has_a_certificate_of_its_own() {
    let rig = Rig::shared().await;
    let (allowed, options) = (scraper(&rig).await, rig.options().metrics_address(loopback()).metrics_secure(true));
    let operator = Operator::new("secure").start(options).await.unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
    let url = format!("https://{}/metrics", operator.metrics_address().unwrap());
    let refused = client.get(&url).send().await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers()["www-authenticate"].to_str().unwrap()), (401, "Bearer"));
    assert_eq!(client.get(&url).bearer_auth(allowed.token()).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn files_that_are_missing_or_would_go_unused_are_reported_at_start() {
    let (rig, empty) = (Rig::shared().await, tempfile::tempdir().unwrap());
    let options = rig.options().metrics_address(loopback()).metrics_cert_path(empty.path());
    for (is_secure, words) in [(true, "leave out --metrics-cert-path to"), (false, "add --metrics-secure")] {
        let error = Operator::new("secure").start(options.clone().metrics_secure(is_secure)).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
    }
}
