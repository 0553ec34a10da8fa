//! A write runs on a task of its own, so that the caches hear of its response even if the caller has gone.

use super::target::Target;
use crate::{
    cluster::Connection,
    env,
    model::{Call, Error, ErrorKind, Result, panic::contain_async},
};
use evenkeel_core::write::Place;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Calls `end` with a write's place in its line, however the future that holds this ends.
struct OnEnd {
    connection: Arc<Connection>,
    place: Place,
    end: fn(&Connection, &Place),
}

impl Drop for OnEnd {
    fn drop(&mut self) {
        (self.end)(&self.connection, &self.place);
    }
}

/// The write takes its place among those to its key when the call is first polled.
pub(super) fn detach<T, Fut>(target: Target, write: impl FnOnce(Target) -> Fut + Send + 'static) -> Call<T>
where
    T: Send + 'static,
    Fut: Future<Output = Result<T>> + Send,
{
    Call::new(async move {
        let (run, connection) = (target.scope.run.clone(), target.scope.client.connection.clone());
        let keeps_the_run = run.as_ref().map(|run| run.begin_write()).transpose()?;
        let (address, ended) = (target.scope.address(&target.kind, &target.key), CancellationToken::new());
        // A name that is yet to be generated is nobody else's.
        let author = run.as_ref().map(|run| run.id).filter(|_| !target.key.name().is_empty());
        let (place, earlier) = connection.writes.lock().join(address, author, ended.clone());
        let on_end = |end| OnEnd { connection: connection.clone(), place: place.clone(), end };
        let _abandons = on_end(|connection, place| connection.writes.lock().abandon(place));
        let leaves = (on_end(|connection, place| connection.writes.lock().leave(place)), ended.drop_guard());
        let task = async move {
            let _until_it_ends = (leaves, keeps_the_run);
            for write in earlier.iter().filter(|_| !target.key.name().is_empty()) {
                write.cancelled().await;
            }
            let result = contain_async(Box::pin(write(target))).await;
            if let (Some(run), Ok(Err(error))) = (run, &result)
                && error.is_stale()
            {
                run.journal.report(|report| report.conflict = Some(error.clone()));
            }
            result
        };
        let unknown = |cause| Error::new(ErrorKind::OutcomeUnknown, format!("a write was cut short: {cause}"));
        env::spawn(task.in_current_span()).await.map_err(|error| unknown(error.to_string()))?.map_err(unknown)?
    })
}
