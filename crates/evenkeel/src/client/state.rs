//! What one client or controller reads from, and writes as.

use crate::{
    cluster::{Cache, Connection, feed::Feed, remote::RemoteLink, watch::CheckedWatch},
    env,
    model::{CacheId, Error, Key, Kind, Result, upstream::kube},
    wire::kube_client::kube_client,
};
use evenkeel_core::{election::Fence, object::Record, plan::Draft, reflector::Mirror, write::ChildScope};
use futures_util::future::join_all;
use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Instant,
};

pub(crate) struct ClientState {
    pub connection: Arc<Connection>,
    pub manager: String,
    pub caches: Vec<CacheUse>,
    /// Where a controller has declared that it may have children by label.
    pub by_label: Vec<ChildScope>,
    pub any_kind: Option<AnyKind>,
    /// The operator's namespaces, if it does not serve all.
    pub served: Option<Arc<BTreeSet<String>>>,
    /// Webhooks and tasks must not wait for caches, which may be waiting for them.
    pub live_until_synced: bool,
    pub fence: Option<Arc<Fence>>,
    /// That of the run which has given it out, in a plan.
    pub draft: Option<Arc<Draft>>,
    kube: OnceLock<kube::Client>,
    /// Only its probes can end an outage of the connection.
    _link: Option<Arc<RemoteLink>>,
    /// Those of `served` that it cannot start without.
    required: Arc<BTreeSet<String>>,
    /// Caches that it does not read, and keeps running for others who come and go.
    lent: Mutex<Vec<Arc<Cache>>>,
}

/// What a reader's declarations come to, as far as that depends on the operator's namespaces.
#[derive(Default)]
pub(crate) struct Layout {
    pub watches: Vec<CheckedWatch>,
    pub by_label: Vec<ChildScope>,
    pub any_kind: Option<AnyKind>,
}

impl Layout {
    pub fn of(watches: Vec<CheckedWatch>) -> Self {
        Self { watches, ..Self::default() }
    }
}

/// The namespaces in which runs may use any kind. `None` is all.
#[derive(Clone)]
pub(crate) struct AnyKind {
    pub watched: Option<BTreeSet<String>>,
    /// Those that the rights reach, which primaries record.
    pub allowed: Option<BTreeSet<String>>,
}

/// A shared cache, with what one reader declared of it.
#[derive(Clone)]
pub(crate) struct CacheUse {
    pub cache: Arc<Cache>,
    pub watch: CheckedWatch,
    /// The relist that each feed owes this reader, if it had started with a first list that was not fresh enough.
    relists: Vec<u64>,
}

impl CacheUse {
    /// For an object that the server has not judged.
    pub fn may_select(&self, record: &Record) -> bool {
        record.is_selected_by(&self.cache.spec.in_any_namespace()) != Some(false)
    }

    /// Whether an object of this name is read as if its kind had no cache.
    #[inline]
    pub fn leaves_out(&self, key: &Key) -> bool {
        self.watch.is_by_names && self.cache.feed(key).is_none_or(|feed| !feed.spec.admits(key, |_| None))
    }
}

impl ClientState {
    /// It has no caches.
    pub fn new(connection: &Arc<Connection>, manager: String) -> Self {
        let (caches, by_label, any_kind, served, fence, kube, lent, _link, required) = Default::default();
        let connection = connection.clone();
        Self {
            connection,
            manager,
            caches,
            by_label,
            any_kind,
            served,
            live_until_synced: false,
            fence,
            draft: None,
            kube,
            lent,
            _link,
            required,
        }
    }

    /// The same writer there, with no caches.
    pub fn in_cluster(&self, connection: &Arc<Connection>) -> Self {
        Self::new(connection, self.manager.clone()).behind(self.fence.clone())
    }

    /// The same reader with these caches. Each takes the place of the one that it has of that kind.
    pub fn laid_out(&self, Layout { watches, by_label, any_kind }: Layout) -> Self {
        let take_up = |watch: CheckedWatch| match self.cache_of(&watch.spec.kind) {
            Some(present) if present.cache.spec == watch.spec => present.clone(),
            present => {
                let (cache, relists) = self.connection.use_cache(&watch, present.map(|used| &*used.cache));
                CacheUse { cache, watch, relists }
            }
        };
        let (caches, live_until_synced) = (watches.into_iter().map(take_up).collect(), self.live_until_synced);
        Self { caches, by_label, any_kind, live_until_synced, ..self.in_cluster(&self.connection) }
            .requiring(&self.required)
    }

    pub fn serving(self, namespaces: &Arc<BTreeSet<String>>) -> Self {
        Self { served: Some(namespaces.clone()), ..self }
    }

    pub fn keeping(self, link: Option<Arc<RemoteLink>>) -> Self {
        Self { _link: link, ..self }
    }

    pub fn requiring(self, namespaces: &Arc<BTreeSet<String>>) -> Self {
        Self { required: namespaces.clone(), ..self }
    }

    /// A namespace that has come by a selector or from code holds up no other. Reads that need it fail.
    pub fn does_without(&self, mirror: &Mirror) -> bool {
        let is_spare =
            |name| self.served.as_ref().is_some_and(|all| all.contains(name)) && !self.required.contains(name);
        !mirror.health.has_listed && mirror.health.error.is_some() && mirror.spec.namespace().is_some_and(is_spare)
    }

