use crate::{
    cluster::Connection,
    env::{self, Happening, sleep, timeout},
    model::{Error, ErrorKind, Result, backoff::Backoff},
};
use std::time::Duration;

/// Repeats a step of start-up until it works, for as long as a cache may take to sync. The first fault is logged at once.
pub(crate) async fn persist<T, Fut>(connection: &Connection, mut step: impl FnMut() -> Fut) -> Result<T>
where
    Fut: Future<Output = Result<T>>,
{
    const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), most: Duration::from_secs(5) };
    let (limit, mut last) = (connection.sync_timeout, None::<Error>);
    let attempts = async {
        let mut failures = 0;
        loop {
            let error = match step().await {
                Err(error) if !matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Config) => error,
                result => return result,
            };
            // A conflict is only another replica doing the same.
            if !error.is(ErrorKind::Conflict) && last.as_ref().is_none_or(|last| last.kind() != error.kind()) {
                connection.telemetry().emit(Happening::Setback { error: &error, outcome: "retrying" });
            }
            let delay = BACKOFF.delay(failures, &mut env::random()).max(error.retry_after().unwrap_or_default());
            (last, failures) = (Some(error), failures + 1);
            sleep(delay).await;
        }
    };
    timeout(limit, attempts).await.unwrap_or_else(|_| {
        let silence = || Error::new(ErrorKind::Timeout, "the API server did not answer; check the network");
        Err(last.unwrap_or_else(silence).during(format_args!("gave up after {limit:?}")))
    })
}
