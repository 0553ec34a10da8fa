use std::fmt;

/// Why a call failed: the object, the cause and, where there is one, the remedy.
///
/// `Debug` prints the same text as `Display`, so `unwrap` and `?` in a test give a readable failure. The text holds
/// every underlying cause and no token. Its wording may change.
pub struct Error(String);

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// For what was asked of a simulation, and only a real cluster has.
    pub(crate) fn not_simulated(what: &str) -> Self {
        Self(format!("a simulation has no {what}: use a real cluster, outside `simulate`"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

pub(crate) trait Context<T> {
    /// Turns a failure into "cannot `action`: cause: its cause".
    fn or_cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn or_cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let mut message = format!("cannot {action}: {error}");
            for cause in std::iter::successors(error.source(), |cause| cause.source()) {
                let cause = cause.to_string();
                // Many errors already print their source.
                if !message.contains(&cause) {
                    message = format!("{message}: {cause}");
                }
            }
            Error(message)
        })
    }
}
