//! Building requests. Every piece of a URL is escaped here, so no text can reach another URL.

use super::yaml::to_yaml;
use crate::model::{CacheSpec, Error, Freshness, Key, Kind, Result, Shape};
use bytes::Bytes;
use evenkeel_core::write::{Outgoing, Verb, WriteOptions};
use http::{Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use std::fmt::{self, Display, Write};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
pub(crate) const JSON: &str = "application/json";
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
    /// The one object that a 404 could be about. Empty if there is no such.
    name: String,
    pub(super) holds_secrets: bool,
    is_list: bool,
    is_dry_run: bool,
}

/// Marks a request whose response may be large.
#[derive(Clone, Copy)]
pub(super) struct Bulk;

/// Marks a write that stores nothing.
#[derive(Clone, Copy)]
pub(super) struct DryRun;

impl Request {
    fn get(action: String) -> Self {
        let (path, query, name) = Default::default();
        Self {
            method: Method::GET,
            path,
            query,
            name,
            accept: JSON.into(),
            body: None,
            action,
            holds_secrets: false,
            is_list: false,
            is_dry_run: false,
        }
    }

    pub fn groups() -> Self {
        Self::get("discover the API groups".into()).segment("apis")
    }

    pub(super) fn release() -> Self {
        Self::get("get the server's release".into()).segment("version")
    }

    /// The discovery document of a group's version.
    pub fn discovery(group: &str, version: &str) -> Self {
        let root =
            Self::get(format!("discover the kinds of {group}{}{version}", if group.is_empty() { "" } else { "/" }));
        if group.is_empty() { root.segment("api") } else { root.segment("apis").segment(group) }.segment(version)
    }

    /// The schemas of a custom resource's group and version.
    pub fn open_api(kind: &Kind) -> Self {
        let root = Self::get(format!("get the schema of {kind}")).segment("openapi").segment("v3");
        root.segment("apis").segment(kind.group()).segment(kind.version())
    }

    /// A question such as a TokenReview. It is sent as a create, and stores nothing.
    #[cfg(feature = "servers")]
    pub fn review(kind: &Kind, spec: serde_json::Value) -> Self {
        let body = serde_json::json!({"apiVersion": kind.api_version(), "kind": kind.name(), "spec": spec});
        Self {
            method: Method::POST,
            body: Some((JSON, body.to_string().into())),
            ..Self::collection("create", kind, None)
        }
    }

    /// What a feed of this spec holds.
    pub fn selected(verb: &str, spec: &CacheSpec) -> Self {
        let CacheSpec { kind, labels, fields, .. } = spec;
        let request = Self { is_list: verb == "list", ..Self::collection(verb, kind, spec.namespace()) };
        request.param_if(!labels.is_empty(), "labelSelector", labels).param_if(
            !fields.is_empty(),
            "fieldSelector",
            fields,
        )
    }

