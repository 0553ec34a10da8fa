//! The probes, the metrics, the webhooks and the debug page.

use super::{
    checked::CheckedOperator,
    handle::Handle,
    health::{Checks, Probe},
    options::{Addresses, Options},
    page::Page,
    probes::Probes,
    process::Process,
    scraping::MetricsServer,
};
use crate::{
    cluster::Connection,
    env,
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
        response::{Response, text},
        server::{Request, Server},
    },
};
use evenkeel_core::traffic::Sender;
use http::StatusCode;
use serde_json::Value;
use std::{net::SocketAddr, sync::Arc, time::Duration};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const CA_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) struct Servers {
    probes: Option<Server>,
    metrics: Option<MetricsServer>,
    webhook_server: Option<Server>,
    debug: Option<Server>,
    checks: Arc<Checks>,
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
        if serving.addresses.probes.is_none() && !operator.checks.is_empty() && !env::is_simulated() {
            tracing::warn!("the probes' server is off, so nothing calls the operator's health checks");
        }
        let files = serving.cert_path.as_ref().filter(|_| webhook_address.is_some());
        let files = files.map(|directory| Files::load("webhook", directory, &certificate)).transpose()?;
        let probes = {
            // They are served on evenkeel's own thread, so that runs that block do not have the Pod killed.
            let _background = serving.addresses.probes.map(|_| connection.background.runtime().enter());
            bind("health-probe", serving.addresses.probes)?
        };
        let webhook_server = bind("webhook", webhook_address)?;
        let metrics = serving.addresses.metrics.map(|address| MetricsServer::bind(address, serving)).transpose()?;

        let port = webhook_server.as_ref().map_or(0, |server| server.address.port());
        let url = serving.url.clone().transpose()?;
        let endpoint = url.map_or_else(|| Endpoint::Service(home.into()), |url| Endpoint::Url(url.or_port(port)));
        let registration = Registration {
            operator: operator.name.clone(),
            endpoint,
            namespaces: options.namespaces.clone(),
            namespace_labels: options.selector().ok().flatten().unwrap_or_default(),
        };
        let upkeep = webhook_server.is_some().then(|| {
            let own_ca = (home, serving.ca_lifetime.unwrap_or(CA_LIFETIME));
            Upkeep::new(connection, (webhooks.clone(), registration.clone()), (certificate.clone(), files), own_ca)
        });
        Ok(Self {
            probes,
            metrics,
            webhook_server,
            debug: bind("debug", serving.addresses.debug)?,
            checks: operator.checks.clone(),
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
            metrics: self.metrics.as_ref().map(MetricsServer::address),
            webhooks: address(&self.webhook_server),
            debug: address(&self.debug),
        }
    }

    pub fn serve(&mut self, process: &Arc<Process>, page: Option<Page>) -> Result<()> {
        let [(others, close), (probes, close_probes)] = &mut self.running;
        let probed = Arc::new(Probes {
            handle: Handle::new(process, process.client.clone()),
            certificate: self.webhook_server.as_ref().map(|_| self.certificate.clone()),
            checks: self.checks.clone(),
            close: close_probes.clone(),
        });
        if let Some(server) = self.probes.take() {
            let probed = probed.clone();
            let answer = move |request| probe(request, probed.clone());
            let (serve, background) =
                (server.serve(None, close_probes.clone(), answer), &process.connection.background);
            probes.spawn_on(background.adopt(Sender::Program, serve), background.runtime());
        }
        if let Some(server) = self.webhook_server.take() {
            if let Some(service) = self.registration.service_host() {
                let (certificate, stop, checks) = (self.certificate.clone(), process.stop.clone(), self.checks.clone());
                let is_ready =
                    move || certificate.is_set() && !stop.is_cancelled() && checks.last_passed(Probe::Readiness);
                server.join(Membership { service, is_ready: Box::new(is_ready) });
                if env::is_simulated() && self.checks.has(Probe::Readiness) {
                    let probing = close.clone().run_until_cancelled_owned(probed.stand_in_for_the_kubelet());
                    others.spawn(async { probing.await.unwrap_or_default() });
                }
            }
            let routes = Routes::new(self.webhooks.clone(), process.client.clone());
            others.spawn(server.serve(Some(self.certificate.acceptor()?), close.clone(), move |request| {
                routes.clone().answer(request)
            }));
        }
        if let Some(server) = self.metrics.take() {
            others.spawn(server.serve(process.clone(), close.clone()));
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

async fn probe(request: Request, probes: Arc<Probes>) -> Response {
    match request.uri().path() {
        "/healthz" => probes.answer(Probe::Liveness).await,
        "/readyz" => probes.answer(Probe::Readiness).await,
        _ => text(StatusCode::NOT_FOUND, "see /healthz and /readyz"),
    }
}
