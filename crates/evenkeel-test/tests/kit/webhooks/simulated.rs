//! What only a simulation can show: months of a certificate's life, a Service, and ports in memory.

use std::time::Duration;

use evenkeel::{Admission, Client, Key, Operator, Patch, Review, Verdict, simulation::dial};
use evenkeel_test::{Cluster, Match, Reply, eventually, simulate};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::fixtures::{ANY_PORT, by_url, disk, operator, start, user, v2};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
const DENIED: &str = "denied the request: the gate is shut";

fn gate() -> Operator {
    let shut = async |_: Review<ConfigMap>| Ok(Verdict::deny("the gate is shut"));
    Operator::new("gate").admission(Admission::validate("gate", shut))
}

/// What becomes of a write that the gate is asked about.
async fn knock(user: &Client) -> String {
    let key = Key::new("kube-public", "knock");
    let answer = user.patch::<ConfigMap>(key, Patch::apply(json!({}))).dry_run().await;
    answer.map_or_else(|error| error.to_string(), |_| "allowed".into())
}

#[track_caller]
fn assert_has(text: String, expected: &str) {
    assert!(text.contains(expected), "{text}");
}

/// The certificates of the gate's authorities, as PEM.
async fn authorities(user: &Client) -> Vec<String> {
    let secret = user.get::<Secret>(Key::new("default", "gate-webhook-ca")).await.unwrap().unwrap();
    let bundle = String::from_utf8(secret.data.as_ref().unwrap()["ca.crt"].0.clone()).unwrap();
    bundle.split_inclusive("-----END CERTIFICATE-----\n").map(str::to_owned).collect()
}

#[test]
fn a_certificate_is_renewed_after_60_days_and_no_call_fails() {
    simulate(async |cluster| live_for_90_days(cluster, DAY - MINUTE).await);
}

#[test]
#[ignore = "each minute's bookmarks add up to minutes in a debug build"]
fn the_same_holds_when_no_time_is_skipped() {
    simulate(async |cluster| live_for_90_days(cluster, Duration::ZERO).await);
}

/// The clock jumps over so much of each day, as on a machine that is suspended.
async fn live_for_90_days(cluster: &Cluster, skipped: Duration) {
    // The long timeout spares starting each idle watch again every minute.
    start(gate(), by_url(cluster).webhook_ca_lifetime(90 * DAY).request_timeout(DAY)).await;
    let user = user(cluster).await;
    let first = authorities(&user).await.remove(0);

    // An hour after the start of each day, and so just after each change.
    cluster.advance(HOUR).await;
    for day in 0..=90 {
        assert_has(knock(&user).await, DENIED);
        let trusted = authorities(&user).await;
        let expected = (if (60..90).contains(&day) { 2 } else { 1 }, day < 90);
        assert_eq!((trusted.len(), trusted.contains(&first)), expected, "on day {day}");
        tokio::time::advance(skipped).await;
        cluster.advance(DAY - skipped).await;
    }
}

#[test]
fn a_call_fails_once_the_certificate_has_expired_and_passes_when_it_is_renewed() {
    simulate(async |cluster| {
        start(gate(), by_url(cluster).webhook_ca_lifetime(HOUR)).await;
        let user = user(cluster).await;
        let no_renewal = cluster.proxy().respond(Match::patch("secrets"), Reply::status(403));
        cluster.advance(HOUR - Duration::from_secs(10)).await;
        assert_has(knock(&user).await, DENIED);
        cluster.advance(Duration::from_secs(20)).await;
        assert_has(knock(&user).await, "expired");

        no_renewal.lift();
        eventually("a call to pass", async || knock(&user).await.contains(DENIED).then_some(())).await;
    });
}

#[test]
fn a_call_fails_while_the_bundle_is_another_authoritys() {
    simulate(async |cluster| {
        start(gate(), by_url(cluster)).await;
        let user = user(cluster).await;
        let no_repair = cluster.proxy().respond(Match::patch("validatingwebhookconfigurations"), Reply::status(403));
        let mut configuration =
            ValidatingWebhookConfiguration::clone(&user.get(Key::from("gate")).await.unwrap().unwrap());
        let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap().cert.pem();
        let hooks = configuration.webhooks.as_mut().unwrap();
        hooks[0].client_config.ca_bundle = Some(k8s_openapi::ByteString(stranger.into()));
        let patch = Patch::merge(json!({ "webhooks": hooks }));
        user.patch::<ValidatingWebhookConfiguration>(Key::from("gate"), patch).await.unwrap();
        assert_has(knock(&user).await, "UnknownIssuer");

        no_repair.lift();
        eventually("a call to pass", async || knock(&user).await.contains(DENIED).then_some(())).await;
    });
}

