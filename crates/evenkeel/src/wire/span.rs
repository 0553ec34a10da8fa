//! The span of one attempt at a request, from when its turn has come until the head of the response.

use crate::model::Error;
use http::StatusCode;
use tracing::{Span, field::Empty};

/// A program's filter names it, so it must not follow this module's path.
pub(crate) const TARGET: &str = "evenkeel::request";

/// It is never entered, so it shows in no line of the log. Its dotted fields follow OpenTelemetry's conventions.
///
/// It has no query, header, body or message of the server's, since any of those may hold a secret.
pub(super) struct RequestSpan(Span);

impl RequestSpan {
    pub fn begin<B>(request: &http::Request<B>, host: &str, action: &str) -> Self {
        // Below the default level, at which the logger would format these fields for nobody.
        Self(tracing::debug_span!(
            target: TARGET,
            "request",
            otel.name = request.method().as_str(),
            otel.kind = "client",
            otel.status_code = Empty,
            http.request.method = request.method().as_str(),
            http.response.status_code = Empty,
            url.path = request.uri().path(),
            "error.type" = Empty,
            host,
            action,
        ))
    }

    pub fn end(self, status: StatusCode) {
        self.0.record("http.response.status_code", i64::from(status.as_u16()));
        if status.is_client_error() || status.is_server_error() {
            self.0.record("otel.status_code", "error").record("error.type", status.as_str());
        }
    }

    /// There was no answer.
    pub fn fail(&self, error: &Error) {
        self.0.record("otel.status_code", "error").record("error.type", tracing::field::debug(error.kind()));
    }
}
