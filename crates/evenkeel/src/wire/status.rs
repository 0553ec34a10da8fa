//! Turning the server's refusals into errors.

use crate::model::{
    Error, ErrorKind,
    error::{FieldFault, ServerFault, clip},
};
use evenkeel_core::{
    object::Encoding,
    write::{BUDGET_CAUSE, says_immutable},
};
use evenkeel_protobuf::{Envelope, Message, Options};
use serde::Deserialize;
use std::time::Duration;

/// A wrong `Retry-After` must not stop a cache for long.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
    reason: String,
    code: u16,
    details: Option<Details>,
}

impl Status {
    /// An admission webhook may refuse with any code and details that it likes.
    fn is_denial(&self) -> bool {
        self.message.starts_with("admission webhook ") && self.message.contains(" denied the request")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    name: String,
    causes: Vec<FieldFault>,
    retry_after_seconds: Option<u64>,
}

/// An error response, or the `ERROR` event of a watch.
pub(crate) struct Refusal<'a> {
    /// `None` inside a watch, where only the body has one.
    pub code: Option<u16>,
    pub retry_after: Option<u64>,
    pub encoding: Encoding,
    pub body: &'a [u8],
    pub holds_secrets: bool,
    /// The one object that a 404 could be about, if the request needs no other.
    pub subject: Option<&'a str>,
}

impl Refusal<'_> {
    pub fn into_error(self) -> Error {
        // Proxies, and the server itself for a path that it does not know, answer with plain text.
        let mut status = self.status().unwrap_or_else(|| Status {
            message: String::from_utf8_lossy(self.body).split_whitespace().collect::<Vec<_>>().join(" "),
            ..Status::default()
        });
        let mut details = status.details.take().unwrap_or_default();
        // A gateway may miss something of its own. An aggregated server may put the namespace before the name.
        if self.subject.is_some_and(|name| details.name.rsplit('/').next() != Some(name)) {
            details.name.clear();
        }
        let code = self.code.unwrap_or(status.code);
        let (kind, denied) = (classify(code, &status, &details), status.is_denial());
        let message = match code {
            400 | 422 | 500 if self.holds_secrets => without_values(&details),
            _ => clip(status.message, 2000),
        };
        let remedy = match kind {
            ErrorKind::Unauthorized => "; renew the credentials in the kubeconfig or the service account",
            ErrorKind::Forbidden if message.contains("RBAC permissions not currently held") => {
                "; nobody may hand out a right that they lack, so declare the same for the operator, or else \
                 `Access::<Role>::escalate()` to write the role and `Access::<Role>::bind()` to bind it"
            }
            ErrorKind::Forbidden if message.contains(" cannot ") => {
                "; grant it with a Role or ClusterRole (an operator's `manifests` command prints what it needs)"
            }
            ErrorKind::UnknownKind => {
                "; the server does not serve this kind: install its CRD (for the operator's own, pass --install-crds)"
            }
            ErrorKind::FieldConflict => "; leave the field out, or take it with `.force(true)`",
            _ => "",
        };
        let retry_after = self.retry_after.or(details.retry_after_seconds).map(Duration::from_secs);
        let retry_after = retry_after.map(|delay| delay.min(LONGEST_RETRY_AFTER));
        let causes =
            if self.holds_secrets { details.causes.into_iter().map(without_value).collect() } else { details.causes };
        Error::from_server(
            kind,
            format!("{message} (HTTP {code}){remedy}"),
            ServerFault { code, retry_after, causes, denied },
        )
    }

    /// Whether this 5xx certainly changed nothing. Admission comes before storage, and a server that is shutting down
    /// turns a request away before any handler has seen it.
    pub fn came_before_storage(&self) -> bool {
        self.status().is_some_and(|status| {
            status.message.contains("failed calling webhook") || status.message == "apiserver is shutting down"
        })
    }

    fn status(&self) -> Option<Status> {
        match self.encoding {
            Encoding::Json => serde_json::from_slice(self.body).ok(),
            Encoding::Protobuf => {
                let options =
                    Options { api_version: "v1", kind: "Status", managed_fields: false, metadata_only: false };
                let bytes = Envelope::open(self.body).ok()?.object;
                Status::deserialize(Message::find("v1", "Status")?.deserializer(bytes, options)).ok()
            }
        }
    }
}

fn classify(code: u16, status: &Status, details: &Details) -> ErrorKind {
    // The server answers 500 to a body that does not fit the schema or etcd. No retry will help.
    const PERMANENT: [&str; 9] = [
        "more than one PodDisruptionBudget",
        "failed to create typed patch object",
        "field not declared in schema",
        "failed to convert new object",
        "quantities must match",
        "does not contain declared merge key",
        "unknown patch type",
        "request is too large",
        "larger than max",
    ];
    let causes = || details.causes.iter();
    match code {
        401 => ErrorKind::Unauthorized,
        403 => ErrorKind::Forbidden,
        404 if status.is_denial() => ErrorKind::Invalid,
        404 if details.name.is_empty() => ErrorKind::UnknownKind,
        404 => ErrorKind::NotFound,
        409 if status.reason == "AlreadyExists" => ErrorKind::AlreadyExists,
        409 if causes().any(|cause| cause.reason == "FieldManagerConflict") => ErrorKind::FieldConflict,
        409 => ErrorKind::Conflict,
        410 => ErrorKind::Expired,
        // A patch that carries the UID of a predecessor looks like an attempt to change the UID.
        422 if causes().any(|cause| cause.field == "metadata.uid") => ErrorKind::Conflict,
        408 | 504 => ErrorKind::Timeout,
        // It is an answer, which no quick retry will change.
        429 if causes().any(|cause| cause.reason == BUDGET_CAUSE) => ErrorKind::Forbidden,
        429 => ErrorKind::Unavailable,
        400..500 => ErrorKind::Invalid,
        500 if PERMANENT.iter().any(|text| status.message.contains(text)) => ErrorKind::Invalid,
        _ => ErrorKind::Unavailable,
    }
}

/// The server quotes what it refuses, sometimes the whole object.
fn without_values(details: &Details) -> String {
    let causes = details.causes.iter().filter(|cause| !cause.field.is_empty());
    let causes =
        causes.map(|it| format!(", {}: {}", it.field, if quotes_no_value(it) { &it.message } else { &it.reason }));
    clip(
        format!("the server's message is withheld because it may quote the Secret{}", causes.collect::<String>()),
        2000,
    )
}

fn quotes_no_value(cause: &FieldFault) -> bool {
    ["FieldValueForbidden", "FieldValueRequired", "FieldValueTooLong"].contains(&&*cause.reason)
        || cause.field.starts_with("metadata.name")
        || cause.field.starts_with("metadata.labels")
}

/// A webhook chooses its own reasons and words, so none of a message is kept.
fn without_value(mut cause: FieldFault) -> FieldFault {
    cause.message = if says_immutable(&cause.message) { "field is immutable" } else { "" }.into();
    cause
}
