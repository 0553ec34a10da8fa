//! What `/healthz` and `/readyz` answer.

use super::{
    handle::Handle,
    health::{Checks, Probe},
    stage::Stage,
};
use crate::{
    env::sleep,
    webhook::certificate::Certificate,
    wire::response::{Response, text},
};
use http::StatusCode;
use std::{collections::BTreeSet, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;

/// How often the kubelet asks for `/readyz`.
pub(super) const READINESS_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Probes {
    pub handle: Handle,
    /// It is there if this process serves webhooks.
    pub certificate: Option<Arc<Certificate>>,
    pub checks: Arc<Checks>,
    pub close: CancellationToken,
}

impl Probes {
    pub async fn answer(&self, probe: Probe) -> Response {
        let obstacles = match probe {
            // Whatever of evenkeel's cannot recover ends the process, so one that answers is alive.
            Probe::Liveness => BTreeSet::new(),
            Probe::Readiness if self.handle.process.stop.is_cancelled() => {
                return text(StatusCode::SERVICE_UNAVAILABLE, "the operator is stopping");
            }
            Probe::Readiness => self.obstacles(),
        };
        let findings = self.checks.ask(probe, &self.handle, &self.close).await;
        let (status, first) = match obstacles.is_empty() && findings.iter().all(|finding| finding.passed) {
            true => (StatusCode::OK, vec!["ok".into()]),
            false => (StatusCode::SERVICE_UNAVAILABLE, Vec::from_iter(obstacles)),
        };
        let lines = first.into_iter().chain(findings.into_iter().map(|finding| finding.line));
        text(status, Vec::from_iter(lines).join("\n"))
    }

    /// A simulation has no kubelet, yet its Service must pass over a replica whose check fails. Never returns.
    pub async fn stand_in_for_the_kubelet(self: Arc<Self>) {
        loop {
            self.checks.ask(Probe::Readiness, &self.handle, &self.close).await;
            sleep(READINESS_PERIOD).await;
        }
    }

    /// What of evenkeel's own is not ready.
    fn obstacles(&self) -> BTreeSet<String> {
        let process = &self.handle.process;
        match &self.certificate {
            // A Service calls only ready Pods, and the caches may be waiting for this very webhook.
            Some(certificate) if certificate.is_set() => BTreeSet::new(),
            Some(_) => ["the webhook server has no certificate yet".into()].into(),
            None => {
                let (clients, is_starting) = (process.clients(), !matches!(process.progress.stage(), Stage::Started));
                let clients: Vec<_> = clients.iter().map(|client| client.0.present()).collect();
                let unsynced = clients.iter().flat_map(|client| client.obstacles()).map(|error| error.to_string());
                unsynced.chain(is_starting.then(|| "the operator is starting".into())).collect()
            }
        }
    }
}
