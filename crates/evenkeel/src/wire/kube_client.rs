//! A `kube` client that shares evenkeel's connections, credentials and fence.

use super::{
    http::Body,
    transport::{Terms, Transport},
};
use crate::model::{backoff::FOREVER, upstream::kube};
use evenkeel_core::election::Fence;
use futures_util::{FutureExt, future::BoxFuture};
use std::sync::Arc;
use tower::BoxError;
use tracing::{Instrument, field::Empty};

/// It never retries: `kube`'s own policy repeats writes that are not safe to repeat.
pub(crate) fn kube_client(transport: Arc<Transport>, fence: Option<Arc<Fence>>) -> kube::Client {
    let namespace = transport.default_namespace().to_owned();
    kube::Client::new(tower::service_fn(move |request| send(transport.clone(), fence.clone(), request)), namespace)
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
        let action = &format!("{} {}", request.method(), request.uri().path());
        if let Some(fence) = fence.as_ref().filter(|_| !request.method().is_safe()) {
            fence.note_unfollowed_write();
        }
        let terms = Terms { action, fence: fence.as_deref(), timeout: FOREVER };
        let response = transport.send(request, terms).await.map_err(|miss| miss.error)?;
        recorded.record("http.status_code", response.status().as_u16());
        Ok(response)
    };
    exchange.instrument(span).boxed()
}
