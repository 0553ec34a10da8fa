//! One cluster: the way to it, and its caches and feeds for as long as somebody uses them.

use super::{
    cache::Cache, cooling, decoder::Decoder, discovery::Schemas, feed::Feed, shared_feed::SharedFeed,
    watch::CheckedWatch,
};
use crate::{
    env::{self, Background, Telemetry},
    model::{CacheId, CacheSpec, ClusterId, HashMap, Kind, Result, backoff::FOREVER, digest},
    wire::{
        config::ConfigSource,
        transport::{DEFAULT_TIMEOUT, Transport},
    },
};
use evenkeel_core::{model::pacer::Rate, object::hot::HotSet, write::WriteOrder};
use parking_lot::Mutex;
use std::{
    sync::{Arc, Once, Weak},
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
}

impl Default for Connecting {
    fn default() -> Self {
        Self {
            source: ConfigSource::default(),
            request_timeout: DEFAULT_TIMEOUT,
            sync_timeout: SYNC_TIMEOUT,
            hot_set_budget: None,
            rate: None,
        }
    }
}

pub(crate) struct Connection {
    pub id: ClusterId,
    pub transport: Arc<Transport>,
    pub sync_timeout: Duration,
    pub background: Background,
    /// The runtime of the program, on which it was opened.
    pub runtime: tokio::runtime::Handle,
    pub schemas: Schemas,
    pub hot: Arc<HotSet>,
    /// It starts with the first watch.
    cooling: Once,
    /// Each token is cancelled when its write has ended.
    pub writes: Mutex<WriteOrder<CancellationToken>>,
    /// It holds nothing alive. No feed is locked or dropped under this.
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    /// In the order of their making.
    caches: Vec<(CacheSpec, Weak<Cache>)>,
    /// By [`place`], so that a write finds its feeds without a scan.
    feeds: HashMap<u64, Vec<(CacheSpec, Weak<SharedFeed>)>>,
}

fn place(kind: &Kind, namespace: Option<&str>) -> u64 {
    digest((kind.group(), kind.plural(), namespace))
}

impl Connection {
    pub async fn open(settings: Connecting, telemetry: Telemetry) -> Result<Arc<Self>> {
        env::salt_hashes();
        let transport =
            Transport::connect(settings.source, settings.request_timeout, settings.rate, Arc::new(telemetry)).await?;
        Ok(Arc::new(Self {
            id: ClusterId(env::next_id()),
            transport,
            sync_timeout: settings.sync_timeout.min(FOREVER),
            background: Background::new(),
            runtime: tokio::runtime::Handle::current(),
            schemas: Schemas::default(),
            hot: Arc::new(HotSet::new(settings.hot_set_budget.unwrap_or_else(|| env::memory_limit() / HOT_SHARE))),
            cooling: Once::new(),
            writes: Mutex::default(),
            registry: Mutex::default(),
        }))
    }

    pub fn telemetry(&self) -> &Telemetry {
        &self.transport.telemetry
    }

    /// The cache for this watch, made if nobody has one. Also the relist that each of its feeds must have made before
    /// it is fresh enough for this user.
    pub fn use_cache(&self, watch: &CheckedWatch) -> (Arc<Cache>, Vec<u64>) {
        let cache = self.find_or_make(&watch.spec);
        let relists = cache.feeds.iter().map(|feed| feed.admit(watch)).collect();
        (cache, relists)
    }

    fn find_or_make(&self, spec: &CacheSpec) -> Arc<Cache> {
        let registry = &mut *self.registry.lock();
        if let Some(cache) = find(&registry.caches, spec) {
            return cache;
        }
        registry.caches.retain(|(_, cache)| cache.strong_count() > 0);
        registry.feeds.retain(|_, feeds| {
            feeds.retain(|(_, feed)| feed.strong_count() > 0);
            !feeds.is_empty()
        });
        let decoder = Arc::new(Decoder::new(spec, self.hot.clone(), self.transport.telemetry.clone()));
        let feed = |spec: CacheSpec| {
            let known = registry.feeds.entry(place(&spec.kind, spec.namespace())).or_default();
            find(known, &spec).unwrap_or_else(|| {
                let feed = Feed::new(spec.clone(), self.transport.clone(), self.hot.clone());
                let feed = Arc::new(SharedFeed::new(feed));
                known.reserve_exact(1);
                known.push((spec, Arc::downgrade(&feed)));
                feed
            })
        };
        let feeds = spec.feeds().into_iter().map(feed).collect();
        let cache = Arc::new(Cache { id: CacheId(env::next_id()), spec: spec.clone(), decoder, feeds });
        registry.caches.push((spec.clone(), Arc::downgrade(&cache)));
        cache
    }

    /// Starts those of the cache's watches that do not run yet.
    pub fn start(&self, cache: &Cache) {
        cache.feeds.iter().for_each(|feed| feed.start(&self.background));
        self.cooling.call_once(|| self.background.spawn(CancellationToken::new(), cooling::run(self.hot.clone())));
    }

    pub fn cache(&self, spec: &CacheSpec) -> Option<Arc<Cache>> {
        find(&self.registry.lock().caches, spec)
    }

    pub fn caches(&self) -> Vec<Arc<Cache>> {
        self.registry.lock().caches.iter().filter_map(|(_, cache)| cache.upgrade()).collect()
    }

    /// Every feed that a write in this namespace concerns, at any API version.
    pub fn feeds_of(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Arc<SharedFeed>> {
        let registry = self.registry.lock();
        let places = [None].into_iter().chain(namespace.map(Some)).map(|namespace| place(kind, namespace));
        let feeds = places.filter_map(|place| registry.feeds.get(&place)).flatten();
        let concerned = feeds.filter(|(spec, _)| spec.kind.same_resource(kind) && spec.covers(namespace));
        concerned.filter_map(|(_, feed)| feed.upgrade()).collect()
    }

    /// Stops every watch, whoever still uses it.
    pub fn stop_watches(&self) {
        self.caches().iter().flat_map(|cache| &cache.feeds).for_each(|feed| feed.stop());
    }
}

fn find<T>(known: &[(CacheSpec, Weak<T>)], spec: &CacheSpec) -> Option<Arc<T>> {
    known.iter().filter(|(other, _)| other == spec).find_map(|(_, held)| held.upgrade())
}
