//! A `kube` client that shares evenkeel's connections, credentials and fence.

use super::{
    http::Body,
    request::{asks_to_watch, may_have_an_effect},
    transport::{Admission, Terms, Transport, apart},
};
use crate::{
    env,
    model::{backoff::FOREVER, upstream::kube},
};
use evenkeel_core::{election::Fence, plan::Draft};
use futures_util::{FutureExt, future::BoxFuture};
use std::sync::{Arc, atomic::Ordering::SeqCst};
use tower::BoxError;
use tracing::{Instrument, field::Empty};

/// It never retries: `kube`'s own policy repeats writes that are not safe to repeat.
pub(crate) fn kube_client(
    transport: Arc<Transport>,
    fence: Option<Arc<Fence>>,
    draft: Option<Arc<Draft>>,
) -> kube::Client {
    let namespace = transport.default_namespace().to_owned();
    let service = tower::service_fn(move |request: http::Request<_>| {
        // The transport refuses it, and the caller may swallow that.
        if let Some(draft) = draft.as_ref().filter(|_| may_have_an_effect(&request)) {
            draft.cannot_foresee(format!(
                "it would send {} {} through `kube()`",
                request.method(),
                request.uri().path()
            ));
        }
        send(transport.clone(), fence.clone(), request)
    });
    kube::Client::new(service, namespace)
}

fn send(
    transport: Arc<Transport>,
    fence: Option<Arc<Fence>>,
    request: http::Request<kube::client::Body>,
) -> BoxFuture<'static, Result<http::Response<Body>, BoxError>> {
    // The span that `kube`'s own stack opens.
    let span = tracing::debug_span!(
        "HTTP",
        http.method = %request.method(),
        http.url = %request.uri(),
        http.status_code = Empty,
        otel.name = request.extensions().get::<&'static str>().unwrap_or(&"HTTP"),
        otel.kind = "client",
    );
    let recorded = span.clone();
    let exchange = async move {
        let (head, body) = request.into_parts();
        let request = http::Request::from_parts(head, body.collect_bytes().await?);
        if !request.method().is_safe() {
            transport.line.has_unfollowed_writes.store(true, SeqCst);
        }
        // The caller may keep a body for ever, as of a log, so the request is in flight only until its head.
        let watching = transport.clone();
        let until_head = async move {
            let (method, path) = (request.method(), request.uri().path());
            let is_watch = request.uri().query().is_some_and(asks_to_watch);
            let pass = transport.admit(Admission { method, path, is_watch, patience: FOREVER }).await?;
            let action = &format!("{method} {path}");
            let terms = Terms { action, fence: fence.as_deref(), deadline: env::now() + FOREVER, pass: pass.as_ref() };
            transport.send(request, terms).await
        };
        let response =
            watching.unless_down(async { apart(until_head).await }.boxed()).await?.map_err(|miss| miss.error)?;
        recorded.record("http.status_code", response.status().as_u16());
        Ok(response)
    };
    exchange.instrument(span).boxed()
}
