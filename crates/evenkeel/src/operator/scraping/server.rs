//! The listener of `/metrics`, and its certificate.

use super::{guard::Guard, reviews::PATH};
use crate::{
    model::Result,
    operator::{options::Serving, process::Process},
    webhook::certificate::{Certificate, Files},
    wire::{
        response::{Response, respond, text},
        server::{Request, Server},
    },
};
use http::StatusCode;
use std::{future::pending, net::SocketAddr, sync::Arc};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct MetricsServer {
    server: Server,
    /// Only a secure one has it.
    tls: Option<TlsAcceptor>,
    files: Option<Files>,
}

impl MetricsServer {
    pub(in crate::operator) fn bind(address: SocketAddr, serving: &Serving) -> Result<Self> {
        let (mut tls, mut files) = (None, None);
        if serving.is_metrics_secure {
            let certificate = Arc::<Certificate>::default();
            match &serving.metrics_cert_path {
                Some(directory) => files = Some(Files::load("metrics", directory, &certificate)?),
                None => certificate.set_self_signed("evenkeel metrics")?,
            }
            tls = Some(certificate.acceptor()?);
        }
        Ok(Self { server: Server::bind("metrics", address)?, tls, files })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub(in crate::operator) async fn serve(self, process: Arc<Process>, close: CancellationToken) {
        // The reviews under way end with the server.
        let closed = CancellationToken::new();
        let _ends_reviews = closed.clone().drop_guard();
        let guard = self.tls.is_some().then(|| Guard::new(process.connection.transport.clone(), closed));
        let answer = move |request| answer(request, process.clone(), guard.clone());
        tokio::select! {
            biased;
            () = self.server.serve(self.tls, close, answer) => {}
            () = follow(self.files) => {}
        }
    }
}

async fn follow(files: Option<Files>) {
    let Some(mut files) = files else { return pending().await };
    loop {
        files.changed().await;
    }
}

async fn answer(request: Request, process: Arc<Process>, guard: Option<Arc<Guard>>) -> Response {
    if request.uri().path() != PATH {
        return text(StatusCode::NOT_FOUND, "see /metrics");
    }
    if let Some(guard) = guard
        && let Err(refusal) = guard.admit(request.headers()).await
    {
        return refusal.into();
    }
    respond(StatusCode::OK, OPEN_METRICS, process.metrics())
}
