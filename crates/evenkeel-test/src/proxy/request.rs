//! A request as the proxy saw it, and what it means to Kubernetes.

use std::borrow::Cow;
use std::fmt;
use std::time::Instant;

use bytes::Bytes;
use http::{Method, Uri, header};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

/// The record of a request that reached a [`Proxy`](crate::Proxy). It holds no credentials.
#[derive(Clone)]
pub struct Request {
    method: Method,
    uri: Uri,
    accept: String,
    body: Bytes,
    arrived: Instant,
    pub(super) status: Option<u16>,
    /// `None` for discovery, probes and the like.
    pub(super) target: Option<Target>,
}

/// Parts that a request does not have are empty.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) verb: Verb,
    pub(super) namespace: String,
    pub(super) resource: String,
    pub(super) name: String,
    pub(super) subresource: String,
}

impl Request {
    pub(super) fn new(head: &http::request::Parts, body: Bytes, arrived: Instant) -> Self {
        let accept = head.headers.get_all(header::ACCEPT).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        Self {
            target: Target::parse(&head.method, &head.uri, &body),
            method: head.method.clone(),
            uri: head.uri.clone(),
            accept: accept.collect::<Vec<_>>().join(","),
            body,
            arrived,
            status: None,
        }
    }

    /// The HTTP method, such as `PATCH`.
    pub fn method(&self) -> &str {
        self.method.as_str()
    }

    /// The path as sent, with its escapes.
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// The query as sent, with its escapes and without the `?`. Empty if there was none.
    pub fn query(&self) -> &str {
        self.uri.query().unwrap_or_default()
    }

    /// The `Accept` header. Empty if there was none.
    pub fn accept(&self) -> &str {
        &self.accept
    }

    /// The request's body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The status of the server's answer or of an injected [`Reply`](crate::Reply), even if a fault kept it from
    /// the client. `None` if there was no answer when this record was taken.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// When the request reached the proxy. In a simulation that is a time of Tokio's clock, and not of the system's.
    pub fn arrived(&self) -> Instant {
        self.arrived
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        parameter(&self.uri, name)
    }

    pub(crate) fn is_watch(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.verb == Verb::Watch)
    }
}

/// Leaves out the body, which may be a Secret.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "{} {} ({status})", self.method, self.uri),
            None => write!(f, "{} {} (no answer)", self.method, self.uri),
        }
    }
}

impl Target {
    fn parse(method: &Method, uri: &Uri, body: &[u8]) -> Option<Self> {
        let segments = uri.path().split('/').filter(|segment| !segment.is_empty());
        let segments: Vec<_> = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = segments.iter().map(Cow::as_ref).collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = segments.as_slice() else { return None };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let watch = parameter(uri, "watch").is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
        let verb = match *method {
            Method::GET if rest.len() > 1 => Verb::Get,
            Method::GET if watch => Verb::Watch,
            Method::GET => Verb::List,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ => return None,
        };
        let name = match rest.get(1) {
            Some(name) => Some((*name).to_owned()),
            None if verb == Verb::Create => created_name(body),
            None => parameter(uri, "fieldSelector").and_then(|selector| selected_name(&selector)),
        };
        Some(Self {
            verb,
            namespace: namespace.to_owned(),
            resource: (*rest.first()?).to_owned(),
            name: name.unwrap_or_default(),
            subresource: rest.get(2).copied().unwrap_or_default().to_owned(),
        })
    }
}

fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    pairs.find(|(found, _)| found == name).map(|(_, value)| value)
}

fn created_name(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: String,
    }
    serde_json::from_slice::<Object>(body).ok().map(|object| object.metadata.name)
}

fn selected_name(selector: &str) -> Option<String> {
    let name = selector.split(',').find_map(|term| term.strip_prefix("metadata.name="))?;
    Some(name.trim_start_matches('=').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzing_only_a_get_of_one_object_is_no_list_or_watch() {
        let samples: [&[u8]; 2] =
            [b"/apis/g/v1/namespaces/n/ks/a%2Fb/status", b"/api/v1/ks?watch=1&fieldSelector=metadata.name%3Da"];
        evenkeel_core::testing::seeds::fuzz(&samples, |bytes| {
            let Some(target) = Uri::try_from(bytes).ok().and_then(|uri| Target::parse(&Method::GET, &uri, b"")) else {
                return;
            };
            assert!(!target.resource.is_empty());
            assert!(if target.verb == Verb::Get { !target.name.is_empty() } else { target.subresource.is_empty() });
        });
    }
}