    /// `verb` is for messages.
    fn collection(verb: &str, kind: &Kind, namespace: Option<&str>) -> Self {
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
            name: key.name().into(),
            action: format!("{verb} {kind} {key}"),
            ..Self::collection(verb, kind, key.namespace()).segment(key.name())
        }
    }

    pub fn write(kind: &Kind, key: &Key, write: &Outgoing, options: &WriteOptions) -> Self {
        let (method, content_type) = match write.verb {
            Verb::Create | Verb::Rehearse => (Method::POST, JSON),
            Verb::Apply => (Method::PATCH, "application/apply-patch+yaml"),
            Verb::MergePatch => (Method::PATCH, "application/merge-patch+json"),
            Verb::StrategicPatch => (Method::PATCH, "application/strategic-merge-patch+json"),
            Verb::JsonPatch => (Method::PATCH, "application/json-patch+json"),
            Verb::Replace => (Method::PUT, JSON),
            Verb::Delete => (Method::DELETE, JSON),
        };
        let mut request = Self::collection("write", kind, key.namespace());
        if method != Method::POST || options.subresource().is_some() {
            request = request.segment(key.name());
            // What can make an object may also fail for the lack of its namespace.
            if write.verb != Verb::Apply {
                request.name = key.name().into();
            }
        }
        if let Some(subresource) = options.subresource() {
            request = request.segment(subresource);
        }
        let is_dry_run = options.dry_run || write.verb == Verb::Rehearse;
        let body = match write.verb {
            Verb::Apply => to_yaml(&write.body),
            // The server ignores the query of a deletion that has a body.
            Verb::Delete => {
                let mut body = write.body.clone();
                body["dryRun"] = json!(is_dry_run.then_some(["All"]));
                body.to_string()
            }
            _ => write.body.to_string(),
        };
        if write.verb != Verb::Delete {
            request = request.param("fieldManager", &options.manager).param_if(is_dry_run, "dryRun", "All");
        }
        let request = request.param_if(write.verb == Verb::Apply && options.force, "force", true);
        let action = Self::write_action(kind, key, write.verb, options);
        Self { method, body: Some((content_type, body.into())), action, is_dry_run, ..request }
    }

    /// What a write is called in messages, such as `apply Service default/web`.
    pub fn write_action(kind: &Kind, key: &Key, verb: Verb, options: &WriteOptions) -> String {
        let verb = match verb {
            Verb::Create => "create",
            Verb::Rehearse => "make a dry run of a new",
            Verb::Apply => "apply",
            Verb::MergePatch | Verb::StrategicPatch | Verb::JsonPatch => "patch",
            Verb::Replace => "replace",
            Verb::Delete => "delete",
        };
        match options.subresource() {
            None => format!("{verb} {kind} {key}"),
            Some("eviction") => format!("evict {kind} {key}"),
            Some(subresource) => format!("{verb} the {subresource} of {kind} {key}"),
        }
    }

    fn segment(mut self, segment: &str) -> Self {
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

    fn param_if(self, wanted: bool, name: &str, value: impl Display) -> Self {
        if wanted { self.param(name, value) } else { self }
    }

    pub fn get_freshness(self, freshness: &Freshness) -> Self {
        match freshness {
            Freshness::Any => self.param("resourceVersion", 0),
            Freshness::AtLeast(version) => self.param("resourceVersion", version),
            _ => self,
        }
    }

    /// Without the match, a version and a limit together ask for the past.
    pub fn list_freshness(self, freshness: &Freshness) -> Self {
        let at_least = matches!(freshness, Freshness::AtLeast(_));
        self.get_freshness(freshness).param_if(at_least, "resourceVersionMatch", "NotOlderThan")
    }

    pub fn accepting_json(self, shape: Shape) -> Self {
        Self { accept: format!("{JSON}{}", shape.parameters()), ..self }
    }

    /// JSON is offered too: the server has the last word.
    pub fn accepting_protobuf(self, shape: Shape) -> Self {
        Self { accept: format!("{PROTOBUF}{0},{JSON}{0}", shape.parameters()), ..self }
    }

    pub(super) fn asks_for_metadata(&self) -> bool {
        self.accept.ends_with(Shape::MetadataList.parameters())
    }

    pub fn action(&self) -> &str {
        &self.action
    }

    pub(super) fn subject(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| !name.is_empty())
    }

    pub(super) fn path(&self) -> &str {
        &self.path
    }

    pub(super) fn is_watch(&self) -> bool {
        asks_to_watch(&self.query)
    }

    pub(super) fn method(&self) -> &Method {
        &self.method
    }

    pub(super) fn to_http(&self) -> Result<http::Request<Bytes>> {
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri([&*self.path, &*self.query].concat())
            .header(header::ACCEPT, &self.accept)
            .header(header::USER_AGENT, concat!("evenkeel/", env!("CARGO_PKG_VERSION")));
        if self.is_list && !has_param(&self.query, "limit=1") {
            request = request.extension(Bulk);
        }
        if self.is_dry_run {
            request = request.extension(DryRun);
        }
        let mut body = Bytes::new();
        if let Some((content_type, bytes)) = &self.body {
            request = request.header(header::CONTENT_TYPE, *content_type);
            body = bytes.clone();
        }
        request.body(body).map_err(|error| Error::invalid(format!("{error}; shorten the selector")).during(self))
    }
}

/// An upgrade, as for `exec`, begins as a GET.
pub(super) fn may_have_an_effect<B>(request: &http::Request<B>) -> bool {
    let is_upgrade = request.headers().contains_key(header::UPGRADE);
    is_upgrade || !(request.method().is_safe() || request.extensions().get::<DryRun>().is_some())
}

pub(super) fn asks_to_watch(query: &str) -> bool {
    has_param(query, "watch=true")
}

fn has_param(query: &str, wanted: &str) -> bool {
    query.split(['?', '&']).any(|param| param == wanted)
}

/// The start of an error message.
impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}", self.action)
    }
}
