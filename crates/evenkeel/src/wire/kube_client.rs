//! A `kube` client that shares evenkeel's connections and credentials.

use super::http::{Body, Http};
use crate::model::upstream::kube;
use futures_util::{FutureExt, future::BoxFuture};
use std::sync::Arc;
use tower::BoxError;
use tracing::{Instrument, field::Empty};

/// It never retries: `kube`'s own policy repeats writes that are not safe to repeat.
pub(crate) fn kube_client(http: Arc<dyn Http>, default_namespace: &str) -> kube::Client {
    kube::Client::new(tower::service_fn(move |request| send(http.clone(), request)), default_namespace)
}

fn send(
    http: Arc<dyn Http>,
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
        let response = http.send(request).await.map_err(|unanswered| unanswered.cause)?;
        recorded.record("http.status_code", response.status().as_u16());
        Ok(response)
    };
    exchange.instrument(span).boxed()
}
