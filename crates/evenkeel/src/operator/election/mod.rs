//! Leader election on a Lease. [`candidate`] decides, and [`Campaign`] sends its requests.

mod candidate;
#[cfg(test)]
mod simulation;

pub(super) use candidate::Timings;

use crate::{
    cache::shared::Waiter,
    client::{
        connection::{Connection, Fence},
        named::{Named, version_of},
    },
    model::{
        Error, ErrorKind, Key, Kind, Result,
        metrics::{Gauge, series},
        upstream::{api::coordination::v1::Lease, jiff::Timestamp, meta::MicroTime},
    },
};
use candidate::{Candidate, Move, Standing, Term};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

/// A fault that lasts is logged again this often.
const REMINDER: Duration = Duration::from_secs(60);

pub(super) struct Campaign {
    lease: Named,
    /// The Lease as it was last read or written.
    stored: Option<Value>,
    holder: watch::Sender<String>,
    identity: String,
    timings: Timings,
    candidate: Candidate,
    fence: Arc<Fence>,
    elected: CancellationToken,
    gauge: Gauge,
    patience: Duration,
    trouble: Option<Trouble>,
}

/// Requests that have failed in a row.
struct Trouble {
    last: Error,
    since: Instant,
    logged: Instant,
}

impl Campaign {
    pub fn new(connection: &Arc<Connection>, lease: Key, timings: Timings, fence: Arc<Fence>) -> Self {
        // New for each process, so that a restarted one never takes its predecessor's Lease for its own.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| lease.name().into());
        let identity = format!("{host}_{:016x}{:08x}", fastrand::u64(..), std::process::id());
        Self {
            gauge: series(&connection.transport.metrics.leader, &[("name", lease.name())]),
            lease: Named::new(connection, lease.name(), Kind::of::<Lease>(), lease.clone()),
            stored: None,
            holder: watch::Sender::default(),
            candidate: Candidate::new(identity.clone(), timings, Instant::now().into_std()),
            identity,
            timings,
            fence,
            elected: CancellationToken::new(),
            patience: connection.sync_timeout,
            trouble: None,
        }
    }

    /// Cancelled when this process begins to lead.
    pub fn elected(&self) -> CancellationToken {
        self.elected.clone()
    }

    /// Who holds the Lease, as far as this process knows. Empty if nobody does.
    #[cfg(feature = "servers")]
    pub fn holder(&self) -> watch::Receiver<String> {
        self.holder.subscribe()
    }

    /// A standby goes on until `stop`, and a leader until `resign`. It fails when the Lease is lost.
    pub async fn run(mut self, stop: CancellationToken, resign: CancellationToken) -> Result<()> {
        tracing::info!(lease = %self.lease.key, identity = self.identity, "waiting to lead");
        let (elected, mut watch) = (self.elected(), self.lease.watch());
        let enough = async {
            stop.cancelled().await;
            if elected.is_cancelled() {
                resign.cancelled().await;
            }
        };
        let result = tokio::select! {
            biased;
            () = enough => Ok(()),
            error = self.pursue(&mut watch) => Err(error),
        };
        self.fence.open_until(None);
        self.gauge.set(0.0);
        // Even a standby may hold it, by a write whose response it never saw.
        if result.is_ok() && self.stored.is_some() {
            match timeout(self.timings.renew / 2, self.release()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::warn!("{error}; the Lease will expire by itself"),
                Err(_) => tracing::warn!("the API server did not answer; the Lease will expire by itself"),
            }
        }
        result
    }

    async fn pursue(&mut self, watch: &mut Waiter) -> Error {
        loop {
            self.holder.send_replace(self.stored.as_ref().map(|stored| term(stored).holder).unwrap_or_default());
            let now = Instant::now();
            let mut limit = now + self.timings.renew / 2;
            match self.candidate.standing(now.into_std()) {
                Standing::Standby => {}
                Standing::Leading { until } => {
                    limit = limit.min(until.into());
                    self.lead(until.into());
                }
                Standing::Lost => return self.loss(),
            }
            let request = match self.candidate.next(now.into_std()) {
                Move::Wait(until) => {
                    tokio::select! {
                        () = sleep_until(until.into()) => {}
                        () = watch.changed() => {
                            let version = watch.shown().map(|lease| lease.version.clone());
                            self.candidate.hear_of(version.as_ref(), Instant::now().into_std());
                        }
                    }
                    continue;
                }
                Move::Read => timeout_at(limit, self.read()).await,
                Move::Claim => timeout_at(limit, self.claim()).await,
            };
            let silence =
                |_| Err(Error::new(ErrorKind::Timeout, "the API server did not answer in time; check the network"));
            if let Err(error) = request.unwrap_or_else(silence)
                && let Err(fatal) = self.suffer(error)
            {
                return fatal;
            }
        }
    }

