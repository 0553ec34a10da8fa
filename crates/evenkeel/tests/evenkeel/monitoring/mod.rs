//! Secure metrics, the alerts and the dashboard in `monitoring/`, and traces.

mod collector;
mod queries;
mod secure;
mod traced;
mod traces;
mod with_tools;

use evenkeel::k8s_openapi::api::rbac::v1::PolicyRule;
use rustls::crypto::CryptoProvider;
use std::{fs, path::Path, sync::Arc};

/// What a scraper needs.
fn may_get_metrics() -> PolicyRule {
    PolicyRule { non_resource_urls: Some(vec!["/metrics".into()]), verbs: vec!["get".into()], ..PolicyRule::default() }
}

/// Writes a new `tls.crt` and `tls.key` for loopback, and returns the certificate.
fn write_certificate(directory: &Path) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(directory.join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    fs::write(directory.join("tls.crt"), made.cert.pem()).unwrap();
    made.cert.pem()
}

/// Starting a cluster installs it.
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().unwrap().clone()
}
