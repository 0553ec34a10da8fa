//! Sending requests, and repeating those that are safe to repeat.

use super::{
    buffer::LARGEST_OBJECT,
    gate::Pass,
    http::{Body, Failure, Unanswered},
    line::Line,
    outage::Outage,
    request::{Request, may_have_an_effect},
    span::RequestSpan,
    status::Refusal,
    stream::Stream,
};
use crate::{
    env::{self, Happening, Telemetry, metrics::series},
    model::{
        Error, ErrorKind, Key, Result,
        backoff::{FOREVER, Retries},
    },
};
use bytes::Bytes;
use evenkeel_core::{
    election::Fence,
    traffic::{Lane, RESENDS, Sender},
    write::{Reply, Sent},
};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{HeaderValue, Method, StatusCode, Version};
use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

/// Just under a minute, so that a silent connection is replaced within one.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(55);
const LARGEST_REFUSAL: usize = 8 << 20;
/// How much of a list that the program reads may arrive before the program does.
const READ_AHEAD: usize = 4 << 20;

pub(crate) struct Transport {
    me: Weak<Self>,
    pub line: Arc<Line>,
    /// Whom it impersonates.
    user: Option<HeaderValue>,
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

impl Miss {
    fn unsent(error: Error) -> Self {
        Self { error, may_have_landed: false }
    }
}

/// What one request is sent under.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    /// What it is for, in the logs.
    pub action: &'a str,
    pub fence: Option<&'a Fence>,
    /// For the head of the response.
    pub deadline: Instant,
    pub pass: Option<&'a Pass>,
}

/// What decides how long a request waits for its turn.
pub(super) struct Admission<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub is_watch: bool,
    /// How long it waits while none of those ahead of it is answered.
    pub patience: Duration,
}

impl Transport {
    pub fn new(line: Line, timeout: Duration, telemetry: Arc<Telemetry>) -> Arc<Self> {
        let (line, timeout) = (Arc::new(line), timeout.clamp(Duration::from_secs(2), FOREVER));
        Arc::new_cyclic(|me| Self { me: me.clone(), line, user: None, timeout, telemetry })
    }

    /// The same line, as this ServiceAccount.
    pub fn impersonating(&self, account: &Key) -> Result<Arc<Self>> {
        let user = format!("system:serviceaccount:{}:{}", account.namespace().unwrap_or_default(), account.name());
        let user = HeaderValue::try_from(user).map_err(|_| Error::invalid(format!("{account:?} is no account")))?;
        let (line, timeout, telemetry) = (self.line.clone(), self.timeout, self.telemetry.clone());
        Ok(Arc::new_cyclic(|me| Self { me: me.clone(), line, user: Some(user), timeout, telemetry }))
    }

    pub fn default_namespace(&self) -> &str {
        &self.line.default_namespace
    }

    /// Gives up on a request of the program's once its cluster is declared down. Watches and probes keep trying.
    pub async fn unless_down<T>(&self, request: impl Future<Output = T> + Unpin) -> Result<T> {
        let Some(outage) = self.outage() else { return Ok(request.await) };
        tokio::select! {
            biased;
            cause = Box::pin(outage.comes()) => Err(cause),
            done = request => Ok(done),
        }
    }

    fn outage(&self) -> Option<&Outage> {
        self.line.outage.as_ref().filter(|_| env::sender() == Sender::Program)
    }

    /// Makes one attempt, and gives a successful response as it arrives. Retrying is the caller's business.
    pub async fn open(&self, request: &Request) -> Result<Stream> {
        let opened = match self.for_a_read_of_the_program(request) {
            Some((this, request)) => apart(async move {
                let (mut stream, _) = this.attempt(&request, None).await?;
                stream.read_ahead(READ_AHEAD).await;
                Ok(stream)
            })
            .boxed(),
            // In a box, so that a watch does not keep the room for as long as it lasts.
            None => self.attempt(request, None).map_ok(|(stream, _)| stream).boxed(),
        };
        let opened = self.unless_down(opened).await.and_then(|opened| opened.map_err(|miss| miss.error));
        opened.map_err(|error| error.during(request))
    }

    /// What it takes to make the request [`apart`], if it is one whose caller may leave it unpolled.
    fn for_a_read_of_the_program(&self, request: &Request) -> Option<(Arc<Self>, Box<Request>)> {
        let is_one = env::sender() == Sender::Program && request.method().is_safe();
        self.me.upgrade().filter(|_| is_one).map(|this| (this, Box::new(request.clone())))
    }

    /// Reads a whole response, with retries.
    pub async fn read(&self, request: &Request) -> Result<Vec<u8>> {
        Ok(self.call(request, Repeat::EvenIfItMayHaveLanded, None).await.result?.body)
    }

