//! All that evenkeel needs of HTTP.

use bytes::Bytes;
use futures_util::future::BoxFuture;

pub type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, tower::BoxError>;

/// Why there is no response. `cause` is safe to log (no credential, no plugin output).
pub struct Unanswered {
    pub cause: String,
    pub may_have_arrived: bool,
}

pub trait Http: Send + Sync {
    /// One attempt, no retry, no deadline. The URI is a path and query. Response extensions (upgrades) are kept.
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>>;

    /// Reads the credentials again after a 401. Never changes the cluster.
    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>>;
}
