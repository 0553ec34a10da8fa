//! What a reconciler and a finalizer return.

use crate::model::{backoff::FOREVER, error::chain};
use std::{error::Error, fmt, time::Duration};

type BoxError = Box<dyn Error + Send + Sync>;

/// When to run again, apart from the changes that wake an object by themselves.
///
/// Each run's `Action` replaces the one before it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(super) delay: Option<Duration>,
}

impl Action {
    /// Only when something that this run read, or that the object owns, changes.
    pub fn done() -> Self {
        Self { delay: None }
    }

    /// At once, behind the objects that are already waiting.
    pub fn again() -> Self {
        Self::after(Duration::ZERO)
    }

    /// After `delay`, or sooner if something changes. For what no watch can see, such as an outside service.
    pub fn after(delay: Duration) -> Self {
        Self { delay: Some(delay.min(FOREVER)) }
    }
}

/// Whether a finalizer's work is over.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Cleanup {
    pub(super) pending: Option<Action>,
}

impl Cleanup {
    /// The finalizer is removed.
    pub fn finished() -> Self {
        Self { pending: None }
    }

    /// The finalizer stays, and the cleanup is called again as `next` says.
    pub fn pending(next: Action) -> Self {
        Self { pending: Some(next) }
    }
}

/// Why a run, a task or a webhook failed. `?` makes one from any error, `anyhow`'s too, and `.into()` from a string.
///
/// A failed run is logged, reported in a Warning Event on its object, and retried with backoff. So keep secrets out
/// of the text. One that fails with a [`Conflict`](crate::ErrorKind::Conflict) is repeated quietly.
///
/// It cannot implement [`std::error::Error`], because it converts from everything that does.
#[derive(Debug)]
pub struct Failure {
    error: Guarded,
    terminal: bool,
    pub(super) retry_after: Option<Duration>,
}

/// The user's error. evenkeel drops it in its own tasks, which a panic there must not end.
#[derive(Debug)]
struct Guarded(BoxError);

impl Guarded {
    fn take(&mut self) -> BoxError {
        std::mem::replace(&mut self.0, Box::new(fmt::Error))
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _ = crate::model::panic::contain(|| drop(self.take()));
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let retry_after = error.downcast_ref().and_then(crate::model::Error::retry_after);
        Self { error: Guarded(error), terminal: false, retry_after }
    }
}

impl Failure {
    /// A failure that no retry can mend. The object runs again only when something that it read changes.
    pub fn terminal(error: impl Into<Failure>) -> Self {
        Self { terminal: true, ..error.into() }
    }

    /// Retries after this delay in place of the backoff. A terminal failure is still not retried.
    #[must_use]
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay.min(FOREVER)), ..self }
    }

    /// Whether it was made by [`Failure::terminal`].
    pub fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// The error, for `downcast_ref`.
    pub fn error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.error.0
    }

    /// The error.
    pub fn into_error(mut self) -> BoxError {
        self.error.take()
    }
}

/// The error and its sources, on one line.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&chain(&*self.error.0))
    }
}