    /// Sends a request until it is answered, or may not be repeated.
    pub async fn call(&self, request: &Request, repeat: Repeat, fence: Option<&Fence>) -> Sent {
        let (mut lost, mut retries) = (false, Retries::new(self.timeout));
        let error = loop {
            if let Some(cause) = self.outage().and_then(Outage::cause) {
                break cause;
            }
            let miss = match self.unless_down(self.begin_exchange(request, fence)).await {
                Ok(Ok(reply)) => return Sent { result: Ok(reply), lost },
                Ok(Err(miss)) => miss,
                Err(error) => Miss { error, may_have_landed: true },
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
        let delay = retries.after(error, env::now(), &mut env::random());
        let Some(delay) = delay.filter(|_| self.outage().and_then(Outage::cause).is_none()) else { return false };
        self.telemetry.emit(Happening::Retry { action: request.action(), error, delay });
        env::sleep(delay).await;
        true
    }

    /// In a box, so that a task which seldom calls, such as a watch's, has no room for it.
    fn begin_exchange<'a>(
        &'a self,
        request: &'a Request,
        fence: Option<&'a Fence>,
    ) -> BoxFuture<'a, Result<Reply, Miss>> {
        match self.for_a_read_of_the_program(request) {
            Some((this, request)) => apart(async move { this.exchange(&request, None).await }).boxed(),
            None => self.exchange(request, fence).boxed(),
        }
    }

    async fn exchange(&self, request: &Request, fence: Option<&Fence>) -> Result<Reply, Miss> {
        let (mut stream, deadline) = self.attempt(request, fence).await?;
        let body = env::timeout_at(deadline, stream.collect(LARGEST_OBJECT)).await.map_err(|_| self.silence(true))?;
        let body = body.map_err(|error| Miss { error, may_have_landed: true })?;
        Ok(Reply { created: stream.status == StatusCode::CREATED, body })
    }

    /// Also gives the attempt's deadline, whose time begins when the request's turn has come.
    async fn attempt(&self, request: &Request, fence: Option<&Fence>) -> Result<(Stream, Instant), Miss> {
        let (method, path, is_watch) = (request.method(), request.path(), request.is_watch());
        let pass = self.admit(Admission { method, path, is_watch, patience: self.timeout }).await?;
        let deadline = env::now() + self.timeout;
        // In a box, so that the many who wait are small.
        Ok((Box::pin(self.attempt_now(request, fence, deadline, pass)).await?, deadline))
    }

    async fn attempt_now(
        &self,
        request: &Request,
        fence: Option<&Fence>,
        deadline: Instant,
        pass: Option<Pass>,
    ) -> Result<Stream, Miss> {
        let http = request.to_http().map_err(Miss::unsent)?;
        let response =
            self.send(http, Terms { action: request.action(), fence, deadline, pass: pass.as_ref() }).await?;
        let mut stream = Stream::new(response, self.timeout, pass.filter(|_| !request.is_watch()));
        if stream.status.is_success() {
            return Ok(stream);
        }
        let body = env::timeout_at(deadline, stream.collect(LARGEST_REFUSAL)).await;
        let refusal = Refusal {
            code: Some(stream.status.as_u16()),
            retry_after: stream.retry_after,
            encoding: stream.encoding,
            body: &body.ok().and_then(Result::ok).unwrap_or_default(),
            // A read sends nothing that the server could quote.
            holds_secrets: request.holds_secrets && request.method() != Method::GET,
            subject: request.subject(),
        };
        let (is_unstored, error) = (refusal.came_before_storage(), refusal.into_error());
        // After a 5xx the server, or a proxy, has only given up waiting.
        let may_have_landed = stream.status.is_server_error() && !is_unstored && !error.is(ErrorKind::Invalid);
        Err(Miss { error, may_have_landed })
    }

