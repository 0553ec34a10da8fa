//! Turns what happens to caches, and what runs ask for, into messages to a controller's driver.

use super::inbox::{Inbox, Message};
use crate::{
    client::demand::Audience,
    cluster::{Cache, Listener},
    model::{CacheId, FeedId, HashMap, Key, Kind},
};
use evenkeel_core::{demand::Standing, reflector::Mirror, store::Step, tracker::News};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::oneshot;

/// Passes one cache's steps on.
pub(super) struct Relay {
    cache: CacheId,
    kind: Kind,
    inbox: Arc<Inbox>,
    /// Only for a cache that a run has started, with the id of its state.
    standings: Option<(CacheId, Mutex<HashMap<FeedId, Standing>>)>,
}

impl Relay {
    pub fn new(cache: &Cache, inbox: Arc<Inbox>) -> Self {
        Self { cache: cache.id, kind: cache.kind().clone(), inbox, standings: None }
    }
}

impl Listener for Relay {
    fn changed(&self, step: &Step) {
        self.inbox.send_step(Arc::new(News { cache: self.cache, kind: self.kind.clone(), step: step.clone() }));
    }

    fn health_changed(&self, feed: FeedId, mirror: &Mirror) {
        let Some((state, standings)) = &self.standings else { return };
        let standing = Standing::of(mirror);
        let before = standing.is_settled().then(|| standings.lock().insert(feed, standing)).flatten();
        if before.is_some_and(|before| before != standing) {
            let change = if standing == Standing::Ready { "works again" } else { "has failed" };
            self.inbox.send(Message::State(Some(*state), format!("the watch `{}` {change}", mirror.spec).into()));
        }
    }

    fn rescoped(&self) {
        self.inbox.send(Message::Rescoped(self.cache));
    }

    fn left(&self, step: &Step) {
        self.changed(step);
    }
}

pub(super) struct ToDriver(pub Arc<Inbox>);

impl Audience for ToDriver {
    fn relay(&self, cache: &Cache, state: CacheId) -> Arc<dyn Listener> {
        Arc::new(Relay { standings: Some((state, Mutex::default())), ..Relay::new(cache, self.0.clone()) })
    }

    fn state_changed(&self, id: CacheId, news: Arc<str>) {
        self.0.send(Message::State(Some(id), news));
    }

    fn step_aside(&self, primary: &Key) {
        self.0.send(Message::SteppedAside(primary.clone()));
    }

    fn come_back(&self, primary: &Key) -> oneshot::Receiver<()> {
        let (grant, worker) = oneshot::channel();
        self.0.send(Message::CameBack(primary.clone(), grant));
        worker
    }
}
