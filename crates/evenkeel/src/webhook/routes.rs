//! From an HTTP request to a webhook, within limits.

use super::{Webhooks, conversion::Order, review::Question};
use crate::{
    client::Client,
    model::{
        HashMap,
        metrics::{Gauge, Histogram, series},
    },
    wire::{
        request::JSON,
        server::{Request, Response, respond, text},
    },
};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body;
use serde::{Deserialize, de::DeserializeOwned};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

/// The API server takes objects of up to 3 MiB, and an update brings two.
const LARGEST_ADMISSION: usize = 8 << 20;
/// A conversion may bring a whole list.
const LARGEST_CONVERSION: usize = 128 << 20;
/// For all the requests that are being read or answered.
const ROOM: usize = 256 << 20;
const SLOWEST_BODY: Duration = Duration::from_secs(10);

type Refusal = (StatusCode, String);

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
    /// In bytes.
    room: Arc<Semaphore>,
}

impl Routes {
    pub fn new(webhooks: Arc<Webhooks>, client: Client) -> Arc<Self> {
        let metrics = &client.0.connection.transport.metrics;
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
        Arc::new(Self {
            by_path: admissions.chain(conversions).map(route).collect(),
            webhooks,
            client,
            room: Semaphore::new(ROOM).into(),
        })
    }

    pub async fn answer(self: Arc<Self>, request: Request) -> Response {
        let Some((path, route)) = self.by_path.get_key_value(request.uri().path()) else {
            return text(StatusCode::NOT_FOUND, "this operator has no such webhook; apply its present manifests");
        };
        let _call = InFlight::begin(route);
        let response = match self.review(route.hook, request).await {
            Ok(review) => respond(StatusCode::OK, JSON, review),
            Err((status, reason)) => {
                tracing::error!(webhook = path, "a call failed: {reason}");
                text(status, reason)
            }
        };
        let metrics = &self.client.0.connection.transport.metrics;
        series(&metrics.webhook_requests, &[("code", response.status().as_str()), ("webhook", path)]).inc();
        response
    }

    async fn review(&self, hook: Hook, request: Request) -> Result<String, Refusal> {
        // An HTTP error, unlike a denial, lets the API server apply the webhook's failure policy.
        let failed = |reason| (StatusCode::INTERNAL_SERVER_ERROR, reason);
        let (api_version, kind, response) = match hook {
            Hook::Admission(at) => {
                let (body, _room) = read(request, LARGEST_ADMISSION, &self.room).await?;
                let question: Question = parse(body)?;
                let response = self.webhooks.admissions[at].answer(question, self.client.clone()).await;
                ("admission.k8s.io/v1", "AdmissionReview", response.map_err(failed)?.to_string())
            }
            Hook::Conversion(at) => {
                let (body, room) = read(request, LARGEST_CONVERSION, &self.room).await?;
                let webhooks = self.webhooks.clone();
                // A long list must not keep this thread from probes and the Lease.
                let convert = move || {
                    // The work goes on if the caller hangs up, so it holds the room.
                    let _room = room;
                    parse(body).map(|order: Order| webhooks.conversions[at].answer(order))
                };
                let response = tokio::task::spawn_blocking(convert).await.map_err(|error| failed(error.to_string()))?;
                ("apiextensions.k8s.io/v1", "ConversionReview", response?)
            }
        };
        Ok(format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}","response":{response}}}"#))
    }
}

async fn read(
    request: Request,
    limit: usize,
    room: &Arc<Semaphore>,
) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over the limit of {} MiB", limit >> 20));
    if request.method() != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "a webhook takes only POST".into()));
    }
    if request.body().size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let busy = |_| {
        let reason = format!("the requests under way are over the limit of {} MiB in all; try again", ROOM >> 20);
        (StatusCode::SERVICE_UNAVAILABLE, reason)
    };
    let receive = async {
        let (mut body, mut bytes, mut taken) =
            (request.into_body(), Vec::new(), room.clone().try_acquire_many_owned(0).map_err(busy)?);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, format!("the request broke off: {error}")))?;
            let data = frame.into_data().unwrap_or_default();
            if bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            taken.merge(room.clone().try_acquire_many_owned(data.len() as u32).map_err(busy)?);
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, taken))
    };
    let late = |_| (StatusCode::REQUEST_TIMEOUT, format!("the request did not arrive within {SLOWEST_BODY:?}"));
    timeout(SLOWEST_BODY, receive).await.map_err(late)?
}

fn parse<T: DeserializeOwned>(body: Vec<u8>) -> Result<T, Refusal> {
    #[derive(Deserialize)]
    struct Review<T> {
        request: T,
    }
    // serde's own message may quote the body.
    serde_json::from_slice(&body).map(|review: Review<T>| review.request).map_err(|error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        (StatusCode::BAD_REQUEST, format!("the body is not a v1 review with a request; see {place}"))
    })
}

/// Counts a call until it is answered, or its caller hangs up.
struct InFlight<'a>(&'a Route, Instant);

impl<'a> InFlight<'a> {
    fn begin(route: &'a Route) -> Self {
        route.in_flight.inc();
        Self(route, Instant::now())
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.dec();
        self.0.latency.observe(self.1.elapsed().as_secs_f64());
    }
}