    /// Waits for the request's turn. `None` is for one that is not counted.
    pub(super) async fn admit(&self, admission: Admission<'_>) -> Result<Option<Pass>, Miss> {
        let Admission { method, path, is_watch, patience } = admission;
        let Some(lane) = Lane::of(env::sender(), method.is_safe()) else { return Ok(None) };
        // client-go's limit spares watches too.
        let pass = self.line.gate.admit(lane, path, !is_watch, patience).await;
        pass.map(Some).ok_or_else(|| {
            let message = format!(
                "it was not sent, since the API server at {} answered none of the requests ahead of it within \
                 {patience:?}; check the network",
                self.line.host
            );
            Miss::unsent(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// Every request leaves through here. It alone knows the fence, the deadline, the credentials and the warnings.
    pub(super) async fn send(
        &self,
        mut request: http::Request<Bytes>,
        terms: Terms<'_>,
    ) -> Result<http::Response<Body>, Miss> {
        if self.line.is_dry && may_have_an_effect(&request) {
            let fault = "it was not sent, since a plan stores nothing; leave it out while `cx.is_plan()`";
            return Err(Miss::unsent(Error::misuse(fault)));
        }
        if let Some(user) = &self.user {
            request.headers_mut().insert("impersonate-user", user.clone());
        }
        let mut may_renew = self.line.outage.is_none() || !self.line.link().is_inline;
        loop {
            let renewals = self.line.renewals.load(Relaxed);
            let span = RequestSpan::begin(&request, &self.line.host, terms.action);
            let response = self.deliver(&request, terms).await.inspect_err(|miss| span.fail(&miss.error))?;
            span.end(response.status());
            self.count(request.method(), Some(response.status()));
            terms.pass.inspect(|pass| pass.note_answer());
            if response.version() == Version::HTTP_2 {
                self.line.gate.widen();
            }
            for text in self.line.warnings.take(response.headers(), request.uri().path()) {
                self.telemetry.emit(Happening::Warning { action: terms.action, text: &text });
            }
            if response.status() != StatusCode::UNAUTHORIZED || !std::mem::take(&mut may_renew) {
                return Ok(response);
            }
            // Requests that are refused together share one renewal.
            if self.line.renewals.load(Relaxed) == renewals {
                self.renew_credentials(terms.deadline).await;
            }
        }
    }

    /// Offers the request to one connection after another, until the server takes it up.
    async fn deliver(&self, request: &http::Request<Bytes>, terms: Terms<'_>) -> Result<http::Response<Body>, Miss> {
        let fence = terms.fence.filter(|_| !request.method().is_safe());
        let check_fence = || fence.map_or(Ok(()), |fence| fence.check(env::now())).map_err(Miss::unsent);
        let mut resends = 0;
        let miss = loop {
            check_fence()?;
            let link = self.line.link();
            // The server would add the configuration's groups to the account's.
            if self.user.is_some() && link.impersonates {
                let fault = "the kubeconfig impersonates somebody already; remove its `as`, or use no account";
                return Err(Miss::unsent(Error::config(fault)));
            }
            let ready = match env::timeout_at(terms.deadline, link.prepare(request.clone())).await {
                Ok(Ok(ready)) if env::now() < terms.deadline => ready,
                Ok(Err(cause)) => break self.unreachable(Unanswered { cause, may_have_arrived: false }),
                _ => break self.silence(false),
            };
            // Credentials and a connection may have been long in coming.
            check_fence()?;
            match env::timeout_at(terms.deadline, ready.send()).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(Failure::Unread(_))) if resends < RESENDS => resends += 1,
                Ok(Err(Failure::Unread(cause))) => {
                    break self.unreachable(Unanswered { cause, may_have_arrived: false });
                }
                Ok(Err(Failure::Unanswered(unanswered))) => break self.unreachable(unanswered),
                Err(_) => break self.silence(true),
            }
        };
        self.count(request.method(), None);
        Err(miss)
    }

    async fn renew_credentials(&self, deadline: Instant) {
        let renewal = env::timeout_at(deadline, self.line.link().renew_credentials()).await;
        if let Err(cause) = renewal.unwrap_or_else(|_| Err(format!("it took longer than {:?}", self.timeout))) {
            self.telemetry.emit(Happening::CredentialsNotRenewed { cause: &cause });
        }
        self.line.renewals.fetch_add(1, Relaxed);
    }

    fn count(&self, method: &Method, status: Option<StatusCode>) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        let labels = [("code", code), ("host", self.line.label()), ("method", method.as_str())];
        series(&self.telemetry.metrics.requests, &labels).inc();
    }

    fn unreachable(&self, Unanswered { cause, may_have_arrived }: Unanswered) -> Miss {
        // EMFILE and ENFILE, whether they came from a socket, a token file or a plugin.
        let remedy = if cfg!(unix) && ["(os error 24)", "(os error 23)"].iter().any(|code| cause.contains(code)) {
            "this process has run out of file descriptors: raise its limit (ulimit -n), or find what holds them"
        } else {
            "check that it is up, and the kubeconfig's server and certificate"
        };
        let message = format!("the API server at {} cannot be reached: {cause}; {remedy}", self.line.host);
        Miss { error: Error::new(ErrorKind::Unavailable, message), may_have_landed: may_have_arrived }
    }

    fn silence(&self, may_have_landed: bool) -> Miss {
        let message =
            format!("the API server at {} did not answer within {:?}; check the network", self.line.host, self.timeout);
        Miss { error: Error::new(ErrorKind::Timeout, message), may_have_landed }
    }
}

/// Runs a request on a task of its own, which ends if this is dropped.
///
/// A caller may stop polling some futures while it awaits another, as the consumer of a buffered stream does. If those
/// kept their places in flight, the other would wait for ever.
pub(super) fn apart<T: Send + 'static>(
    request: impl Future<Output = Result<T, Miss>> + Send + 'static,
) -> impl Future<Output = Result<T, Miss>> {
    let task = AbortOnDropHandle::new(env::spawn(env::on_behalf_of(env::sender(), request.in_current_span())));
    async move {
        task.await.unwrap_or_else(|cause| {
            let error = Error::new(ErrorKind::TaskFailed, format!("the request was cut short: {cause}"));
            Err(Miss { error, may_have_landed: true })
        })
    }
}