    pub fn behind(self, fence: Option<Arc<Fence>>) -> Self {
        Self { fence, ..self }
    }

    pub fn drafting(self, draft: Option<Arc<Draft>>) -> Self {
        Self { draft, ..self }
    }

    pub fn reading_live_until_synced(self) -> Self {
        Self { live_until_synced: true, ..self }
    }

    pub fn cache_of(&self, kind: &Kind) -> Option<&CacheUse> {
        self.caches.iter().find(|used| used.cache.kind().same_endpoint(kind))
    }

    /// The same caches, behind another fence.
    pub fn refenced(&self, fence: Option<Arc<Fence>>) -> Self {
        let Self { caches, by_label, any_kind, served, live_until_synced, required, .. } = self;
        let (caches, by_label, any_kind, served) = (caches.clone(), by_label.clone(), any_kind.clone(), served.clone());
        let bare = self.in_cluster(&self.connection).requiring(required).behind(fence);
        Self { caches, by_label, any_kind, served, live_until_synced: *live_until_synced, ..bare }
    }

    pub fn feeds(&self) -> impl Iterator<Item = (&CacheUse, &Feed)> {
        self.caches.iter().flat_map(|used| used.cache.feeds(None).map(move |feed| (used, feed)))
    }

    pub fn cache_by_id(&self, id: CacheId) -> Option<&Arc<Cache>> {
        self.caches.iter().map(|used| &used.cache).find(|cache| cache.id == id)
    }

    pub fn cache_for(&self, kind: &Kind, key: &Key) -> Option<&CacheUse> {
        self.cache_of(kind).filter(|used| !used.leaves_out(key))
    }

    /// Keeps another's caches running for as long as this lives.
    pub fn keep_caches_of(&self, other: &Self) {
        let mut lent = self.lent.lock();
        for used in &other.caches {
            if !lent.iter().any(|cache| cache.id == used.cache.id) {
                lent.push(used.cache.clone());
            }
        }
    }

    pub fn kube(&self) -> kube::Client {
        let make = || {
            let _runtime = self.connection.runtime.enter();
            kube_client(self.connection.transport.clone(), self.fence.clone(), self.draft.clone())
        };
        self.kube.get_or_init(make).clone()
    }

    /// Fails if its writes would be refused.
    pub fn check_fence(&self) -> Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| fence.check(env::now()))
    }

    /// Starts the watches that do not run yet.
    pub fn start(&self) {
        self.caches.iter().for_each(|used| self.connection.start(&used.cache));
    }

    /// Waits until every watch is established. For an optional kind, a failed attempt will do.
    pub async fn synced(&self) -> Result<()> {
        self.start();
        // One after the other, since a thousand waits at once would each take room.
        let deadline = env::now() + self.connection.sync_timeout;
        for used in &self.caches {
            for (feed, relist) in used.cache.feeds(None).zip(&used.relists) {
                let is_settled = |mirror @ Mirror { health, .. }: &Mirror| {
                    (health.established && health.relists.met >= *relist)
                        || self.does_without(mirror)
                        || (used.watch.optional && health.error.is_some())
                };
                self.wait_for(used, feed, deadline, is_settled).await?;
            }
        }
        Ok(())
    }

    /// Brings every cache up to what the cluster holds now.
    pub async fn resync(&self) -> Result<()> {
        self.start();
        let deadline = env::now() + self.connection.sync_timeout;
        let waits = self.caches.iter().flat_map(|used| {
            used.cache.feeds(None).map(move |feed| {
                let wanted = feed.update(|mirror| mirror.health.request_relist());
                self.wait_for(used, feed, deadline, move |Mirror { health, .. }| {
                    health.relists.met >= wanted || (used.watch.optional && health.has_tried_relist(wanted))
                })
            })
        });
        join_all(waits).await.into_iter().collect()
    }

    async fn wait_for(
        &self,
        used: &CacheUse,
        feed: &Feed,
        deadline: Instant,
        holds: impl Fn(&Mirror) -> bool,
    ) -> Result<()> {
        let limit = self.connection.sync_timeout;
        if feed.wait_until(deadline.saturating_duration_since(env::now()), holds).await {
            return Ok(());
        }
        Err(feed
            .read(|mirror| mirror.health.not_synced(&used.cache.spec))
            .during(format_args!("gave up after {limit:?}")))
    }

    /// What keeps its required caches from being ready.
    #[cfg(feature = "servers")]
    pub fn obstacles(&self) -> impl Iterator<Item = Error> {
        self.caches.iter().filter(|used| !used.watch.optional).filter_map(|CacheUse { cache, .. }| {
            let obstacle = |it: &Mirror| {
                (!it.health.established || it.fails_to_catch_up()).then(|| it.health.not_synced(&cache.spec))
            };
            cache.feeds(None).find_map(|feed| feed.read(obstacle))
        })
    }
}

pub(crate) fn check_manager(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > 128 || name.chars().any(char::is_control) {
        return Err(Error::misuse(format!("{name:?} cannot be a field manager; use 1 to 128 printable characters")));
    }
    Ok(())
}
