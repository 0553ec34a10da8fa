//! Deleting children by label, for which there is no garbage collector.
//!
//! Their primary's finalizer waits for that. One can still be left without an owner, by a request that lands late or a
//! finalizer that somebody removes. Such a stray is deleted when the cache shows it.

use super::checked::CheckedController;
use crate::{
    client::{scope::Scope, state::CacheUse, target::Target},
    cluster::{
        discovery,
        server::{self, Fetch},
    },
    env::{self, Happening},
    model::{CacheSpec, ErrorKind, Freshness, HashSet, Key, Kind, Result, Shape, backoff::PERSISTENT},
};
use evenkeel_core::{
    object::Record,
    reflector::Mirror,
    store::Query,
    write::{Marks, Preconditions, Propagation, child_scopes, children_finalizer, labelled_for},
};
use parking_lot::Mutex;
use std::{collections::VecDeque, sync::Arc};
use tokio::sync::Notify;

/// Deletes the children of a terminating primary, and then lets it go.
pub(super) async fn release_primary(controller: &CheckedController, target: &Target, primary: &Record) -> Result<()> {
    let CheckedController { kind, manager, needs, .. } = controller;
    let finalizer = children_finalizer(manager);
    if !primary.has_finalizer(kind, &finalizer) {
        return Ok(());
    }
    let labels = labelled_for(Some(primary.uid()))?;
    for list in child_scopes(primary, kind, manager, &needs.by_label)?.iter().flat_map(|scope| scope.lists()) {
        let list = CacheSpec { labels: labels.clone(), ..list };
        delete_children(&target.scope, &list, primary.uid()).await.map_err(|error| {
            error.during(format_args!(
                "cannot delete the children that the annotation {finalizer} tells of (remove it to give up on a place \
                 that the operator no longer serves)"
            ))
        })?;
    }
    target.writer().release(&finalizer, primary.uid()).await
}

/// The list is live, since no later run will mend what a lagging cache has missed.
async fn delete_children(scope: &Scope, list: &CacheSpec, owner_uid: &str) -> Result<()> {
    let (transport, kind) = (scope.transport(), &list.kind);
    let shows_none = |used: &CacheUse| used.cache.feeds(None).all(|feed| feed.read(Mirror::is_empty));
    let found = match server::list(transport, list, &Freshness::Latest).await {
        Err(error) if error.is(ErrorKind::UnknownKind) => {
            let is_empty = scope.client.cache_of(kind).is_some_and(shows_none);
            return if discovery::served(transport, kind).await.proves_gone(is_empty) { Ok(()) } else { Err(error) };
        }
        listed => listed?.records,
    };
    for child in found.iter().filter(|child| !child.terminating) {
        if Marks::on(child, kind, &scope.client.manager)?.proven_uid.is_some_and(|uid| uid == owner_uid) {
            delete(scope, kind, child).await?;
        }
    }
    Ok(())
}

/// Only this very version: at another, the object may be somebody else's.
async fn delete(scope: &Scope, kind: &Kind, child: &Record) -> Result<()> {
    let target = Target::new(scope.clone(), kind.clone(), child.key.clone());
    target.writer().delete(Preconditions::of(child), Propagation::Background).await.map(drop)
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Suspect {
    Child(Kind, Key),
    /// Those that claim the owner with this UID, or any.
    ChildrenOf(Option<String>),
}

/// The objects that may be strays. Each waits once, so there are no more than the caches have shown.
pub(super) struct Strays {
    scope: Scope,
    owners: Kind,
    kinds: Vec<Kind>,
    waiting: Mutex<(VecDeque<Suspect>, HashSet<Suspect>)>,
    reported: Notify,
}

impl Strays {
    pub fn new(scope: Scope, controller: &CheckedController) -> Self {
        let kinds = controller.needs.by_label.iter().map(|scope| scope.kind()).collect();
        Self { scope, owners: controller.kind.clone(), kinds, waiting: Mutex::default(), reported: Notify::new() }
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
                    self.scope.transport().telemetry.emit(Happening::Setback { error: &error, outcome });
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
        for cache in self.kinds.iter().filter_map(|kind| self.scope.client.cache_of(kind)).map(|used| &used.cache) {
            for feed in cache.feeds(None) {
                let children = feed.reader().list(&query).await?;
                children.iter().for_each(|child| self.suspect(Suspect::Child(cache.kind().clone(), child.key.clone())));
            }
        }
        Ok(())
    }

    async fn delete_if_stray(&self, kind: &Kind, key: &Key) -> Result<()> {
        let child = self.scope.read(kind, key, &Freshness::Cached, Shape::Metadata).await?;
        let Some(child) = child.filter(|child| !child.terminating) else { return Ok(()) };
        let Marks { owner: Some(owner), proven_uid: Some(uid) } = Marks::on(&child, kind, &self.scope.client.manager)?
        else {
            return Ok(());
        };
        let Some(key) = self.owners.locate(owner.key(), None).ok().filter(|_| owner.is_of(&self.owners)) else {
            return Ok(());
        };
        let is_owner = |found: Option<Arc<Record>>| found.is_some_and(|found| found.uid() == uid);
        if is_owner(self.scope.client.cache_of(&self.owners).and_then(|used| used.cache.shown(&key))) {
            return Ok(());
        }
        // The owner may be outside the cache's selectors, or ahead of its watch.
        let fetch = Fetch { shape: Shape::Metadata, ..Fetch::latest(&self.owners, &key) };
        match fetch.from(self.scope.transport()).await.map(is_owner) {
            Ok(false) => delete(&self.scope, kind, &child).await,
            // It is in a namespace that some other instance of the operator serves.
            Err(error) if error.is(ErrorKind::Forbidden) => Ok(()),
            other => other.map(drop),
        }
    }
}
