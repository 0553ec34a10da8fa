use super::{connect, encoded, gatekeeper, is_called, options, own_bundle, start};
use crate::{
    http::{get, loopback},
    support::Rig,
};
use evenkeel::{
    ErrorKind, Patch,
    k8s_openapi::api::{admissionregistration::v1::ValidatingWebhookConfiguration as Configuration, core::v1::Secret},
};
use evenkeel_test::{Match, eventually};
use serde_json::json;
use std::{fs, path::Path, time::Duration};

async fn injected(rig: &Rig) -> String {
    let configuration = rig.other.get::<Configuration>(&rig.namespace).await.unwrap().unwrap();
    json!(configuration.webhooks)[0]["clientConfig"]["caBundle"].as_str().unwrap_or_default().into()
}

/// A certificate and its key.
fn pair() -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    (made.cert.pem(), made.signing_key.serialize_pem())
}

/// Swaps the files at once, as the kubelet does.
fn mount(directory: &Path, certificate: &str, key: &str) {
    let version = tempfile::tempdir_in(directory).unwrap().keep();
    for (name, pem) in [("tls.crt", certificate), ("tls.key", key)] {
        fs::write(version.join(name), pem).unwrap();
        let _ = std::os::unix::fs::symlink(Path::new("..data").join(name), directory.join(name));
    }
    std::os::unix::fs::symlink(version, directory.join("..next")).unwrap();
    fs::rename(directory.join("..next"), directory.join("..data")).unwrap();
}

#[tokio::test]
async fn every_replica_follows_mounted_files_and_keeps_the_last_good_pair() {
    let (rig, directory) = (Rig::shared().await, tempfile::tempdir().unwrap());
    let (old, new) = (pair(), pair());
    // As an editor on Windows saves them.
    mount(directory.path(), &format!("\u{feff}{}", old.0.replace('\n', "\r\n")), &old.1.replace('\n', "\r\n"));
    let options = options(&rig).webhook_cert_path(directory.path()).leader_elect(true);
    let replicas = [start(&rig, gatekeeper(&rig), options.clone()).await, start(&rig, gatekeeper(&rig), options).await];

    // A mismatched pair. While a third operator reloads files of its own twice, each replica has looked at these.
    mount(directory.path(), &new.0, &old.1);
    let (clock, ticks) = (tempfile::tempdir().unwrap(), [pair(), pair(), pair()]);
    mount(clock.path(), &ticks[0].0, &ticks[0].1);
    let watcher = gatekeeper(&rig)
        .start(rig.options().webhook_address(loopback()).webhook_cert_path(clock.path()))
        .await
        .unwrap();
    for (certificate, key) in &ticks[1..] {
        mount(clock.path(), certificate, key);
        eventually("a reload", async || connect(&watcher, "127.0.0.1", certificate).await.ok()).await;
    }
    for replica in &replicas {
        connect(replica, "127.0.0.1", &old.0).await.unwrap();
    }

    mount(directory.path(), &new.0, &new.1);
    for replica in &replicas {
        eventually("the new certificate", async || connect(replica, "127.0.0.1", &new.0).await.ok()).await;
    }
    eventually("the new bundle", async || (injected(&rig).await == encoded(&new.0)).then_some(())).await;
    eventually("a call", async || is_called(&rig).await.then_some(())).await;
    assert_eq!(rig.proxy.count(Match::resource("secrets")), 0);
}

#[tokio::test]
async fn a_missing_or_mismatched_certificate_is_reported_at_start() {
    let (rig, directory) = (Rig::shared().await, tempfile::tempdir().unwrap());
    let fault = async || {
        let error = gatekeeper(&rig).start(options(&rig).webhook_cert_path(directory.path())).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(directory.path().to_str().unwrap()));
        error.to_string()
    };
    assert!(fault().await.contains("tls.crt: No such file"));
    let (certificate, key) = pair();
    for (certificate, key, expected) in [
        (&*certificate, &*pair().1, "tls.key does not match"),
        ("", &*key, "tls.crt holds no certificate"),
        (&*certificate, "marked", "tls.key holds no unencrypted"),
    ] {
        mount(directory.path(), certificate, key);
        let fault = fault().await;
        assert!(fault.contains(expected) && !fault.contains("marked"), "{fault}");
    }
}

#[tokio::test]
async fn replicas_that_start_together_agree_on_one_authority_and_inject_it() {
    let rig = Rig::shared().await;
    let race = rig.proxy.delay_request(Match::write("secrets"));
    let options = rig.options().webhook_address(loopback()).probe_address(loopback());
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(gatekeeper(&rig).start(options.clone()).await.unwrap());
    }
    race.wait_hits(3).await;
    let readiness = async |at: usize| get(replicas[at].probe_address().unwrap(), "/readyz").await.unwrap();
    assert_eq!(readiness(0).await, (503, "the webhook server has no certificate yet\n".into()));
    race.lift();

    for (at, replica) in replicas.iter().enumerate() {
        replica.ready().await.unwrap();
        let host = format!("{0}-webhook.{0}.svc", rig.namespace);
        connect(replica, &host, &own_bundle(&rig).await).await.unwrap();
        assert_eq!(readiness(at).await.0, 200);
    }
    let bundle = own_bundle(&rig).await;
    assert_eq!(bundle.matches("BEGIN CERTIFICATE").count(), 1);

    // The manifests come late, and later lose their bundle.
    let client_config = json!({"service": {"namespace": rig.namespace, "name": "unused"}});
    let hooks = json!({"webhooks": [{"name": "a.b.c", "clientConfig": client_config, "sideEffects": "None", "admissionReviewVersions": ["v1"]}]});
    for patch in [Patch::apply(&hooks), Patch::merge(&hooks)] {
        rig.other.patch::<Configuration>(&rig.namespace, patch).await.unwrap();
        eventually("the injection", async || (injected(&rig).await == encoded(&bundle)).then_some(())).await;
    }
}

#[tokio::test]
async fn the_authority_is_renewed_before_it_expires_with_no_failed_call() {
    let rig = Rig::shared().await;
    let operator = start(&rig, gatekeeper(&rig), options(&rig).webhook_ca_lifetime(Duration::from_secs(24))).await;
    let first = own_bundle(&rig).await;
    let first = &first[..first.find("-----END").unwrap()];
    eventually("the first authority to be gone", async || {
        assert!(is_called(&rig).await);
        // The API server keeps its connection, so a new one is made too, with what it has been told to trust.
        let configuration = rig.other.get::<Configuration>(&rig.namespace).await.unwrap().unwrap();
        let trusted = configuration.webhooks.as_ref().unwrap()[0].client_config.ca_bundle.clone().unwrap();
        let trusted = String::from_utf8(trusted.0).unwrap();
        connect(&operator, "127.0.0.1", &trusted).await.unwrap();
        (!trusted.contains(first)).then_some(())
    })
    .await;
    assert!(is_called(&rig).await);
}

#[tokio::test]
async fn a_damaged_secret_is_reported_and_left_alone() {
    let rig = Rig::shared().await;
    let key = rig.key(&format!("{}-webhook-ca", rig.namespace));
    rig.other.patch::<Secret>(key, Patch::apply(json!({"stringData": {"authorities.json": "marked"}}))).await.unwrap();
    let error = gatekeeper(&rig).start(options(&rig)).await.unwrap().join().await.unwrap_err().to_string();
    assert!(error.contains("-webhook-ca: it is damaged") && !error.contains("marked"), "{error}");
    assert_eq!(rig.proxy.count(Match::writes()), 0);
}
