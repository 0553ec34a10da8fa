//! From an HTTP request to a webhook's answer. Each call is counted, and each that fails is logged.

use super::{
    admission::AnyAdmission,
    body::{Payload, Refusal, Room, parse},
    declared::Webhooks,
    finalizers::{FinalizerChange, Identity},
    question::Question,
    verdict::Verdict,
};
use crate::{
    client::Client,
    env::{
        self, Telemetry,
        metrics::{Gauge, Histogram, Metrics, series},
        timeout,
    },
    model::{HashMap, error::clip, panic::contain_async},
    wire::{
        request::JSON,
        response::{Response, respond, text},
    },
};
use evenkeel_core::traffic::Sender;
use http::{Request, StatusCode};
use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

/// The API server takes objects of up to 3 MiB, and an update brings two.
const LARGEST_ADMISSION: usize = 8 << 20;
/// A conversion may bring a whole list.
const LARGEST_CONVERSION: usize = 128 << 20;

#[derive(Clone, Copy)]
enum Hook {
    Admission(usize),
    Conversion(usize),
}

struct Route {
    hook: Hook,
    latency: Histogram,
    in_flight: Gauge,
}

pub(crate) struct Routes {
    webhooks: Arc<Webhooks>,
    by_path: HashMap<String, Route>,
    client: Client,
    telemetry: Arc<Telemetry>,
    identity: Identity,
    room: Room,
}

impl Routes {
    pub fn new(webhooks: Arc<Webhooks>, client: Client) -> Arc<Self> {
        let telemetry = client.connection().transport.telemetry.clone();
        let metrics = &telemetry.metrics;
        let admissions = webhooks.admissions.iter().enumerate().map(|(at, hook)| (hook.path(), Hook::Admission(at)));
        let conversions = webhooks.conversions.iter().enumerate().map(|(at, hook)| (hook.path(), Hook::Conversion(at)));
        let route = |(path, hook): (String, Hook)| {
            for code in ["200", "500"] {
                series(&metrics.webhook_requests, &[("code", code), ("webhook", &path)]);
            }
            let labels = [("webhook", path.as_str())];
            let (latency, in_flight) =
                (series(&metrics.webhook_latency, &labels), series(&metrics.webhook_in_flight, &labels));
            (path, Route { hook, latency, in_flight })
        };
        let by_path = admissions.chain(conversions).map(route).collect();
        Arc::new(Self {
            by_path,
            webhooks,
            identity: Identity::new(client.clone()),
            client,
            telemetry,
            room: Room::new(),
        })
    }

    pub async fn answer(self: Arc<Self>, request: Request<impl Payload>) -> Response {
        let Some((path, route)) = self.by_path.get_key_value(request.uri().path()) else {
            let reason = "this operator has no such webhook; apply its present manifests";
            tracing::warn!(webhook = clip(request.uri().path().to_owned(), 200), "{reason}");
            return text(StatusCode::NOT_FOUND, reason);
        };
        let call = Call::begin(path, route, &self.telemetry.metrics);
        let review = match route.hook {
            Hook::Admission(at) => self.admit(at, request, call.subject.clone()).await.map(Answer::Done),
            Hook::Conversion(at) => self.convert(at, request).await,
        };
        call.end(review)
    }

    async fn admit(
        self: &Arc<Self>,
        at: usize,
        request: Request<impl Payload>,
        subject: Subject,
    ) -> Result<String, Refusal> {
        let (body, share) = self.room.receive(request, LARGEST_ADMISSION).await?;
        let (routes, over) = (self.clone(), CancellationToken::new());
        let _cancel_handler = over.clone().drop_guard();
        let work = off_the_workers(async move {
            let _share = share;
            let question: Question = parse(body)?;
            subject.get_or_init(|| question.subject());
            let (hook, uid, details) = (&routes.webhooks.admissions[at], question.uid.clone(), question.details());
            let verdict = over.run_until_cancelled(routes.judge(hook, question)).await;
            let verdict = verdict.ok_or_else(|| failed("it was cancelled"))?.map_err(failed)?;
            let response =
                verdict.into_response(&uid, details, hook.mutating).map_err(|error| failed(error.to_string()))?;
            Ok(review("admission.k8s.io/v1", "AdmissionReview", response))
        });
        let limit = self.webhooks.admissions[at].timeout;
        let late = |_| failed(format!("it was cancelled after {limit:?}; make it shorter, or raise `.timeout(..)`"));
        timeout(limit, work).await.map_err(late)?
    }

