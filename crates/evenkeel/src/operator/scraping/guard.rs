//! Deciding on each caller of `/metrics`, at a cost to the API server that no caller can raise without limit.

use super::{
    reviews::{Finding, review},
    verdicts::{Fingerprint, Verdict, Verdicts},
};
use crate::{
    env,
    wire::{
        response::{Response, text},
        transport::Transport,
    },
};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::instrument::WithSubscriber;

/// A ServiceAccount's has about 1 KiB, and an OIDC token with many groups several.
const LONGEST_TOKEN: usize = 16 << 10;
/// How many tokens are under review at once, of the strangers and again of the regulars.
const PLACES: usize = 4;
/// A review that lets nobody in keeps its place for this much longer, so strangers get at most 40 a second.
const REST: Duration = Duration::from_millis(100);
/// How long a caller waits for a place.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The least time between two warnings that reviews fail.
const WARNING_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Refusal {
    Unauthorized,
    Forbidden,
    Busy,
    Undecided,
}

pub(super) struct Guard {
    transport: Arc<Transport>,
    verdicts: Mutex<Verdicts>,
    /// The places of tokens that were allowed last time, so that a flood of others does not interrupt the scrapes.
    regulars: Arc<Semaphore>,
    strangers: Arc<Semaphore>,
    last_warning: Mutex<Option<Instant>>,
    closed: CancellationToken,
}

impl Guard {
    pub fn new(transport: Arc<Transport>, closed: CancellationToken) -> Arc<Self> {
        let [regulars, strangers] = [PLACES; 2].map(Semaphore::new).map(Arc::new);
        let (verdicts, last_warning) = Default::default();
        Arc::new(Self { transport, verdicts, regulars, strangers, last_warning, closed })
    }

    pub async fn admit(self: Arc<Self>, headers: &HeaderMap) -> Result<(), Refusal> {
        let token = bearer_token(headers).ok_or(Refusal::Unauthorized)?;
        let fingerprint = Fingerprint::of(token);
        if let Some(known) = self.recall(fingerprint) {
            return known;
        }
        let places = if self.verdicts.lock().was_allowed(fingerprint) { &self.regulars } else { &self.strangers };
        let place = env::timeout(LONGEST_WAIT, places.clone().acquire_owned()).await;
        let place = place.ok().and_then(Result::ok).ok_or(Refusal::Busy)?;
        // Somebody ahead may have brought the same token.
        if let Some(known) = self.recall(fingerprint) {
            return known;
        }
        let (token, closed, (tell, told)) = (token.to_owned(), self.closed.clone(), oneshot::channel());
        let work = async move {
            let (_place, decision) = (place, self.decide(token, fingerprint).await);
            let _ = tell.send(decision);
            if decision.is_err() {
                env::sleep(REST).await;
            }
        };
        // On a task of its own, or a caller could free the place by hanging up while the API server is at work.
        env::spawn(closed.run_until_cancelled_owned(work).with_current_subscriber());
        told.await.unwrap_or(Err(Refusal::Undecided))
    }

    fn recall(&self, token: Fingerprint) -> Option<Result<(), Refusal>> {
        self.verdicts.lock().get(token, env::now()).map(decision_of)
    }

    async fn decide(&self, token: String, fingerprint: Fingerprint) -> Result<(), Refusal> {
        let asked = env::now();
        match review(&self.transport, &token).await {
            Finding::Verdict(verdict) => {
                self.verdicts.lock().remember(fingerprint, verdict, asked);
                decision_of(verdict)
            }
            Finding::Unproven => {
                // An expired token is a regular no more.
                self.verdicts.lock().forget(fingerprint);
                Err(Refusal::Unauthorized)
            }
            Finding::Failed(fault) => {
                self.report(&fault);
                Err(Refusal::Undecided)
            }
        }
    }

    fn report(&self, fault: &str) {
        let mut last_warning = self.last_warning.lock();
        if last_warning.is_none_or(|at| env::now() - at > WARNING_PAUSE) {
            *last_warning = Some(env::now());
            tracing::warn!("a caller of /metrics was refused for lack of a review: {fault}");
        } else {
            tracing::debug!("a caller of /metrics was refused for lack of a review: {fault}");
        }
    }
}

fn decision_of(verdict: Verdict) -> Result<(), Refusal> {
    match verdict {
        Verdict::Allowed => Ok(()),
        Verdict::Unknown => Err(Refusal::Unauthorized),
        Verdict::Forbidden => Err(Refusal::Forbidden),
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_ascii_whitespace();
    let (scheme, token) = (words.next()?, words.next()?);
    (scheme.eq_ignore_ascii_case("bearer") && token.len() <= LONGEST_TOKEN).then_some(token)
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        let with = |name, value, mut response: Self| {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
            response
        };
        match refusal {
            Refusal::Unauthorized => {
                let reason = "send a bearer token that the API server knows";
                with(header::WWW_AUTHENTICATE, "Bearer", text(StatusCode::UNAUTHORIZED, reason))
            }
            Refusal::Forbidden => {
                let reason = "this user lacks the right; bind it to a ClusterRole with `get` on the URL /metrics";
                text(StatusCode::FORBIDDEN, reason)
            }
            Refusal::Busy => {
                let reason = "too many tokens wait for a review; try again";
                with(header::RETRY_AFTER, "5", text(StatusCode::TOO_MANY_REQUESTS, reason))
            }
            Refusal::Undecided => {
                text(StatusCode::INTERNAL_SERVER_ERROR, "the token could not be reviewed; see the operator's log")
            }
        }
    }
}
