//! A controller that joins a running operator.

use crate::{
    client::{remote::Remote, venue::Venue},
    controller::checked::CheckedController,
    model::{Call, Result},
};
use std::{fmt, sync::Arc};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// A controller from [`Handle::add`](crate::Handle::add). Dropping this does not remove it.
#[derive(Clone)]
pub struct Added {
    pub(super) name: Arc<str>,
    pub(super) stop: CancellationToken,
    pub(super) ended: CancellationToken,
}

impl Added {
    /// Begins to stop the controller, at once. Await it to know that it has gone and its name is free, but not in one of
    /// its own runs.
    ///
    /// Runs under way have the shutdown grace to finish. Then its metrics go, and the watches that nobody else uses. Its
    /// finalizers and children stay.
    pub fn remove(&self) -> Call<()> {
        self.stop.cancel();
        let ended = self.ended.clone();
        Call::new(async move {
            ended.cancelled().await;
            Ok(())
        })
    }
}

impl fmt::Debug for Added {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Added").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What a handle asks of the supervisor.
pub(super) struct Addition {
    pub controller: CheckedController,
    /// `None` is at home, under the operator's own identity.
    pub abroad: Option<(Remote, Venue)>,
    pub reply: oneshot::Sender<Result<Added>>,
}
