use super::{
    inbox::{Inbox, Message},
    runner::Runner,
};
use evenkeel_core::scheduler::Scheduler;
use std::sync::Arc;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// Looks at one controller from outside. Questions join its inbox, so each answer is of one moment, and needs no lock.
#[derive(Clone)]
pub(crate) struct Inspector {
    pub runner: Arc<Runner>,
    pub(super) inbox: Arc<Inbox>,
    /// Cancelled when the driver begins to read its inbox.
    pub(super) at_work: CancellationToken,
}

impl Inspector {
    pub fn follow_buckets(&self) {
        self.inbox.send(Message::Resharded);
    }

    pub fn wake_all(&self, news: &Arc<str>) {
        if self.at_work.is_cancelled() {
            self.inbox.send(Message::State(None, news.clone()));
        }
    }

    /// `None` while the controller waits for its caches or for the Lease, and once it has stopped.
    #[cfg_attr(not(feature = "servers"), expect(dead_code, reason = "only the debug page looks inside"))]
    pub async fn ask<T: Send + 'static>(&self, question: impl FnOnce(&Scheduler) -> T + Send + 'static) -> Option<T> {
        self.at_work.is_cancelled().then_some(())?;
        let (reply, answer) = oneshot::channel();
        self.inbox.send(Message::Inspect(Box::new(move |scheduler| drop(reply.send(question(scheduler))))));
        answer.await.ok()
    }
}
