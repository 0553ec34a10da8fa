//! What a handler's client reaches when the test has given it none.

use bytes::Bytes;
use evenkeel::simulation::{Body, Http, Unanswered};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Full};
use serde_json::json;

/// Refuses each request, with a status that is neither retried nor taken for an absence.
pub(super) struct NoCluster;

impl Http for NoCluster {
    fn send(&self, _: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>> {
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 400, "reason": "BadRequest",
            "message": "this review has no cluster; give its `Proposal` a `.client(..)`",
        });
        let mut response = http::Response::new(Full::from(status.to_string()).map_err(Into::into).boxed_unsync());
        *response.status_mut() = StatusCode::BAD_REQUEST;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        std::future::ready(Ok(response)).boxed()
    }

    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>> {
        std::future::ready(Ok(())).boxed()
    }
}
