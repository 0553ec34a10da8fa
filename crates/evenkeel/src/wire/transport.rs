//! Sending requests, and repeating those that are safe to repeat.

use super::{
    buffer::LARGEST_OBJECT,
    config::ConfigSource,
    http::{Body, Unanswered},
    link::Link,
    request::Request,
    status::Refusal,
    stream::Stream,
    substitute,
    warnings::Warnings,
};
use crate::{
    env::{self, Happening, Telemetry, metrics::series},
    model::{
        Error, ErrorKind, Result,
        backoff::{FOREVER, Retries},
    },
};
use bytes::Bytes;
use evenkeel_core::{
    election::Fence,
    write::{Reply, Sent},
};
use http::{Method, StatusCode};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

/// Just under a minute, so that a silent connection is replaced within one.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(55);
const LARGEST_REFUSAL: usize = 8 << 20;

pub(crate) struct Transport {
    link: Link,
    /// How often the credentials have been read again.
    renewals: AtomicU64,
    warnings: Warnings,
    /// How long the server may take over a request, or say nothing on a stream.
    pub timeout: Duration,
    pub telemetry: Arc<Telemetry>,
}

/// After which failures a request is sent again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    /// Its caller has its own idea of patience.
    Never,
    IfItHadNoEffect,
    EvenIfItMayHaveLanded,
}

/// One attempt's failure.
pub(super) struct Miss {
    pub error: Error,
    may_have_landed: bool,
}

/// What one request is sent under.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    /// What it is for, in the logs.
    pub action: &'a str,
    pub fence: Option<&'a Fence>,
    /// For the head of the response.
    pub timeout: Duration,
}

impl Transport {
    pub async fn connect(source: ConfigSource, timeout: Duration, telemetry: Arc<Telemetry>) -> Result<Self> {
        let (link, timeout) = (substitute::connect(source).await?, timeout.clamp(Duration::from_secs(2), FOREVER));
        Ok(Self { link, renewals: AtomicU64::new(0), warnings: Warnings::default(), timeout, telemetry })
    }

    pub fn default_namespace(&self) -> &str {
        &self.link.default_namespace
    }

    /// Makes one attempt, and gives a successful response as it arrives. Retrying is the caller's business.
    pub async fn open(&self, request: &Request) -> Result<Stream> {
        self.attempt(request, None).await.map_err(|miss| miss.error.during(request))
    }

    /// Reads a whole response, with retries.
    pub async fn read(&self, request: &Request) -> Result<Vec<u8>> {
        Ok(self.call(request, Repeat::EvenIfItMayHaveLanded, None).await.result?.body)
    }

    /// Sends a request until it is answered, or may not be repeated.
    pub async fn call(&self, request: &Request, repeat: Repeat, fence: Option<&Fence>) -> Sent {
        let (mut lost, mut retries) = (false, Retries::new(self.timeout));
        let error = loop {
            let miss = match env::timeout(self.timeout, self.exchange(request, fence)).await {
                Ok(Ok(reply)) => return Sent { result: Ok(reply), lost },
                Ok(Err(miss)) => miss,
                Err(_) => self.silence(),
            };
            lost |= miss.may_have_landed && request.method() != Method::GET;
            let may_repeat = match repeat {
                Repeat::Never => false,
                Repeat::IfItHadNoEffect => !miss.may_have_landed,
                Repeat::EvenIfItMayHaveLanded => true,
            };
            if !may_repeat || !self.wait_to_retry(&mut retries, request, &miss.error).await {
                break miss.error;
            }
        };
        Sent { result: Err(error.during(request)), lost }
    }

    /// Waits for the next attempt, or says that there is none.
    pub async fn wait_to_retry(&self, retries: &mut Retries, request: &Request, error: &Error) -> bool {
        let Some(delay) = retries.after(error, env::now(), &mut env::random()) else { return false };
        self.telemetry.emit(Happening::Retry { action: request.action(), error, delay });
        env::sleep(delay).await;
        true
    }

