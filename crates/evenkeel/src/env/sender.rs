//! On whose behalf the present task makes its requests.

use evenkeel_core::traffic::Sender;

tokio::task_local! {
    static SENDER: Sender;
}

pub(crate) fn sender() -> Sender {
    SENDER.try_get().unwrap_or_default()
}

/// A task that `work` spawns does not inherit it.
pub(crate) fn on_behalf_of<F: Future>(sender: Sender, work: F) -> impl Future<Output = F::Output> {
    SENDER.scope(sender, work)
}
