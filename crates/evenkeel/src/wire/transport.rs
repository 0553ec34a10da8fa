//! Sending requests, with deadlines, and repeating those that are safe to repeat.

use super::{
    Encoding, LARGEST_OBJECT,
    background::mark_background_thread,
    config::ConfigSource,
    http::{Body, Http, Unanswered},
    kube_client::kube_client,
    link::{self, Link},
    malformed,
    request::{PROTOBUF, Request},
    status::Refusal,
};
use crate::model::{
    Error, ErrorKind, Result,
    backoff::{Backoff, FOREVER},
    error::chain,
    metrics::{Metrics, series},
    upstream::kube,
};
use bytes::Bytes;
use http::{Method, header};
use http_body_util::BodyExt;
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep, timeout};

/// Just under a minute, so that a silent connection is replaced within one.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(55);
const ATTEMPTS: u32 = 6;
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), most: Duration::from_secs(2) };

pub(crate) struct Transport {
    http: Arc<dyn Http>,
    kube: kube::Client,
    /// When the credentials were last read again.
    reloaded: tokio::sync::Mutex<Option<Instant>>,
    host: String,
    /// How long the server may take over a request, or say nothing on a stream.
    pub timeout: Duration,
    pub metrics: Arc<Metrics>,
}

/// A successful response whose body is still to be read.
pub(crate) struct Stream {
    pub encoding: Encoding,
    code: u16,
    body: Body,
    timeout: Duration,
}

/// A successful response.
pub(crate) struct Reply {
    pub created: bool,
    pub body: Vec<u8>,
}

/// What [`Transport::call`] came to.
pub(crate) struct Outcome {
    pub result: Result<Reply>,
    /// An attempt, perhaps an earlier one, may have taken effect without our hearing of it.
    pub lost: bool,
}

/// One attempt's failure.
struct Miss {
    error: Error,
    may_have_landed: bool,
}

impl Transport {
    pub async fn connect(source: ConfigSource, timeout: Duration) -> Result<Self> {
        let Link { http, host, default_namespace } = link::connect(source).await?;
        let (kube, timeout) =
            (kube_client(http.clone(), &default_namespace), timeout.clamp(Duration::from_secs(2), FOREVER));
        Ok(Self { http, kube, reloaded: None.into(), host, timeout, metrics: Arc::default() })
    }

    /// One for the thread that calls this, which becomes the background thread. It shares no lock with this one.
    pub async fn for_streams(&self) -> Result<Self> {
        mark_background_thread();
        let (http, kube, host, metrics) = (self.http.clone(), self.kube(), self.host.clone(), self.metrics.clone());
        Ok(Self { http, kube, reloaded: None.into(), host, timeout: self.timeout, metrics })
    }

    pub fn kube(&self) -> kube::Client {
        self.kube.clone()
    }

    /// Makes one attempt, and another with fresh credentials after a 401. Retrying is the caller's business.
    pub async fn open(&self, request: &Request) -> Result<Stream> {
        self.authorized(request).await.map_err(|miss| miss.error.during(request))
    }

    /// As [`Transport::open`], with the whole response.
    pub async fn once(&self, request: &Request) -> Result<Vec<u8>> {
        self.exchange(request).await.map(|reply| reply.body).map_err(|miss| miss.error.during(request))
    }

    /// Reads, with retries.
    pub async fn read(&self, request: &Request) -> Result<Vec<u8>> {
        Ok(self.call(request, true, || Ok(())).await.result?.body)
    }

    /// Sends a request until it is answered. One that certainly had no effect is always repeated, and one that may have
    /// had only if it is `repeatable`. `permit` is asked before each attempt.
    pub async fn call(&self, request: &Request, repeatable: bool, permit: impl Fn() -> Result<()>) -> Outcome {
        let (mut lost, mut retries) = (false, Retries::new(self.timeout));
        let error = loop {
            if let Err(error) = permit() {
                break error;
            }
            let miss = match timeout(self.timeout, self.exchange(request)).await {
                Ok(Ok(reply)) => return Outcome { result: Ok(reply), lost },
                Ok(Err(miss)) => miss,
                Err(_) => Miss { error: self.silent(), may_have_landed: true },
            };
            lost |= miss.may_have_landed && request.method() != Method::GET;
            if (miss.may_have_landed && !repeatable) || !retries.wait(&miss.error).await {
                break miss.error;
            }
        };
        Outcome { result: Err(error.during(request)), lost }
    }

    async fn exchange(&self, request: &Request) -> Result<Reply, Miss> {
        let mut stream = self.authorized(request).await?;
        let body = stream.collect(LARGEST_OBJECT).await.map_err(|error| Miss { error, may_have_landed: true })?;
        Ok(Reply { created: stream.code == 201, body })
    }

