//! A write runs on a task of its own, so that the caches hear of its response even if the caller has gone.

use super::target::Target;
use crate::{
    env,
    model::{Call, Error, ErrorKind, Result, panic::contain_async},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Is called however the future that holds it ends.
struct OnEnd<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnEnd<F> {
    fn drop(&mut self) {
        self.0();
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
        let author = target.scope.author().filter(|_| !target.key.name().is_empty());
        let (place, earlier) = connection.writes.lock().join(address.clone(), author, ended.clone());
        let (callers_connection, callers_place, callers_run) = (connection.clone(), place.clone(), run.clone());
        let _abandons = OnEnd(move || {
            let is_under_way = callers_connection.writes.lock().abandon(&callers_place);
            if let Some(run) = callers_run.as_ref().filter(|_| is_under_way) {
                run.journal.give_up_on(address.clone());
            }
        });
        let leaves = (OnEnd(move || connection.writes.lock().leave(&place)), ended.drop_guard());
        let abroad = target.scope.venue.is_some().then(|| target.scope.clone());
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
        let task = env::on_behalf_of(env::sender(), task);
        let task = env::spawn(task.in_current_span());
        let ended = async { task.await.map_err(|error| unknown(error.to_string()))?.map_err(unknown)? };
        match abroad {
            Some(scope) => Box::pin(scope.patiently(ended)).await,
            None => ended.await,
        }
    })
}
