use super::{driver, feed::Feed, watch::CheckedWatch};
use crate::env::Background;
use parking_lot::Mutex;
use std::{ops::Deref, sync::Arc};
use tokio_util::sync::CancellationToken;

/// A feed as its users hold it. Its watch stops when the last of them lets go.
pub(crate) struct SharedFeed {
    feed: Arc<Feed>,
    stop: CancellationToken,
    started: Mutex<bool>,
}

impl SharedFeed {
    pub(super) fn new(feed: Feed) -> Self {
        Self { feed: Arc::new(feed), stop: CancellationToken::new(), started: Mutex::new(false) }
    }

    /// Takes in one more user's settings. Returns the relist that it must wait for, or 0 if the first list will do.
    pub(super) fn admit(&self, watch: &CheckedWatch) -> u64 {
        let started = self.started.lock();
        self.feed.update(|mirror| {
            mirror.is_optional |= watch.optional;
            let asks_for_more = mirror.demand(&watch.first_list);
            if asks_for_more && *started { mirror.health.request_relist() } else { 0 }
        })
    }

    /// Starts the watch, unless it has been started before.
    pub(super) fn start(&self, background: &Background) {
        if !std::mem::replace(&mut *self.started.lock(), true) {
            background.spawn(self.stop.clone(), driver::run(self.feed.clone()));
        }
    }

    /// From now on, every read asks the server.
    pub(super) fn stop(&self) {
        self.stop.cancel();
        self.feed.update(|mirror| mirror.store.distrust());
    }
}

impl Deref for SharedFeed {
    type Target = Feed;

    #[inline]
    fn deref(&self) -> &Feed {
        &self.feed
    }
}

impl Drop for SharedFeed {
    fn drop(&mut self) {
        self.stop();
    }
}
