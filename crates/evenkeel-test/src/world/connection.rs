//! A client's way to a host in memory.

use std::sync::Arc;

use bytes::Bytes;
use evenkeel::simulation::{Body, Http, Unanswered};
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use serde_json::json;
use tower::BoxError;

use super::World;

/// Adds to each request what a real client would take from the configuration.
#[derive(Clone)]
pub(crate) struct Connection {
    world: Arc<World>,
    url: Uri,
    headers: HeaderMap,
}

impl Connection {
    pub(crate) fn new(world: Arc<World>, config: &kube::Config) -> Self {
        let mut headers: HeaderMap = config.headers.iter().cloned().collect();
        // Only its serialized form gives the token away.
        let bearer = json!(config.auth_info)["token"].as_str().map(|token| format!("Bearer {token}"));
        let impersonated = config.auth_info.impersonate.clone();
        for (name, text) in
            [(header::AUTHORIZATION, bearer), (HeaderName::from_static("impersonate-user"), impersonated)]
        {
            if let Some(value) = text.and_then(|text| HeaderValue::try_from(text).ok()) {
                headers.insert(name, value);
            }
        }
        Self { world, url: config.cluster_url.clone(), headers }
    }

    pub(crate) fn into_kube_client(self, default_namespace: &str) -> kube::Client {
        let send = move |request: http::Request<kube::client::Body>| {
            let connection = self.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = http::Request::from_parts(head, body.collect_bytes().await?);
                let unreachable = |miss: Unanswered| format!("cannot reach {}: {}", connection.url, miss.cause);
                Ok::<_, BoxError>(connection.send(request).await.map_err(unreachable)?)
            }
        };
        kube::Client::new(tower::service_fn(send), default_namespace)
    }
}

impl Http for Connection {
    fn send(&self, mut request: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>> {
        request.headers_mut().extend(self.headers.clone());
        self.world.send(&self.url, request)
    }

    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>> {
        std::future::ready(Ok(())).boxed()
    }
}