    async fn read(&mut self) -> Result<()> {
        let stored = self.lease.get().await?;
        let (before, after) = (self.stored.as_ref().map(term), stored.as_ref().map(term));
        if let Some(Term { holder, .. }) =
            after.as_ref().filter(|term| !term.holder.is_empty() && term.holder != self.identity)
        {
            self.trouble = None;
            if before.is_none_or(|before| before.holder != *holder) {
                tracing::info!(lease = %self.lease.key, "{holder:?} leads");
            }
        }
        self.stored = stored;
        self.candidate.read(after, Instant::now().into_std());
        Ok(())
    }

    async fn claim(&mut self) -> Result<()> {
        let (sent, time) = (Instant::now(), MicroTime(Timestamp::now()));
        let seconds = self.timings.lease.as_secs_f64().ceil() as i32;
        let mut spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": seconds, "renewTime": time});
        if self.stored.as_ref().is_none_or(|stored| term(stored).holder != self.identity) {
            let earlier = self.stored.as_ref().map(|stored| stored["spec"]["leaseTransitions"].as_i64().unwrap_or(0));
            spec["leaseTransitions"] =
                earlier.map_or(0, |earlier| earlier.saturating_add(1).min(i32::MAX.into())).into();
            spec["acquireTime"] = json!(time);
        }
        // A PUT would bring back a deleted Lease, whatever its condition.
        let stored = match &self.stored {
            Some(stored) => self.lease.patch(stored, json!({"spec": spec})).await?,
            None => self.lease.create(json!({"spec": spec})).await?,
        };
        self.candidate.claimed(term(&stored), sent.into_std(), Instant::now().into_std());
        (self.stored, self.trouble) = (Some(stored), None);
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        loop {
            let Some(stored) = self.lease.get().await?.filter(|stored| term(stored).holder == self.identity) else {
                return Ok(());
            };
            let spec =
                json!({"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": MicroTime(Timestamp::now())});
            match self.lease.patch(&stored, json!({"spec": spec})).await {
                // A renewal that was under way has landed.
                Err(error) if error.is(ErrorKind::Conflict) => {}
                result => return result.map(|_| tracing::info!(lease = %self.lease.key, "released the Lease")),
            }
        }
    }

    fn lead(&self, until: Instant) {
        self.fence.open_until(Some(until));
        if !self.elected.is_cancelled() {
            tracing::info!(lease = %self.lease.key, "this process leads");
            self.gauge.set(1.0);
            self.elected.cancel();
        }
    }

    /// Fails if a standby has been refused for too long, since it would then never lead.
    fn suffer(&mut self, error: Error) -> Result<()> {
        let now = Instant::now();
        let overtaken = error.is(ErrorKind::Conflict) || (error.is(ErrorKind::NotFound) && self.stored.is_some());
        self.candidate.failed(overtaken, now.into_std());
        if overtaken {
            return Ok(());
        }
        let known = self.trouble.take().filter(|trouble| trouble.last.kind() == error.kind());
        let logged = known.as_ref().map(|trouble| trouble.logged).filter(|logged| now - *logged < REMINDER);
        if logged.is_none() {
            tracing::warn!(lease = %self.lease.key, "{error}; retrying");
        }
        let since = known.map_or(now, |trouble| trouble.since);
        let passing = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout);
        if !passing && !self.elected.is_cancelled() && now - since >= self.patience {
            return Err(error.during(format_args!("gave up on the election after {:?}", self.patience)));
        }
        self.trouble = Some(Trouble { last: error, since, logged: logged.unwrap_or(now) });
        Ok(())
    }

    fn loss(&self) -> Error {
        let successor = self.stored.as_ref().map(term).filter(|term| term.holder != self.identity);
        let cause = match (successor, &self.trouble) {
            (Some(Term { holder, .. }), _) => format!("its holder is now {holder:?}"),
            (None, Some(trouble)) => format!("it was not renewed within {:?}: {}", self.timings.renew, trouble.last),
            (None, None) => {
                format!("it was not renewed within {:?}, as when a process is paused or starved", self.timings.renew)
            }
        };
        Error::new(
            ErrorKind::NotLeader,
            format!("lost the Lease {}: {cause}; a restart joins the election again", self.lease.key),
        )
    }
}

fn term(lease: &Value) -> Term {
    Term {
        version: version_of(lease),
        holder: lease["spec"]["holderIdentity"].as_str().unwrap_or_default().into(),
        duration: Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0).min(i32::MAX as u64)),
    }
}
