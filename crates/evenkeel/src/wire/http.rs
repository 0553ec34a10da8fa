//! All that evenkeel needs of HTTP.

use bytes::Bytes;
use futures_util::future::BoxFuture;

/// The body of a response, as it arrives.
pub type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, tower::BoxError>;

/// Why there is no response.
#[derive(Debug)]
pub struct Unanswered {
    /// Safe to log: it holds no credential and no plugin's output.
    pub cause: String,
    /// `false` only if the request is sure not to have left.
    pub may_have_arrived: bool,
}

/// What became of a request that had a connection.
pub(super) enum Failure {
    /// The connection was closing or full, and the server is sure not to act on it. Another may take it at once.
    Unread(String),
    Unanswered(Unanswered),
}

impl Failure {
    pub fn lost(cause: String) -> Self {
        Self::Unanswered(Unanswered { cause, may_have_arrived: true })
    }

    /// Puts `route` before the cause.
    pub fn after(mut self, route: &str) -> Self {
        let (Self::Unread(cause) | Self::Unanswered(Unanswered { cause, .. })) = &mut self;
        cause.insert_str(0, route);
        self
    }
}

/// The way to an API server that is not behind a socket.
pub trait Http: Send + Sync {
    /// Makes one attempt, with no deadline. The URI is a path and a query. The response keeps its extensions.
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'static, Result<http::Response<Body>, Unanswered>>;

    /// Reads the credentials again after a 401. Never changes the cluster.
    fn renew_credentials(&self) -> BoxFuture<'_, Result<(), String>>;
}