    /// The error says why there is no verdict.
    async fn judge(&self, hook: &AnyAdmission, question: Question) -> Result<Verdict, String> {
        let change = FinalizerChange::of(&question);
        // A mutation on top of a release would make it more than one for the validators that come next.
        if change.is_some_and(|change| change == FinalizerChange::Release || !hook.mutating) {
            match self.identity.asks(&question).await {
                Ok(true) => return Ok(Verdict::allow()),
                Ok(false) => {}
                Err(fault) => tracing::warn!(
                    webhook = hook.path(),
                    "the handler judges {}, which may be the operator's own change of a finalizer, since a \
                     SelfSubjectReview failed: {fault}",
                    question.subject()
                ),
            }
        }
        hook.ask(question, change, self.client.clone()).await
    }

    async fn convert(&self, at: usize, request: Request<impl Payload>) -> Result<Answer, Refusal> {
        let (body, share) = self.room.receive(request, LARGEST_CONVERSION).await?;
        let webhooks = self.webhooks.clone();
        let work = async move {
            // The work goes on if the caller hangs up, so it holds the share.
            let _share = share;
            let wrap = |response| review("apiextensions.k8s.io/v1", "ConversionReview", response);
            Ok(match webhooks.conversions[at].answer(parse(body)?) {
                Ok(response) => Answer::Done(wrap(response)),
                Err(response) => Answer::Failed(wrap(response)),
            })
        };
        off_the_workers(work).await
    }
}

/// Runs the user's code on a thread that it may block, without holding up other calls, reconcilers or probes.
async fn off_the_workers<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    let outcome = env::spawn_isolated(env::on_behalf_of(Sender::Webhook, contain_async(work))).await;
    outcome.map_err(|error| failed(error.to_string()))?.map_err(|panic| failed(format!("it panicked: {panic}")))?
}

fn failed(reason: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
}

fn review(api_version: &str, kind: &str, response: impl std::fmt::Display) -> String {
    format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}","response":{response}}}"#)
}

/// A review, which is sent with the status 200.
enum Answer {
    Done(String),
    /// A conversion reports its failure inside the review. It is counted as a 500, so that alerts see it.
    Failed(String),
}

/// What a call is about, once that is known.
type Subject = Arc<OnceLock<String>>;

/// Accounts for a call however it ends. One whose caller hangs up is dropped without an answer.
struct Call<'a> {
    path: &'a str,
    route: &'a Route,
    metrics: &'a Metrics,
    began: Instant,
    subject: Subject,
    answer: Option<StatusCode>,
}

impl<'a> Call<'a> {
    fn begin(path: &'a str, route: &'a Route, metrics: &'a Metrics) -> Self {
        route.in_flight.inc();
        Self { path, route, metrics, began: env::now(), subject: Subject::default(), answer: None }
    }

    fn end(mut self, answer: Result<Answer, Refusal>) -> Response {
        let (counted, response) = match answer {
            Ok(Answer::Done(review)) => (StatusCode::OK, respond(StatusCode::OK, JSON, review)),
            Ok(Answer::Failed(review)) => (StatusCode::INTERNAL_SERVER_ERROR, respond(StatusCode::OK, JSON, review)),
            Err(Refusal { status, reason }) => {
                self.log(&reason);
                (status, text(status, reason))
            }
        };
        self.answer = Some(counted);
        response
    }

    fn log(&self, reason: &str) {
        let request = self.subject.get().map(String::as_str);
        tracing::error!(webhook = self.path, request, "a call failed: {reason}");
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let spent = env::now() - self.began;
        if self.answer.is_none() {
            let remedy = match self.route.hook {
                Hook::Admission(_) => "make the handler shorter, or raise `.timeout(..)`",
                Hook::Conversion(_) => "make the conversion shorter",
            };
            self.log(&format!("its caller timed out or hung up after {spent:.1?}; {remedy}"));
        }
        let status = self.answer.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        series(&self.metrics.webhook_requests, &[("code", status.as_str()), ("webhook", self.path)]).inc();
        self.route.latency.observe(spent.as_secs_f64());
        self.route.in_flight.dec();
    }
}
