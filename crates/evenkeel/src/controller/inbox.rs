//! The messages to a controller's driver. One channel carries them all, because the tracker relies on their order.

use super::runner::Finished;
use crate::{
    cluster::{Cache, Listener},
    model::{CacheId, Key, Kind},
};
use evenkeel_core::{journal::Interest, scheduler::Scheduler, store::Step, tracker::News};
use std::sync::Arc;
use tokio::sync::mpsc;

pub(super) type Sender = mpsc::UnboundedSender<Message>;

pub(super) enum Message {
    Changed(Arc<News>),
    Asked(Key, Interest),
    Ended(Key, Box<Finished>),
    Inspect(Box<dyn FnOnce(&Scheduler) + Send>),
}

/// Passes one cache's steps on.
pub(super) struct Relay {
    cache: CacheId,
    kind: Kind,
    sender: Sender,
}

impl Relay {
    pub fn new(cache: &Cache, sender: Sender) -> Self {
        Self { cache: cache.id, kind: cache.kind().clone(), sender }
    }
}

impl Listener for Relay {
    fn changed(&self, step: &Step) {
        let news = News { cache: self.cache, kind: self.kind.clone(), step: step.clone() };
        let _ = self.sender.send(Message::Changed(Arc::new(news)));
    }
}
