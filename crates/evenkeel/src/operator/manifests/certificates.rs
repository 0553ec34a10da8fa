//! cert-manager's objects, which fill the Secrets that the Pod mounts.

use super::install::{Install, tls_secret};
use serde_json::{Value, json};
use std::net::IpAddr;

const TEN_YEARS: &str = "87600h";

/// A CA signs the certificates. Were they to sign themselves, each renewal would change what the API server trusts
/// before the kubelet had brought the new files to the Pods.
pub(super) fn objects(install: &Install<'_>) -> Vec<Value> {
    let object = |kind, name: &str, spec: Value| {
        let mut object = install.object("cert-manager.io/v1", kind, Some(&install.namespace), name);
        object["spec"] = spec;
        object
    };
    let (root, ca) = (format!("{}-self-signed", install.operator.name), format!("{}-ca", install.operator.name));
    let certificate = |service: &str, hosts: Vec<String>| {
        let mut spec = json!({"secretName": tls_secret(service), "issuerRef": {"kind": "Issuer", "name": ca}});
        let (addresses, names): (Vec<_>, _) = hosts.into_iter().partition(|host| host.parse::<IpAddr>().is_ok());
        for (field, hosts) in [("ipAddresses", addresses), ("dnsNames", names)] {
            if !hosts.is_empty() {
                spec[field] = hosts.into();
            }
        }
        object("Certificate", service, spec)
    };
    let metrics = install.metrics_service();
    let webhooks =
        install.cert_path().map(|_| certificate(&install.registration.service(), install.registration.hosts()));
    let metrics = install
        .metrics_cert_path()
        .map(|_| certificate(&metrics, vec![metrics.clone(), format!("{metrics}.{}.svc", install.namespace)]));
    if webhooks.is_none() && metrics.is_none() {
        return Vec::new();
    }
    let authority = json!({
        "isCA": true,
        "commonName": ca,
        "secretName": tls_secret(&ca),
        "duration": TEN_YEARS,
        // What it has signed stays valid when it is renewed.
        "privateKey": {"rotationPolicy": "Never"},
        "issuerRef": {"kind": "Issuer", "name": root},
    });
    let issuers = [
        object("Issuer", &root, json!({"selfSigned": {}})),
        object("Certificate", &ca, authority),
        object("Issuer", &ca, json!({"ca": {"secretName": tls_secret(&ca)}})),
    ];
    issuers.into_iter().chain(webhooks).chain(metrics).collect()
}
