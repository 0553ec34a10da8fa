//! The probes, the metrics, the webhooks and the debug page.

use super::{
    checked::CheckedOperator,
    options::{Addresses, Options},
    page::Page,
    process::Process,
    stage::Stage,
};
use crate::{
    cluster::Connection,
    model::Result,
    webhook::{
        Webhooks,
        certificate::{Certificate, Files},
        registration::{Endpoint, Registration},
        routes::Routes,
        upkeep::Upkeep,
    },
    wire::{
        memory::Membership,
        response::{Response, respond, text},
        server::{Request, Server},
    },
};
use http::StatusCode;
use serde_json::Value;
use std::{collections::BTreeSet, future::ready, net::SocketAddr, sync::Arc, time::Duration};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const CA_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) struct Servers {
    probes: Option<Server>,
    metrics: Option<Server>,
    webhook_server: Option<Server>,
    debug: Option<Server>,
    webhooks: Arc<Webhooks>,
    registration: Registration,
    certificate: Arc<Certificate>,
    upkeep: Option<Upkeep>,
    /// The probes close after the others.
    running: [(JoinSet<()>, CancellationToken); 2],
}

impl Servers {
    pub fn bind(
        operator: &CheckedOperator,
        options: &Options,
        connection: &Arc<Connection>,
        home: &str,
    ) -> Result<Self> {
        let bind = |what, address: Option<SocketAddr>| address.map(|address| Server::bind(what, address)).transpose();
        let (serving, webhooks, certificate) = (&options.serving, operator.webhooks.clone(), Arc::default());
        let webhook_address = serving.addresses.webhooks.filter(|_| !webhooks.is_empty());
        if webhook_address.is_none() && !webhooks.is_empty() {
            tracing::warn!("the webhook server is off, so this process does not serve the operator's webhooks");
        }
        let files = serving.cert_path.as_ref().filter(|_| webhook_address.is_some());
        let files = files.map(|directory| Files::load(directory, &certificate)).transpose()?;
        let probes = {
            // They are served on evenkeel's own thread, so that runs that block do not have the Pod killed.
            let _background = connection.background.runtime.enter();
            bind("health-probe", serving.addresses.probes)?
        };
        let webhook_server = bind("webhook", webhook_address)?;
        let metrics = bind("metrics", serving.addresses.metrics)?;

        let port = webhook_server.as_ref().map_or(0, |server| server.address.port());
        let url = serving.url.clone().transpose()?;
        let endpoint = url.map_or_else(|| Endpoint::Service(home.into()), |url| Endpoint::Url(url.or_port(port)));
        let registration =
            Registration { operator: operator.name.clone(), endpoint, namespaces: options.namespaces.clone() };
        let upkeep = webhook_server.is_some().then(|| {
            let own_ca = (home, serving.ca_lifetime.unwrap_or(CA_LIFETIME));
            Upkeep::new(connection, (webhooks.clone(), registration.clone()), (certificate.clone(), files), own_ca)
        });
        Ok(Self {
            probes,
            metrics,
            webhook_server,
            debug: bind("debug", serving.addresses.debug)?,
            webhooks,
            registration,
            certificate,
            upkeep,
            running: Default::default(),
        })
    }

    pub fn addresses(&self) -> Addresses {
        let address = |server: &Option<Server>| server.as_ref().map(|server| server.address);
        Addresses {
            probes: address(&self.probes),
            metrics: address(&self.metrics),
            webhooks: address(&self.webhook_server),
            debug: address(&self.debug),
        }
    }

    pub fn serve(&mut self, process: &Arc<Process>, page: Option<Page>) -> Result<()> {
        let [(others, close), (probes, close_probes)] = &mut self.running;
        if let Some(server) = self.probes.take() {
            let (probed, certificate) =
                (process.clone(), self.webhook_server.as_ref().map(|_| self.certificate.clone()));
            let answer = move |request| ready(probe(&request, &probed, certificate.as_deref()));
            probes.spawn_on(server.serve(None, close_probes.clone(), answer), &process.connection.background.runtime);
        }
        if let Some(server) = self.webhook_server.take() {
            if let Some(service) = self.registration.service_host() {
                let (certificate, stop) = (self.certificate.clone(), process.stop.clone());
                let is_ready = Box::new(move || certificate.is_set() && !stop.is_cancelled());
                server.join(Membership { service, is_ready });
            }
            let routes = Routes::new(self.webhooks.clone(), process.client.clone());
            others.spawn(server.serve(Some(self.certificate.acceptor()?), close.clone(), move |request| {
                routes.clone().answer(request)
            }));
        }
        if let Some(server) = self.metrics.take() {
            let process = process.clone();
            others.spawn(server.serve(None, close.clone(), move |request| {
                ready(match request.uri().path() {
                    "/metrics" => respond(StatusCode::OK, OPEN_METRICS, process.metrics()),
                    _ => text(StatusCode::NOT_FOUND, "see /metrics"),
                })
            }));
        }
        if let Some((server, page)) = self.debug.take().zip(page.map(Arc::new)) {
            others.spawn(server.serve(None, close.clone(), move |request| page.clone().answer(request)));
        }
        Ok(())
    }

    /// Gets the webhooks a certificate and keeps it trusted. Returns the CRDs that have conversions.
    pub async fn register(&mut self) -> Result<Vec<Value>> {
        let mut bundle = None;
        if let Some(mut upkeep) = self.upkeep.take() {
            bundle = Some(upkeep.begin().await?);
            let (others, close) = &mut self.running[0];
            let maintain = close.clone().run_until_cancelled_owned(upkeep.maintain());
            others.spawn(async { maintain.await.unwrap_or_default() });
        }
        Ok(self
            .webhooks
            .conversions
            .iter()
            .map(|converter| self.registration.crd(converter, bundle.as_deref()).object)
            .collect())
    }

    pub async fn close(&mut self) {
        for (servers, close) in &mut self.running {
            close.cancel();
            while servers.join_next().await.is_some() {}
        }
    }
}

/// `certificate` is there if this process serves webhooks.
fn probe(request: &Request, process: &Process, certificate: Option<&Certificate>) -> Response {
    let obstacles: BTreeSet<String> = match (request.uri().path(), certificate) {
        // Whatever cannot recover ends the process, so one that answers is alive.
        ("/healthz", _) => BTreeSet::new(),
        ("/readyz", _) if process.stop.is_cancelled() => ["the operator is stopping".into()].into(),
        // A Service calls only ready Pods, and the caches may be waiting for this very webhook.
        ("/readyz", Some(certificate)) if certificate.is_set() => BTreeSet::new(),
        ("/readyz", Some(_)) => ["the webhook server has no certificate yet".into()].into(),
        ("/readyz", None) => {
            let (clients, is_starting) = (process.clients(), !matches!(process.progress.stage(), Stage::Started));
            let unsynced = clients.iter().flat_map(|client| client.0.obstacles()).map(|error| error.to_string());
            unsynced.chain(is_starting.then(|| "the operator is starting".into())).collect()
        }
        _ => return text(StatusCode::NOT_FOUND, "see /healthz and /readyz"),
    };
    match obstacles.is_empty() {
        true => text(StatusCode::OK, "ok"),
        false => text(StatusCode::SERVICE_UNAVAILABLE, Vec::from_iter(obstacles).join("\n")),
    }
}