    async fn authorized(&self, request: &Request) -> Result<Stream, Miss> {
        let sent = Instant::now();
        match self.attempt(request).await {
            Err(miss) if miss.error.is(ErrorKind::Unauthorized) && self.reload(sent).await => {
                self.attempt(request).await
            }
            other => other,
        }
    }

    /// Reads the credentials again, once for all the requests that failed together.
    async fn reload(&self, refused_at: Instant) -> bool {
        let mut reloaded = self.reloaded.lock().await;
        if reloaded.is_some_and(|at| at > refused_at) {
            return true;
        }
        if let Err(fault) = self.http.renew_credentials().await {
            tracing::warn!("the credentials were refused, and reading them again failed: {fault}");
        }
        *reloaded = Some(Instant::now());
        true
    }

    async fn attempt(&self, request: &Request) -> Result<Stream, Miss> {
        let http = request.to_http().map_err(|error| Miss { error, may_have_landed: false })?;
        let (head, body) = http.into_parts();
        let http = http::Request::from_parts(head, body.collect_bytes().await.unwrap_or_default());
        let response = match timeout(self.timeout, self.http.send(http)).await {
            Ok(response) => response.map_err(|unanswered| self.unreachable(unanswered)),
            Err(_) => Err(Miss { error: self.silent(), may_have_landed: true }),
        };
        let status = response.as_ref().map(|response| response.status()).ok();
        let code = status.as_ref().map_or("<error>", |status| status.as_str());
        let labels = [("code", code), ("host", &self.host), ("method", request.method().as_str())];
        series(&self.metrics.requests, &labels).inc();

        let (parts, body) = response?.into_parts();
        let header = |name| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let encoding =
            if header(header::CONTENT_TYPE).starts_with(PROTOBUF) { Encoding::Protobuf } else { Encoding::Json };
        let mut stream = Stream { encoding, code: parts.status.as_u16(), body, timeout: self.timeout };
        if parts.status.is_success() {
            return Ok(stream);
        }
        let refusal = Refusal {
            code: Some(stream.code),
            retry_after: header(header::RETRY_AFTER).trim().parse().ok(),
            encoding,
            body: &stream.collect(8 << 20).await.unwrap_or_default(),
            // A read sends nothing that the server could quote.
            holds_secrets: request.holds_secrets && request.method() != Method::GET,
        };
        let (unadmitted, error) = (refusal.is_from_admission(), refusal.into_error());
        // After a 5xx the server, or a proxy, has only given up waiting.
        Err(Miss { may_have_landed: stream.code >= 500 && !unadmitted && !error.is(ErrorKind::Invalid), error })
    }

    fn unreachable(&self, Unanswered { cause, may_have_arrived }: Unanswered) -> Miss {
        let message = format!(
            "the API server at {} cannot be reached: {cause}; check that it is up, and the kubeconfig's server and certificate",
            self.host,
        );
        Miss { error: Error::new(ErrorKind::Unavailable, message), may_have_landed: may_have_arrived }
    }

    fn silent(&self) -> Error {
        let message =
            format!("the API server at {} did not answer within {:?}; check the network", self.host, self.timeout);
        Error::new(ErrorKind::Timeout, message)
    }
}

/// The patience of one call: a few more attempts, none of them begun later than a timeout after the first failure.
pub(crate) struct Retries {
    failures: u32,
    patience: Duration,
    first_failure: Option<Instant>,
}

impl Retries {
    pub fn new(patience: Duration) -> Self {
        Self { failures: 0, patience, first_failure: None }
    }

    /// Waits for the next attempt, or says that there is none.
    pub async fn wait(&mut self, error: &Error) -> bool {
        let delay = RETRY.delay(self.failures, &mut fastrand::Rng::new()).max(error.retry_after().unwrap_or_default());
        let spent = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        self.failures += 1;
        let passing = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::Expired);
        let again = passing && self.failures < ATTEMPTS && spent + delay < self.patience;
        if again {
            sleep(delay).await;
        }
        again
    }
}

impl Stream {
    /// The next piece of the body, or `None` at its clean end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        loop {
            let frame = timeout(self.timeout, self.body.frame()).await.map_err(|_| {
                Error::new(
                    ErrorKind::Timeout,
                    format!("the connection was silent for {:?}; check the network", self.timeout),
                )
            })?;
            match frame {
                None => return Ok(None),
                Some(Err(error)) => {
                    return Err(Error::new(
                        ErrorKind::Unavailable,
                        format!("the connection broke: {}", chain(&*error)),
                    ));
                }
                Some(Ok(frame)) => {
                    if let Ok(data) = frame.into_data() {
                        return Ok(Some(data));
                    }
                }
            }
        }
    }

    async fn collect(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(malformed(format_args!("it is over the limit of {} MiB", limit >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}
