use super::handle::Handle;
use crate::{
    controller::outcome::Failure,
    model::{Error, ErrorKind, Result, panic::contain_async},
};
use futures_util::{FutureExt, future::BoxFuture};
use std::pin::pin;

/// A background task of the user's.
pub(super) struct Task {
    name: String,
    pub needs_lease: bool,
    start: Box<dyn FnOnce(Handle) -> BoxFuture<'static, Result<(), Failure>> + Send>,
}

impl Task {
    pub fn new<Fut>(name: String, needs_lease: bool, task: impl FnOnce(Handle) -> Fut + Send + 'static) -> Self
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self { name, needs_lease, start: Box::new(|handle| task(handle).boxed()) }
    }

    /// `handle` must be the task's own.
    pub async fn run(self, handle: Handle) -> Result<()> {
        let Self { name, start, .. } = self;
        let mut task = pin!(contain_async(async { start(handle.clone()).await }));
        let result = match handle.process.stop.run_until_cancelled(&mut task).await {
            Some(result) => result,
            None if handle.heeds_stop() => task.await,
            // It would only use up the grace.
            None => return Ok(()),
        };
        let fault = match result {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(failure)) => format!("failed: {failure}"),
            Err(panic) => format!("panicked: {panic}"),
        };
        Err(Error::new(ErrorKind::TaskFailed, format!("the task {name:?} {fault}")))
    }
}
