//! One cluster: the way to it, and its caches and feeds for as long as somebody uses them.

use super::{
    cache::Cache, cooling, decoder::Decoder, discovery::Schemas, feed::Feed, registry::Registry,
    shared_feed::SharedFeed, watch::CheckedWatch,
};
use crate::{
    env::{self, Background, Telemetry},
    model::{CacheId, CacheSpec, ClusterId, ClusterName, Destination, Error, Key, Kind, Result, backoff::FOREVER},
    wire::{
        config::ConfigSource,
        line::{Line, Login},
        transport::{DEFAULT_TIMEOUT, Transport},
    },
};
use evenkeel_core::{
    model::{destination::Reference, pacer::Rate},
    object::hot::HotSet,
    write::WriteOrder,
};
use parking_lot::Mutex;
use std::{
    sync::{Arc, Once},
    time::Duration,
};
use tokio_util::sync::CancellationToken;

const SYNC_TIMEOUT: Duration = Duration::from_secs(120);
/// Unless it is given a budget, the hot set may take one part in so many of the memory.
const HOT_SHARE: usize = 4;

/// What a connection is opened with.
#[derive(Clone)]
pub(crate) struct Connecting {
    pub source: ConfigSource,
    pub request_timeout: Duration,
    pub sync_timeout: Duration,
    pub hot_set_budget: Option<usize>,
    pub rate: Option<Rate>,
    /// For a plan.
    pub is_dry: bool,
}

impl Default for Connecting {
    fn default() -> Self {
        Self {
            source: ConfigSource::default(),
            request_timeout: DEFAULT_TIMEOUT,
            sync_timeout: SYNC_TIMEOUT,
            hot_set_budget: None,
            rate: None,
            is_dry: false,
        }
    }
}

/// One identity in one cluster.
pub(crate) struct Connection {
    pub id: ClusterId,
    /// `None` for the program's own cluster.
    name: Option<ClusterName>,
    /// The ServiceAccount that it impersonates. No other identity reads its caches.
    pub account: Option<Key>,
    pub transport: Arc<Transport>,
    pub sync_timeout: Duration,
    /// The runtime of the program, on which it was opened.
    pub runtime: tokio::runtime::Handle,

    // All the clusters of one client or operator share these.
    pub background: Arc<Background>,
    pub hot: Arc<HotSet>,
    /// It starts with the first watch.
    cooling: Arc<Once>,

    // All the identities in one cluster share these.
    pub schemas: Arc<Schemas>,
    /// Each token is cancelled when its write has ended.
    pub writes: Arc<Mutex<WriteOrder<CancellationToken>>>,
    registry: Arc<Mutex<Registry>>,
}

impl Connection {
    pub async fn open(settings: Connecting, telemetry: Telemetry) -> Result<Arc<Self>> {
        env::salt_hashes();
        settings.rate.map(|rate| rate.check("requests")).transpose()?;
        let line = Line::home(Login::with(settings.source).await?, settings.rate, &telemetry).dry(settings.is_dry);
        let (schemas, writes, registry) = Default::default();
        Ok(Arc::new(Self {
            id: ClusterId(env::next_id()),
            name: None,
            account: None,
            transport: Transport::new(line, settings.request_timeout, Arc::new(telemetry)),
            sync_timeout: settings.sync_timeout.min(FOREVER),
            runtime: tokio::runtime::Handle::current(),
            background: Arc::new(Background::new()),
            hot: Arc::new(HotSet::new(settings.hot_set_budget.unwrap_or_else(|| env::memory_limit() / HOT_SHARE))),
            cooling: Arc::new(Once::new()),
            schemas,
            writes,
            registry,
        }))
    }

    /// Another cluster, with the same settings, thread and hot set.
    pub(super) fn to_another_cluster(&self, name: &ClusterName, login: Login) -> Arc<Self> {
        let Transport { line, timeout, telemetry, .. } = &*self.transport;
        let transport = Transport::new(Line::remote(login, telemetry).dry(line.is_dry), *timeout, telemetry.clone());
        let (id, (schemas, writes, registry)) = (ClusterId(env::next_id()), Default::default());
        Arc::new(Self { id, name: Some(name.clone()), schemas, writes, registry, ..self.through(transport, None) })
    }

