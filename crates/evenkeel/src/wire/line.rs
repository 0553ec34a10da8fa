//! All that the identities which use one cluster have in common: the link, the gate, and what has been heard.

use super::{config::ConfigSource, gate::Gate, link::Link, outage::Outage, substitute, warnings::Warnings};
use crate::{
    env::{Telemetry, metrics::series},
    model::Result,
};
use evenkeel_core::model::pacer::Rate;
use parking_lot::Mutex;
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64},
};

/// What stands for every other cluster in the metrics of requests, whose labels must stay few.
const REMOTE: &str = "remote";

pub(crate) struct Line {
    link: Mutex<Arc<Link>>,
    pub host: String,
    pub default_namespace: String,
    pub(super) gate: Gate,
    /// How often the credentials have been read again.
    pub(super) renewals: AtomicU64,
    pub(super) warnings: Warnings,
    /// A `kube` client has written, and no cache was told.
    pub has_unfollowed_writes: AtomicBool,
    /// It belongs to a plan, so no request leaves that may have an effect.
    pub is_dry: bool,
    /// Only another cluster's line has one.
    pub outage: Option<Outage>,
}

/// A way to a cluster with one set of credentials, over which nothing has been sent yet.
#[derive(Clone)]
pub(crate) struct Login(Arc<Link>);

impl Login {
    pub async fn with(source: ConfigSource) -> Result<Self> {
        substitute::connect(source).await.map(|link| Self(Arc::new(link)))
    }
}

impl Line {
    pub fn home(login: Login, rate: Option<Rate>, telemetry: &Telemetry) -> Self {
        Self::new(login, rate, None, telemetry)
    }

    pub fn remote(login: Login, telemetry: &Telemetry) -> Self {
        Self::new(login, None, Some(Outage::default()), telemetry)
    }

    fn new(Login(link): Login, rate: Option<Rate>, outage: Option<Outage>, telemetry: &Telemetry) -> Self {
        let (host, default_namespace) = (link.host.clone(), link.default_namespace.clone());
        let label = if outage.is_some() { REMOTE } else { &host };
        let gate = Gate::new(rate, series(&telemetry.metrics.requests_waiting, &[("host", label)]));
        let (renewals, warnings, has_unfollowed_writes) = Default::default();
        Self {
            link: Mutex::new(link),
            host,
            default_namespace,
            gate,
            renewals,
            warnings,
            has_unfollowed_writes,
            is_dry: false,
            outage,
        }
    }

    pub fn dry(self, is_dry: bool) -> Self {
        Self { is_dry, ..self }
    }

    pub(super) fn link(&self) -> Arc<Link> {
        self.link.lock().clone()
    }

    pub fn login(&self) -> Login {
        Login(self.link())
    }

    /// Later requests use these credentials, which must be for the same server. A watch that is open goes on.
    pub fn log_in(&self, Login(link): Login) {
        let _old = std::mem::replace(&mut *self.link.lock(), link);
    }

    pub(super) fn label(&self) -> &str {
        if self.outage.is_some() { REMOTE } else { &self.host }
    }
}
