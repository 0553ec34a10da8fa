//! The command line of the Pod, from the one that `manifests` was given.
//!
//! Every flag is handed on unless something here speaks against it, so a new one cannot be forgotten.

use super::{
    flags::{Flags, Given, address},
    own::Carried,
};
use crate::operator::options::{Addresses, Options};
use std::net::{IpAddr, SocketAddr};

/// Where cert-manager's certificates are mounted, unless the flags say.
const WEBHOOK_CERTIFICATE: &str = "/var/run/evenkeel/webhook";
const METRICS_CERTIFICATE: &str = "/var/run/evenkeel/metrics";

pub(super) struct Pod {
    pub args: Vec<String>,
    /// What the operator makes of `args`. All else in the manifests follows from this, so the two cannot disagree.
    pub options: Options,
    /// For each flag that is left out, why.
    pub notes: Vec<String>,
}

impl Pod {
    pub fn new(operator: &str, given: &[Given], own: Carried, has_webhooks: bool) -> Result<Self, clap::Error> {
        let (mut args, mut notes, mut home) = (Vec::new(), Vec::new(), None);
        if given.iter().all(|flag| flag.name != "leader-elect") {
            args.push("--leader-elect".to_owned());
        }
        for flag in given {
            match obstacle(flag, has_webhooks) {
                Some(why) => notes.push(format!("{flag} is left out of the Deployment: {why}")),
                // It is where the Pod runs, and a Pod knows that.
                None if flag.name == "install-namespace" => home = Some(flag.value.clone()),
                None => args.push(flag.to_string()),
            }
        }
        let (_, mut options) = Flags::read(operator, args.iter().map(Into::into).collect())?;
        options.install_namespace = home;
        if !has_webhooks {
            options.serving.addresses.webhooks = None;
        }
        args.extend(own.args);
        notes.extend(own.notes);
        Ok(Self { args, options, notes })
    }

    /// Has each server with TLS take its certificate from files. Says whether there is such a server.
    pub fn use_certificate_files(&mut self) -> bool {
        let serving = &mut self.options.serving;
        let has_webhooks = serving.addresses.webhooks.is_some();
        let has_metrics = serving.is_metrics_secure && serving.addresses.metrics.is_some();
        for (is_served, server, path, default) in [
            (has_webhooks, "webhook", &mut serving.cert_path, WEBHOOK_CERTIFICATE),
            (has_metrics, "metrics", &mut serving.metrics_cert_path, METRICS_CERTIFICATE),
        ] {
            if is_served && path.is_none() {
                *path = Some(default.into());
                self.args.insert(0, format!("--{server}-cert-path={default}"));
            }
        }
        has_webhooks || has_metrics
    }

    /// Fails if the operator could not start.
    pub fn check_ports(&self) -> Result<(), String> {
        let Addresses { probes, metrics, webhooks, debug } = self.options.serving.addresses;
        let mut bound: Vec<(&str, SocketAddr)> = Vec::new();
        for (name, address) in [("health-probe", probes), ("metrics", metrics), ("webhook", webhooks), ("debug", debug)]
        {
            let Some(address) = address.filter(|address| address.port() != 0) else { continue };
            let overlaps = |ip: IpAddr| ip == address.ip() || ip.is_unspecified() || address.ip().is_unspecified();
            let port = address.port();
            if let Some((other, _)) = bound.iter().find(|(_, other)| other.port() == port && overlaps(other.ip())) {
                return Err(format!(
                    "--{other}-bind-address and --{name}-bind-address both have the port {port}; give one another"
                ));
            }
            bound.push((name, address));
        }
        Ok(())
    }
}

/// Why a flag cannot work in a Pod, with the remedy.
fn obstacle(Given { name, value, .. }: &Given, has_webhooks: bool) -> Option<&'static str> {
    match name.as_str() {
        "kubeconfig" | "context" => Some("a Pod connects to its own cluster, as its ServiceAccount"),
        name if name.starts_with("webhook-") && !has_webhooks => Some("the operator has no webhooks"),
        "webhook-url" => {
            is_loopback(value).then_some("the API server cannot reach a Pod's loopback, so it calls the Service")
        }
        name => address_obstacle(name.strip_suffix("-bind-address")?, address(value).ok()?.0),
    }
}

fn address_obstacle(server: &str, address: Option<SocketAddr>) -> Option<&'static str> {
    let Some(address) = address else {
        return (server == "webhook").then_some("nothing would answer the webhooks that the manifests register");
    };
    if address.ip().is_loopback() {
        // A sidecar or `kubectl port-forward` can reach the others.
        matches!(server, "health-probe" | "webhook")
            .then_some("the cluster cannot reach a Pod's loopback; give the port alone, as in :8081")
    } else if !address.ip().is_unspecified() {
        Some("a Pod's address is not known beforehand; give the port alone, as in :8081")
    } else {
        (address.port() == 0).then_some("nobody could find a port that the system chooses; give a fixed one")
    }
}

fn is_loopback(url: &str) -> bool {
    let url = url.parse::<http::Uri>().unwrap_or_default();
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
