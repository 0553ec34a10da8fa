//! A request that can go to either server.

use std::fmt;

use bytes::Bytes;
use evenkeel_test::simulated::Server;
use serde_json::Value;

pub const APPLY: &str = "application/apply-patch+yaml";
pub const MERGE: &str = "application/merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";

#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    pub path: String,
    pub query: Vec<(&'static str, String)>,
    pub content_type: &'static str,
    pub accept: String,
    pub body: Value,
    pub token: String,
}

impl Request {
    pub fn new(method: &'static str, path: impl Into<String>, body: Value) -> Self {
        let (json, token) = ("application/json", Server::ADMIN_TOKEN.into());
        Self { method, path: path.into(), query: Vec::new(), content_type: json, accept: json.into(), body, token }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new("GET", path, Value::Null)
    }

    pub fn post(path: impl Into<String>, body: Value) -> Self {
        Self::new("POST", path, body)
    }

    pub fn patch(path: impl Into<String>, content_type: &'static str, body: Value) -> Self {
        Self { content_type, ..Self::new("PATCH", path, body) }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    /// `suffix` is `List`, or empty.
    pub fn metadata_only(mut self, suffix: &str) -> Self {
        self.accept += &format!(";as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1");
        self
    }

    fn uri(&self) -> String {
        format!("{}?{}", self.path, form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish())
    }

    /// The real server's client brings its own token.
    pub fn anonymous(&self) -> http::Request<Bytes> {
        let body = if self.body.is_null() { Bytes::new() } else { self.body.to_string().into() };
        let request = http::Request::builder().method(self.method).uri(self.uri()).header("user-agent", "agent/1.0");
        request.header("accept", &self.accept).header("content-type", self.content_type).body(body).unwrap()
    }

    pub fn signed(&self) -> http::Request<Bytes> {
        let mut request = self.anonymous();
        request.headers_mut().insert("authorization", format!("Bearer {}", self.token).parse().unwrap());
        request
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.method, self.uri(), self.content_type, self.body)
    }
}
