//! Ending on a signal.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

/// Does `work`, or gives `None` at Ctrl-C or SIGTERM. The work is then dropped, which ends all that it started.
pub async fn unless_signalled<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let listen = |kind| signal(kind).context("cannot handle signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    tokio::select! {
        // Ctrl-C also reaches cargo, whose end is then no failure.
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        result = work => return result.map(Some),
    }
    crate::ui::blank();
    crate::ui::done("Stopped and cleaned up");
    Ok(None)
}
