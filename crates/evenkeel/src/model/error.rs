use std::{fmt, sync::Arc, time::Duration};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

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
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), code: None, retry_after: None }))
    }

    pub(crate) fn from_server(kind: ErrorKind, message: String, code: u16, retry_after: Option<Duration>) -> Self {
        Self(Arc::new(Details { kind, message, code: Some(code), retry_after }))
    }

    pub(crate) fn misuse(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Misuse, message)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn during(mut self, action: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{action}: {}", details.message);
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        self.0.kind == kind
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
pub(crate) fn chain(error: &(dyn std::error::Error + 'static)) -> String {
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
pub(crate) fn clip(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(3)));
        text.push_str("...");
    }
    text
}