    /// The same cluster. What either identity writes, the caches of both hear of.
    pub fn as_account(&self, account: &Key) -> Result<Arc<Self>> {
        // The server would go by the rights of the login, and not by those of the present account.
        if let Some(present) = self.account.as_ref().filter(|present| *present != account) {
            return Err(Error::misuse(format!("this controller acts as {present}, so it cannot act as {account}")));
        }
        Ok(Arc::new(self.through(self.transport.impersonating(account)?, Some(account.clone()))))
    }

    fn through(&self, transport: Arc<Transport>, account: Option<Key>) -> Self {
        Self {
            id: self.id,
            name: self.name.clone(),
            account,
            transport,
            sync_timeout: self.sync_timeout,
            runtime: self.runtime.clone(),
            background: self.background.clone(),
            hot: self.hot.clone(),
            cooling: self.cooling.clone(),
            schemas: self.schemas.clone(),
            writes: self.writes.clone(),
            registry: self.registry.clone(),
        }
    }

    pub fn destination(&self) -> Destination {
        Destination { cluster: self.name.clone(), account: self.account.as_ref().map(Reference::to) }
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.transport.telemetry
    }

    /// The cache for this watch, made if nobody has one. Also the relist that each of its feeds must have made before
    /// it is fresh enough for this user. With a `predecessor`, it is a new cache that has that one's id.
    pub fn use_cache(&self, watch: &CheckedWatch, predecessor: Option<&Cache>) -> (Arc<Cache>, Vec<u64>) {
        let cache = self.find_or_make(&watch.spec, predecessor);
        let relists = cache.feeds.iter().map(|feed| feed.admit(watch)).collect();
        (cache, relists)
    }

    fn find_or_make(&self, spec: &CacheSpec, predecessor: Option<&Cache>) -> Arc<Cache> {
        let (registry, account) = (&mut *self.registry.lock(), self.account.as_ref());
        if let Some(cache) = predecessor.is_none().then(|| registry.cache(account, spec)).flatten() {
            return cache;
        }
        registry.forget_the_dead();
        let (id, decoder) = match predecessor {
            Some(Cache { id, decoder, .. }) => (*id, decoder.clone()),
            None => {
                let decoder = Decoder::new(spec, self.hot.clone(), self.transport.telemetry.clone());
                (CacheId(env::next_id()), Arc::new(decoder))
            }
        };
        let make = |spec: CacheSpec| SharedFeed::new(Feed::new(spec, self.transport.clone(), self.hot.clone()));
        let feeds = spec.feeds().into_iter().map(|spec| registry.feed(account, spec, make)).collect();
        let cache = Arc::new(Cache { id, spec: spec.clone(), decoder, feeds, has_followed: predecessor.is_some() });
        registry.add_cache(account, &cache);
        cache
    }

    /// Starts those of the cache's watches that do not run yet.
    pub fn start(&self, cache: &Cache) {
        cache.feeds.iter().for_each(|feed| feed.start(&self.background));
        self.cooling.call_once(|| self.background.spawn(CancellationToken::new(), cooling::run(self.hot.clone())));
    }

    pub fn cache(&self, spec: &CacheSpec) -> Option<Arc<Cache>> {
        self.registry.lock().cache(self.account.as_ref(), spec)
    }

    /// Those of this identity, in the order of their making.
    pub fn caches(&self) -> Vec<Arc<Cache>> {
        self.registry.lock().caches(self.account.as_ref())
    }

    /// Those of every identity.
    pub fn feeds(&self) -> Vec<Arc<SharedFeed>> {
        self.registry.lock().feeds()
    }

    /// Every feed that a write in this namespace concerns, at any API version and of any identity.
    pub fn feeds_of(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Arc<SharedFeed>> {
        self.registry.lock().feeds_of(kind, namespace)
    }

    /// Stops every watch, whoever still uses it.
    pub fn stop_watches(&self) {
        self.feeds().iter().for_each(|feed| feed.stop());
    }
}
