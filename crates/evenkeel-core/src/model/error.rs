use serde::Deserialize;
use std::{fmt, sync::Arc, time::Duration};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The text names the object, the cause and the remedy, and passes the server's message on.
///
/// Match on [`Error::kind`]; the text may change between releases. It never holds a value from a Secret.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    code: Option<u16>,
    retry_after: Option<Duration>,
    causes: Vec<FieldFault>,
    denied: bool,
}

/// One of the server's reasons for a refusal, from [`Error::causes`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FieldFault {
    /// Its class, such as `FieldValueInvalid`, `FieldValueForbidden` or `FieldManagerConflict`.
    pub reason: String,
    /// The server's words. For a Secret, those that might quote a value are left out.
    pub message: String,
    /// Such as `spec.ports[0].name`. It is empty if the cause is not one field.
    pub field: String,
}

/// A refusal by the server, beside its text.
pub struct ServerFault {
    pub code: u16,
    pub retry_after: Option<Duration>,
    pub causes: Vec<FieldFault>,
    /// Admission refused it, and chose the status code. That code says nothing of the object.
    pub denied: bool,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A write's object, or its namespace, does not exist. A `get` answers `None` instead.
    NotFound,
    /// A create met an object of the same name.
    AlreadyExists,
    /// The object changed, went or was replaced since it was seen.
    Conflict,
    /// An apply that was not forced met a field that another manager owns.
    FieldConflict,
    /// `own` met an object that this owner does not control.
    NotOwned,
    /// A name, selector or object is malformed, or the server refused its content.
    Invalid,
    /// The server did not accept the credentials, even after they were read again.
    Unauthorized,
    /// The identity lacks a permission, or admission refused the request.
    Forbidden,
    /// The server does not serve this kind. Usually its CRD is missing.
    UnknownKind,
    /// The controller or client did not declare this use of the kind.
    Undeclared,
    /// A cached read asked for a namespace that the cache does not cover.
    NotCached,
    /// A cache has not loaded, so it cannot tell what exists.
    NotSynced,
    /// An object exists, but does not fit the Rust type.
    Undecodable,
    /// The program used evenkeel in a way that can never work.
    Misuse,
    /// A `Context` was used after its run had ended.
    RunEnded,
    /// A deadline passed.
    Timeout,
    /// The server could not be reached, is overloaded, or failed.
    Unavailable,
    /// A write was sent and its response was lost. It may or may not have taken effect.
    OutcomeUnknown,
    /// The server no longer has the version that was asked for.
    Expired,
    /// A kubeconfig, certificate, address or setting cannot be used.
    Config,
    /// This process has lost its Lease.
    NotLeader,
    /// A background task failed or panicked.
    TaskFailed,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details { kind, message, code: None, retry_after: None, causes: Vec::new(), denied: false }))
    }

    #[doc(hidden)]
    pub fn from_server(kind: ErrorKind, message: String, fault: ServerFault) -> Self {
        let ServerFault { code, retry_after, causes, denied } = fault;
        Self(Arc::new(Details { kind, message, code: Some(code), retry_after, causes, denied }))
    }

    #[doc(hidden)]
    pub fn misuse(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Misuse, message)
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    #[doc(hidden)]
    pub fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// Puts what was being done in front of the message.
    #[doc(hidden)]
    pub fn during(mut self, action: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{action}: {}", details.message);
        self
    }

    #[doc(hidden)]
    pub fn with_remedy(mut self, remedy: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{}; {remedy}", details.message);
        self
    }

    #[doc(hidden)]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    #[doc(hidden)]
    pub fn is(&self, kind: ErrorKind) -> bool {
        self.0.kind == kind
    }

    /// Whether the object has moved on from the condition of a write, so that a fresh look may help.
    #[doc(hidden)]
    pub fn is_stale(&self) -> bool {
        self.is(ErrorKind::Conflict) && !self.is_denial()
    }

    /// Whether an admission webhook has refused the request.
    pub(crate) fn is_denial(&self) -> bool {
        self.0.denied
    }

    /// Whether the same request may succeed later, with nothing changed on our side.
    #[doc(hidden)]
    pub fn is_passing(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::Expired)
    }

    /// The causes that the server gave, as data. Most refusals of an object's content have one for each faulty field.
    pub fn causes(&self) -> &[FieldFault] {
        &self.0.causes
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The HTTP status, if the error came from the server.
    pub fn code(&self) -> Option<u16> {
        self.0.code
    }

    /// How long the server asked its clients to wait, if it did.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}

/// An error and its sources on one line, without the parts that an outer message repeats.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()).take(16) {
        let cause = source.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Shortens `text` to at most `limit` bytes, and marks the cut.
pub fn clip(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(3)));
        text.push_str("...");
    }
    text
}
