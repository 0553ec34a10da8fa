//! Deleting children by label, for which there is no garbage collector.
//!
//! Their primary's finalizer waits for that. One can still be left without an owner, by a request that lands late or a
//! finalizer that somebody removes. Such a stray is deleted when the cache shows it.

use super::checked::CheckedController;
use crate::{
    client::{
        Client,
        leftovers::{delete, delete_children},
        target::Target,
    },
    cluster::server::Fetch,
    env::{self, Happening},
    model::{ErrorKind, Freshness, HashSet, Key, Kind, Result, Shape, backoff::PERSISTENT},
};
use evenkeel_core::{
    object::Record,
    store::Query,
    write::{Marks, children_finalizer, labelled_for},
};
use parking_lot::Mutex;
use std::{collections::VecDeque, sync::Arc};
use tokio::sync::Notify;

/// Deletes the children of a terminating primary, and then lets it go.
pub(super) async fn release_primary(target: &Target, primary: &Record) -> Result<()> {
    let finalizer = children_finalizer(&target.scope.client.manager);
    let Some(run) = target.scope.run.as_ref().filter(|_| primary.has_finalizer(&target.kind, &finalizer)) else {
        return Ok(());
    };
    delete_children(run, primary).await?;
    target.writer().release(&finalizer, primary.uid()).await
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Suspect {
    Child(Kind, Key),
    /// Those that claim the owner with this UID, or any.
    ChildrenOf(Option<String>),
}

/// The objects that may be strays. Each waits once, so there are no more than the caches have shown.
pub(super) struct Strays {
    client: Client,
    owners: Kind,
    kinds: Vec<Kind>,
    waiting: Mutex<(VecDeque<Suspect>, HashSet<Suspect>)>,
    reported: Notify,
}

impl Strays {
    pub fn new(client: Client, controller: &CheckedController) -> Self {
        let kinds = controller.needs.by_label.iter().map(|scope| scope.kind()).collect();
        Self { client, owners: controller.kind.clone(), kinds, waiting: Mutex::default(), reported: Notify::new() }
    }

    pub fn may_be_of(&self, kind: &Kind) -> bool {
        self.kinds.iter().any(|known| known.same_endpoint(kind))
    }

    pub fn suspect(&self, suspect: Suspect) {
        let (queue, known) = &mut *self.waiting.lock();
        if !self.kinds.is_empty() && known.insert(suspect.clone()) {
            queue.push_back(suspect);
            self.reported.notify_one();
        }
    }

    fn next(&self) -> Option<Suspect> {
        let (queue, known) = &mut *self.waiting.lock();
        queue.pop_front().inspect(|suspect| _ = known.remove(suspect))
    }

    /// Never returns.
    pub async fn run(&self) {
        let mut failures = 0;
        loop {
            let Some(suspect) = self.next() else {
                self.reported.notified().await;
                continue;
            };
            let result = match &suspect {
                Suspect::Child(kind, key) => self.delete_if_stray(kind, key).await,
                Suspect::ChildrenOf(uid) => self.suspect_children_of(uid.as_deref()).await,
            };
            match result {
                Ok(()) => failures = 0,
                Err(error) => {
                    let outcome = "a child whose owner may have gone will be looked at again";
                    self.client.connection().telemetry().emit(Happening::Setback { error: &error, outcome });
                    self.suspect(suspect);
                    env::sleep(PERSISTENT.delay(failures, &mut env::random())).await;
                    failures = failures.saturating_add(1);
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn suspect_children_of(&self, uid: Option<&str>) -> Result<()> {
        let query = Query { labels: labelled_for(uid)?, ..Query::default() };
        let client = self.client.0.present();
        for cache in self.kinds.iter().filter_map(|kind| client.cache_of(kind)).map(|used| &used.cache) {
            for feed in cache.feeds(None) {
                let children = feed.reader().list(&query).await?;
                children.iter().for_each(|child| self.suspect(Suspect::Child(cache.kind().clone(), child.key.clone())));
            }
        }
        Ok(())
    }

    async fn delete_if_stray(&self, kind: &Kind, key: &Key) -> Result<()> {
        let scope = self.client.scope();
        let child = match scope.read(kind, key, &Freshness::Cached, Shape::Metadata).await {
            // Its namespace is no longer served.
            Err(error) if error.is(ErrorKind::NotCached) => None,
            child => child?,
        };
        let Some(child) = child.filter(|child| !child.terminating) else { return Ok(()) };
        let Marks { owner: Some(owner), proven_uid: Some(uid) } = Marks::on(&child, kind, &scope.client.manager)?
        else {
            return Ok(());
        };
        let Some(key) =
            self.owners.locate(owner.key(), None).ok().filter(|_| owner.is_of(&self.owners) && !owner.remote)
        else {
            return Ok(());
        };
        let is_owner = |found: Option<Arc<Record>>| found.is_some_and(|found| found.uid() == uid);
        if is_owner(scope.client.cache_of(&self.owners).and_then(|used| used.cache.shown(&key))) {
            return Ok(());
        }
        // The owner may be outside the cache's selectors, or ahead of its watch.
        let fetch = Fetch { shape: Shape::Metadata, ..Fetch::latest(&self.owners, &key) };
        match fetch.from(scope.transport()).await.map(is_owner) {
            Ok(false) => delete(&scope, kind, &child).await,
            // It is in a namespace that some other instance of the operator serves.
            Err(error) if error.is(ErrorKind::Forbidden) => Ok(()),
            other => other.map(drop),
        }
    }
}
