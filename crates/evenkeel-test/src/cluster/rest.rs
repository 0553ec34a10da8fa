//! The kit's own requests to the API server and to etcd.

use bytes::Bytes;
use http::{Method, StatusCode, header};
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::upstream::Upstream;
use crate::wait::PATIENCE;

/// A JSON endpoint. It keeps no connection, so any runtime can use it.
#[derive(Clone)]
pub(super) struct Rest {
    upstream: Upstream,
    token: Option<String>,
}

pub(super) struct Answer {
    pub(super) status: StatusCode,
    /// A body that is not JSON becomes a string.
    pub(super) body: Value,
}

impl Rest {
    /// `upstream` must keep no idle connection.
    pub(super) fn new(upstream: Upstream, token: Option<String>) -> Self {
        Self { upstream, token }
    }

    /// The same login, for another server.
    pub(super) fn at(&self, upstream: Upstream) -> Self {
        Self::new(upstream, self.token.clone())
    }

    /// Makes one request. `action` completes "cannot …". A PATCH is a server-side apply.
    pub(super) async fn send(&self, action: &str, method: Method, path: &str, body: Option<&Value>) -> Result<Answer> {
        let content_type = if method == Method::PATCH { "application/apply-patch+yaml" } else { "application/json" };
        let mut request = http::Request::builder().method(method).uri(path);
        request = request.header(header::CONTENT_TYPE, content_type).header(header::USER_AGENT, "evenkeel-test");
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let body = body.map(|body| Bytes::from(json_that_is_yaml(body))).unwrap_or_default();
        let request = request.body(body).or_cannot(action)?;
        let exchange = async {
            let response = self.upstream.send(request).await.or_cannot(action)?;
            let status = response.status();
            let collected = response.into_body().collect().await.map_err(std::io::Error::other);
            let bytes = collected.or_cannot(action)?.to_bytes();
            let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            Ok(Answer { status, body })
        };
        tokio::time::timeout(PATIENCE, exchange).await.or_cannot(action)?
    }

    pub(super) async fn get(&self, path: &str) -> Result<Answer> {
        self.send(&format!("get {path}"), Method::GET, path, None).await
    }

    pub(super) async fn post(&self, action: &str, path: &str, body: &Value) -> Result<Value> {
        self.send(action, Method::POST, path, Some(body)).await?.success(action)
    }
}

impl Answer {
    pub(super) fn message(&self) -> String {
        self.body["message"].as_str().or(self.body.as_str()).map_or_else(|| self.body.to_string(), str::to_owned)
    }

    pub(super) fn success(self, action: &str) -> Result<Value> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        Err(Error::new(format!("cannot {action}: {} ({})", self.message(), self.status)))
    }
}

/// The server parses an apply as YAML, which refuses some characters that JSON allows and takes others for line breaks.
fn json_that_is_yaml(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            c => text.push(c),
        }
    }
    text
}

/// Escapes a caller's name for use in a path.
pub(super) fn segment(name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(name, RESERVED).to_string()
}