    async fn exchange(&self, request: &Request, fence: Option<&Fence>) -> Result<Reply, Miss> {
        let mut stream = self.attempt(request, fence).await?;
        let body = stream.collect(LARGEST_OBJECT).await.map_err(|error| Miss { error, may_have_landed: true })?;
        Ok(Reply { created: stream.status == StatusCode::CREATED, body })
    }

    async fn attempt(&self, request: &Request, fence: Option<&Fence>) -> Result<Stream, Miss> {
        let http = request.to_http().map_err(|error| Miss { error, may_have_landed: false })?;
        let terms = Terms { action: request.action(), fence, timeout: self.timeout };
        let mut stream = Stream::new(self.send(http, terms).await?, self.timeout);
        if stream.status.is_success() {
            return Ok(stream);
        }
        let refusal = Refusal {
            code: Some(stream.status.as_u16()),
            retry_after: stream.retry_after,
            encoding: stream.encoding,
            body: &stream.collect(LARGEST_REFUSAL).await.unwrap_or_default(),
            // A read sends nothing that the server could quote.
            holds_secrets: request.holds_secrets && request.method() != Method::GET,
            subject: request.subject(),
        };
        let (unadmitted, error) = (refusal.is_from_admission(), refusal.into_error());
        // After a 5xx the server, or a proxy, has only given up waiting.
        let may_have_landed = stream.status.is_server_error() && !unadmitted && !error.is(ErrorKind::Invalid);
        Err(Miss { error, may_have_landed })
    }

    /// Every request leaves through here. It alone knows the fence, the deadline, the credentials and the warnings.
    pub(super) async fn send(
        &self,
        request: http::Request<Bytes>,
        terms: Terms<'_>,
    ) -> Result<http::Response<Body>, Miss> {
        let mut may_renew = true;
        loop {
            if let Some(fence) = terms.fence.filter(|_| !request.method().is_safe()) {
                fence.check(env::now()).map_err(|error| Miss { error, may_have_landed: false })?;
            }
            let renewals = self.renewals.load(Relaxed);
            let response = match env::timeout(terms.timeout, self.link.http.send(request.clone())).await {
                Ok(response) => response.map_err(|unanswered| self.unreachable(unanswered)),
                Err(_) => Err(self.silence()),
            };
            self.count(request.method(), response.as_ref().ok().map(http::Response::status));
            let response = response?;
            for text in self.warnings.take(response.headers(), request.uri().path()) {
                self.telemetry.emit(Happening::Warning { action: terms.action, text: &text });
            }
            if response.status() != StatusCode::UNAUTHORIZED || !std::mem::take(&mut may_renew) {
                return Ok(response);
            }
            // Requests that are refused together share one renewal.
            if self.renewals.load(Relaxed) == renewals {
                self.renew_credentials(terms.timeout).await;
            }
        }
    }

    async fn renew_credentials(&self, timeout: Duration) {
        let renewal = env::timeout(timeout, self.link.http.renew_credentials()).await;
        if let Err(cause) = renewal.unwrap_or_else(|_| Err(format!("it took longer than {timeout:?}"))) {
            self.telemetry.emit(Happening::CredentialsNotRenewed { cause: &cause });
        }
        self.renewals.fetch_add(1, Relaxed);
    }

    fn count(&self, method: &Method, status: Option<StatusCode>) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        let labels = [("code", code), ("host", &self.link.host), ("method", method.as_str())];
        series(&self.telemetry.metrics.requests, &labels).inc();
    }

    fn unreachable(&self, Unanswered { cause, may_have_arrived }: Unanswered) -> Miss {
        let message = format!(
            "the API server at {} cannot be reached: {cause}; check that it is up, and the kubeconfig's server and certificate",
            self.link.host,
        );
        Miss { error: Error::new(ErrorKind::Unavailable, message), may_have_landed: may_have_arrived }
    }

    fn silence(&self) -> Miss {
        let message =
            format!("the API server at {} did not answer within {:?}; check the network", self.link.host, self.timeout);
        Miss { error: Error::new(ErrorKind::Timeout, message), may_have_landed: true }
    }
}