#[test]
fn a_service_leads_to_each_running_replica() {
    simulate(async |cluster| {
        let (account, user) = (cluster.install_from(operator()).await.unwrap(), user(cluster).await);
        let mut replicas = Vec::new();
        for _ in 0..2 {
            replicas.push(start(operator(), account.options().webhook_address(ANY_PORT)).await);
        }
        user.create(disk("a", 1)).await.unwrap();
        let read = || user.get::<v2::Disk>(Key::new("default", "a"));
        for replica in replicas {
            for _ in 0..20 {
                assert_eq!(read().await.unwrap().unwrap().spec.mebibytes, 1024);
            }
            let metrics = replica.metrics();
            let calls = metrics.lines().find(|line| line.contains(r#"code="200",webhook="/convert/"#)).unwrap();
            assert!(!calls.ends_with(" 0"), "{calls}");
            replica.stop().await.unwrap();
        }
        assert_has(read().await.unwrap_err().to_string(), "the Service has no ready endpoint");
    });
}

#[test]
fn a_service_passes_over_a_replica_whose_readiness_check_fails() {
    simulate(async |cluster| {
        let (account, user) = (cluster.install_from(operator()).await.unwrap(), user(cluster).await);
        let (health, is_well) = tokio::sync::watch::channel(true);
        let checked = operator().readiness_check("well", move |_| {
            std::future::ready(if *is_well.borrow() { Ok(()) } else { Err("unwell".into()) })
        });
        start(checked, account.options().webhook_address(ANY_PORT)).await;
        user.create(disk("a", 1)).await.unwrap();
        let read = || user.get::<v2::Disk>(Key::new("default", "a"));
        health.send_replace(false);
        let error = eventually("a failed conversion", async || read().await.err()).await;
        assert_has(error.to_string(), "the Service has no ready endpoint");
        health.send_replace(true);
        eventually("a conversion", async || read().await.ok()).await;
    });
}

#[test]
fn a_call_fails_at_its_timeout_and_when_nobody_listens() {
    simulate(async |cluster| {
        let stuck = Admission::validate("stuck", async |_: Review<ConfigMap>| std::future::pending().await);
        let operator =
            start(Operator::new("gate").admission(stuck.timeout(Duration::from_secs(3))), by_url(cluster)).await;
        let (client, began) = (cluster.client().unwrap(), Instant::now());
        // This client does not try again.
        let maps = kube::Api::<ConfigMap>::default_namespaced(client);
        let map = serde_json::from_value(json!({ "metadata": { "name": "a" } })).unwrap();
        let create = async || maps.create(&Default::default(), &map).await.unwrap_err().to_string();
        assert_has(create().await, "no answer within 3s");
        assert_eq!(began.elapsed().as_secs(), 3);

        operator.stop().await.unwrap();
        assert_has(create().await, "connection refused");
    });
}

#[test]
fn a_seed_decides_the_certificates() {
    let certificates = parking_lot::Mutex::new(Vec::new());
    let two_clusters = async |cluster: &Cluster| {
        for cluster in [cluster, &Cluster::start().await.unwrap()] {
            start(gate(), by_url(cluster)).await;
            let found = authorities(&user(cluster).await).await;
            certificates.lock().push(found);
        }
    };
    simulate(two_clusters);
    let first = std::mem::take(&mut *certificates.lock());
    simulate(two_clusters);
    assert_eq!(first, *certificates.lock());
    assert_ne!(first[0], first[1]);
}

/// A simulation's runtime has no I/O, so a socket would panic.
#[test]
fn the_probes_the_metrics_and_the_page_listen_in_memory() {
    simulate(async |cluster| {
        let options = by_url(cluster).probe_address(ANY_PORT).metrics_address(ANY_PORT).debug_address(ANY_PORT);
        let operator = start(gate(), options).await;
        let probes = operator.probe_address().unwrap();
        for (address, path, expected) in [
            (probes, "/readyz", "ok"),
            (operator.metrics_address().unwrap(), "/metrics", "# EOF"),
            (operator.debug_address().unwrap(), "/", "<html"),
        ] {
            let (mut stream, mut response) = (dial(address.port()).unwrap(), String::new());
            let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
            stream.write_all(request.as_bytes()).await.unwrap();
            stream.read_to_string(&mut response).await.unwrap();
            assert!(response.starts_with("HTTP/1.1 200") && response.contains(expected), "{response}");
        }

        let on_the_same_port = || gate().start(cluster.options().probe_address(probes));
        assert_has(on_the_same_port().await.unwrap_err().to_string(), "cannot listen on");
        operator.stop().await.unwrap();
        assert_eq!(on_the_same_port().await.unwrap().probe_address(), Some(probes));
    });
}
