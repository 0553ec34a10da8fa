//! Building requests. Every piece of a URL is escaped here, so no text can reach another URL.

use crate::model::{Error, Freshness, Key, Kind, Result, Selector, fields::Fields, upstream::kube};
use bytes::Bytes;
use http::{Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use std::fmt::{self, Display, Write};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(crate) const APPLY_PATCH: &str = "application/apply-patch+yaml";
pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone)]
pub(crate) struct Request {
    method: Method,
    path: String,
    query: String,
    accept: String,
    body: Option<(&'static str, Bytes)>,
    /// What the request is for, such as `get Pod default/web`.
    action: String,
    pub(super) holds_secrets: bool,
}

impl Request {
    /// The discovery document of a group's version.
    pub fn discovery(group: &str, version: &str) -> Self {
        let root = Self {
            method: Method::GET,
            path: String::new(),
            query: String::new(),
            accept: JSON.into(),
            body: None,
            action: format!("discover the kinds of {group}{}{version}", if group.is_empty() { "" } else { "/" }),
            holds_secrets: false,
        };
        if group.is_empty() { root.segment("api") } else { root.segment("apis").segment(group) }.segment(version)
    }

    /// `verb` is for messages.
    pub fn collection(verb: &str, kind: &Kind, namespace: Option<&str>) -> Self {
        let mut request = Self::discovery(kind.group(), kind.version());
        request.holds_secrets = kind.is_core("secrets");
        request.action = format!("{verb} {}", kind.plural());
        if !kind.group().is_empty() {
            request.action = format!("{}.{}", request.action, kind.group());
        }
        if let Some(namespace) = namespace {
            request.action = format!("{} in namespace {namespace}", request.action);
            request = request.segment("namespaces").segment(namespace);
        }
        request.segment(kind.plural())
    }

    pub fn object(verb: &str, kind: &Kind, key: &Key) -> Self {
        Self {
            action: format!("{verb} {kind} {key}"),
            ..Self::collection(verb, kind, key.namespace()).segment(key.name())
        }
    }

    pub fn create(kind: &Kind, key: &Key, object: &Value) -> Self {
        let request = Self::collection("create", kind, key.namespace()).send(Method::POST, JSON, object);
        Self { action: format!("create {kind} {key}"), ..request }
    }

    pub fn segment(mut self, segment: &str) -> Self {
        self.path.push('/');
        self.path.extend(utf8_percent_encode(segment, SEGMENT));
        self
    }

    pub fn param(mut self, name: &str, value: impl Display) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        let _ = write!(self.query, "{separator}{name}=");
        self.query.extend(form_urlencoded::byte_serialize(value.to_string().as_bytes()));
        self
    }

    pub fn param_if(self, wanted: bool, name: &str, value: impl Display) -> Self {
        if wanted { self.param(name, value) } else { self }
    }

    pub fn selecting(self, labels: &Selector, fields: &Fields) -> Self {
        self.param_if(!labels.is_empty(), "labelSelector", labels).param_if(!fields.is_empty(), "fieldSelector", fields)
    }

    pub fn get_freshness(self, freshness: &Freshness) -> Self {
        match freshness {
            Freshness::Any => self.param("resourceVersion", 0),
            Freshness::AtLeast(version) => self.param("resourceVersion", version),
            Freshness::Cached | Freshness::Latest => self,
        }
    }

    /// Without the match, a version and a limit together ask for the past.
    pub fn list_freshness(self, freshness: &Freshness) -> Self {
        let at_least = matches!(freshness, Freshness::AtLeast(_));
        self.get_freshness(freshness).param_if(at_least, "resourceVersionMatch", "NotOlderThan")
    }

    /// JSON is always offered too: the server has the last word.
    pub fn accepting(mut self, protobuf: bool, shape: Shape) -> Self {
        let shape = match shape {
            Shape::Whole => "",
            Shape::Metadata => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            Shape::MetadataList => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        };
        self.accept = if protobuf { format!("{PROTOBUF}{shape},{JSON}{shape}") } else { format!("{JSON}{shape}") };
        self
    }

    pub fn send(self, method: Method, content_type: &'static str, body: &Value) -> Self {
        Self { method, body: Some((content_type, body.to_string().into())), ..self }
    }

    pub fn action(&self) -> &str {
        &self.action
    }

    pub(super) fn method(&self) -> &Method {
        &self.method
    }

    pub(super) fn to_http(&self) -> Result<http::Request<kube::client::Body>> {
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri([&*self.path, &*self.query].concat())
            .header(header::ACCEPT, &self.accept)
            .header(header::USER_AGENT, concat!("evenkeel/", env!("CARGO_PKG_VERSION")));
        let mut body = Bytes::new();
        if let Some((content_type, bytes)) = &self.body {
            request = request.header(header::CONTENT_TYPE, *content_type);
            body = bytes.clone();
        }
        request.body(body.into()).map_err(|error| Error::invalid(format!("{error}; shorten the selector")).during(self))
    }
}

/// A list needs another metadata type than a get or a watch, and the wrong one fails in silence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Whole,
    Metadata,
    MetadataList,
}

impl Shape {
    pub fn of_object(metadata_only: bool) -> Self {
        if metadata_only { Self::Metadata } else { Self::Whole }
    }

    pub fn of_list(metadata_only: bool) -> Self {
        if metadata_only { Self::MetadataList } else { Self::Whole }
    }
}

/// The start of an error message.
impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}", self.action)
    }
}
