//! What an HTTP request asks for.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{Method, header};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::failure::Failure;
use super::json;
use super::shared::Shared;

const LARGEST_BODY: usize = 3 << 20;
/// `managedFields` nests as deeply as its object, and both must stay within what `serde_json` reads.
const DEEPEST_BODY: usize = 110;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: Method,
    pub segments: Vec<String>,
    pub query: BTreeMap<String, String>,
    pub token: Option<String>,
    pub agent: String,
    pub accept: String,
    pub content_type: String,
    /// The values of its headers that begin with `impersonate-`, by the rest of their names.
    pub impersonation: Vec<(String, String)>,
    pub body: Bytes,
}

/// The parts of the path of a resource. Those that it lacks are empty.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub group: String,
    pub version: String,
    pub namespace: String,
    pub plural: String,
    pub name: String,
    pub subresource: String,
}

/// How much of each object the client wants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Whole,
    Metadata,
}

impl Request {
    pub fn new(request: http::Request<Bytes>) -> Self {
        let (head, body) = request.into_parts();
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let before = |text: &str, mark| text.split(mark).next().unwrap_or_default().trim().to_owned();
        let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        Self {
            segments: head.uri.path().split('/').filter(|segment| !segment.is_empty()).map(decode).collect(),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
            token: text(header::AUTHORIZATION).strip_prefix("Bearer ").map(str::to_owned),
            agent: before(text(header::USER_AGENT), '/'),
            accept: text(header::ACCEPT).to_owned(),
            content_type: before(text(header::CONTENT_TYPE), ';'),
            impersonation: (head.headers.iter())
                .filter_map(|(name, value)| Some((name.as_str().strip_prefix("impersonate-")?, value.to_str().ok()?)))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            method: head.method,
            body,
        }
    }

    /// `None` for discovery, and for every other path that names no resource.
    pub fn target(&self) -> Option<Target> {
        let segments: Vec<&str> = self.segments.iter().map(String::as_str).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        Some(Target {
            group: group.into(),
            version: version.into(),
            namespace: namespace.into(),
            plural: (*rest.first()?).into(),
            name: rest.get(1).copied().unwrap_or_default().into(),
            subresource: rest.get(2..).unwrap_or_default().join("/"),
        })
    }

    /// The verb as RBAC knows it.
    pub fn verb(&self, target: &Target) -> &'static str {
        match (self.method.as_str(), target.name.is_empty()) {
            ("GET", true) if self.flag("watch") => "watch",
            ("GET", true) => "list",
            ("GET", false) => "get",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", true) => "deletecollection",
            ("DELETE", false) => "delete",
            _ => "",
        }
    }

    /// A query parameter, or an empty string.
    pub fn param(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn number(&self, name: &str) -> Result<Option<i64>, Failure> {
        let refuse = |_| Failure::bad_request(format!("{name} must be a whole number"));
        self.query.get(name).map(|text| text.parse().map_err(refuse)).transpose()
    }

    /// The first form that the client accepts as JSON. `partial` is the one metadata type that suits the verb.
    pub fn form(&self, partial: &str) -> Result<Form, Failure> {
        let form = |offer: &str| {
            let mut parts = offer.split(';').map(str::trim);
            matches!(parts.next()?, "" | "*/*" | "application/*" | "application/json").then_some(())?;
            parts
                .find_map(|part| part.strip_prefix("as="))
                .map_or(Some(Form::Whole), |wanted| (wanted == partial).then_some(Form::Metadata))
        };
        let refuse = || Failure::not_modelled(format_args!("a response of the type {}", self.accept));
        self.accept.split(',').find_map(form).ok_or_else(refuse)
    }

    pub fn json(&self) -> Result<Value, Failure> {
        if self.body.len() > LARGEST_BODY {
            let message = format!("Request entity too large: limit is {LARGEST_BODY}");
            return Err(Failure::new(413, "RequestEntityTooLarge", message));
        }
        if self.content_type.contains("protobuf") || self.content_type.contains("cbor") {
            return Err(Failure::not_modelled(format_args!("a body of the type {}", self.content_type)));
        }
        let too_deep = || Failure::not_modelled(format_args!("a body nested over {DEEPEST_BODY} deep"));
        let undecodable = |error: String| Failure::bad_request(format!("cannot decode the body: {error}"));
        let value = match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(error) if error.to_string().contains("recursion limit") => return Err(too_deep()),
            Err(_) if self.content_type.ends_with("yaml") => {
                serde_saphyr::from_slice(&self.body).map_err(|error| undecodable(error.to_string()))?
            }
            Err(error) => return Err(undecodable(error.to_string())),
        };
        if json::depth(&value) > DEEPEST_BODY { Err(too_deep()) } else { Ok(value) }
    }

    /// The body of a request that is not a patch.
    pub fn object(&self) -> Result<Value, Failure> {
        let value = self.json()?;
        if !matches!(self.content_type.as_str(), "" | "application/json" | "application/yaml") {
            return Err(unsupported_media_type());
        }
        if value.is_object() { Ok(value) } else { Err(Failure::bad_request("the body must be an object")) }
    }
}

pub fn unsupported_media_type() -> Failure {
    Failure::new(415, "UnsupportedMediaType", "the body of the request was in an unknown format")
}

impl Target {
    /// The plural and its group, such as `deployments.apps`.
    pub fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.clone() } else { [&self.plural, ".", &self.group].concat() }
    }
}

impl Form {
    /// `object` in this form. A `Status` is never cut down.
    pub fn encode(self, object: &Shared) -> Bytes {
        if self == Self::Whole || (object["kind"] == "Status" && object["apiVersion"] == "v1") {
            return object.encoded().clone();
        }
        let mut bytes = Vec::from(br#"{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata","metadata":"#);
        match &object["metadata"] {
            // A blank custom resource has none.
            Value::Null => bytes.extend(b"{}"),
            metadata => json::write(&mut bytes, metadata),
        }
        bytes.push(b'}');
        bytes.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzing_a_target_loses_no_part_of_its_path() {
        let samples: [&[u8]; 2] =
            [b"/apis/g/v1/namespaces/n/ks/a%2Fb/status?watch=1&limit=5", b"/api/v1/namespaces/n/finalize"];
        evenkeel_core::testing::seeds::fuzz(&samples, |bytes| {
            let Ok(request) = http::Request::get(bytes).body(Bytes::new()).map(Request::new) else { return };
            let Some(Target { group, version, namespace, plural, name, subresource }) = request.target() else {
                return;
            };
            let within = if namespace.is_empty() { "" } else { "namespaces" }.to_owned();
            let mut parts = vec![group, version, within, namespace, plural, name, subresource];
            parts.retain(|part| !part.is_empty());
            assert_eq!(parts.join("/"), request.segments[1..].join("/"));
        });
    }
}
