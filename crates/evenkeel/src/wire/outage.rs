//! The word that another cluster is down, which ends the program's requests to it at once.

use crate::{env::Signal, model::Error};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Outage {
    cause: Mutex<Option<Error>>,
    changed: Signal,
}

impl Outage {
    /// `None` ends it.
    pub fn declare(&self, cause: Option<Error>) {
        *self.cause.lock() = cause;
        self.changed.raise();
    }

    pub fn cause(&self) -> Option<Error> {
        self.cause.lock().clone()
    }

    /// Waits until there is one.
    pub async fn comes(&self) -> Error {
        let mut changes = self.changed.hearer();
        loop {
            if let Some(cause) = self.cause() {
                return cause;
            }
            changes.raised().await;
        }
    }
}
