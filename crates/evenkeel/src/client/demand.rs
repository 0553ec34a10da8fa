//! The watches, links and discoveries that one controller's runs have started by using them.

use super::state::{ClientState, Layout};
use crate::{
    cluster::{
        Cache, Connection, Listener,
        discovery::discover,
        remote::{LinkListener, Links, RemoteLink},
        watch::CheckedWatch,
    },
    env,
    model::{CacheId, CacheSpec, ClusterId, ClusterName, Key, Kind, backoff::Backoff},
};
use evenkeel_core::{demand::Holdings, reflector::Mirror};
use parking_lot::Mutex;
use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

/// How long a discovery is believed, unless the kind's watch belies it.
const KIND_LIFE: Duration = Duration::from_secs(600);
/// Between the looks for a kind that is missing. Not every kind has a CRD to watch, and not everybody may watch those.
const LOOKS: Backoff = Backoff { first: Duration::from_millis(250), most: Duration::from_secs(5) };

/// A controller's driver, as its runs see it.
pub(crate) trait Audience: Send + Sync {
    /// What tells it of a cache's steps and standing.
    fn relay(&self, cache: &Cache, state: CacheId) -> Arc<dyn Listener>;
    fn state_changed(&self, id: CacheId, news: Arc<str>);
    fn step_aside(&self, primary: &Key);
    /// The answer comes, or is dropped, when the run has a worker again.
    fn come_back(&self, primary: &Key) -> oneshot::Receiver<()>;
}

pub(crate) struct Demand {
    /// It is set by the driver.
    pub audience: OnceLock<Arc<dyn Audience>>,
    pub links: Arc<Links>,
    held: Mutex<Held>,
}

/// With an account, and the ids of the indexes.
type WatchKey = (ClusterId, Option<Key>, CacheSpec, Vec<u64>, IsOptional);
type IsOptional = bool;
/// With an API version and a kind's name.
type KindKey = (ClusterId, String, String);
/// A watch that runs have started.
#[derive(Clone)]
pub(crate) struct Watched {
    /// That of its state. The cache's own may outlast it, as the namespaces change.
    pub id: CacheId,
    /// It has just this cache.
    pub client: Arc<ClientState>,
    pub cache: Arc<Cache>,
    _relay: Option<Arc<dyn Listener>>,
}

#[derive(Default)]
struct Held {
    watches: Holdings<WatchKey, Watched>,
    links: Holdings<ClusterName, (Arc<RemoteLink>, Arc<LinkListener>)>,
    kinds: Holdings<KindKey, Sought>,
}

struct Sought {
    id: CacheId,
    found: Option<(Kind, Instant)>,
    /// How often it has been found missing. Discovery may have a kind whose requests fail, which must not spin.
    misses: u32,
    /// Cancelled when the looks have found the kind.
    looking: Option<(CancellationToken, DropGuard)>,
}

impl Demand {
    pub fn new(links: Arc<Links>) -> Self {
        Self { audience: OnceLock::new(), links, held: Mutex::default() }
    }

    /// The watch for a reader like this one, started if it does not run.
    pub fn watch(&self, reader: &ClientState, watch: &CheckedWatch) -> Watched {
        let key = watch_key(&reader.connection, watch);
        self.held.lock().watches.take_up(key, env::now(), || self.start_watch(reader, watch)).clone()
    }

    fn start_watch(&self, reader: &ClientState, watch: &CheckedWatch) -> (CacheId, Watched) {
        let client = Arc::new(reader.in_cluster(&reader.connection).laid_out(Layout::of(vec![watch.clone()])));
        let (id, cache) = (CacheId(env::next_id()), client.caches[0].cache.clone());
        let relay = self.audience.get().map(|audience| audience.relay(&cache, id));
        for feed in cache.feeds(None) {
            // Another reader may have started it before this process had the Lease, or the bucket.
            match &client.fence {
                Some(fence) if fence.bucket.is_some() => feed.update(Mirror::owe_a_list),
                Some(_) => {
                    feed.update(|mirror| mirror.inherit(None));
                    feed.update(Mirror::relist_unless_reached);
                }
                None => {}
            }
            relay.iter().for_each(|it| feed.listen(Arc::downgrade(it), |mirror| it.health_changed(feed.id, mirror)));
        }
        client.start();
        (id, Watched { id, client, cache, _relay: relay })
    }

    pub fn running_watch(&self, connection: &Connection, watch: &CheckedWatch) -> Option<Watched> {
        self.held.lock().watches.find(&watch_key(connection, watch), env::now()).cloned()
    }

    /// No watch answers again before it has.
    pub fn list_all_again(&self) {
        let caches: Vec<_> = self.held.lock().watches.values().map(|watched| watched.cache.clone()).collect();
        caches.iter().flat_map(|cache| cache.feeds(None)).for_each(|feed| feed.update(Mirror::owe_a_list));
    }

    /// Whether this process has a link of that name with credentials.
    pub fn knows(&self, name: &ClusterName) -> bool {
        self.links.find(name).is_some_and(|link| link.has_credentials())
    }

    pub fn link(&self, home: &Arc<Connection>, name: &ClusterName) -> Arc<RemoteLink> {
        let start = || {
            let link = self.links.open(home, name);
            let listener: Arc<LinkListener> = Arc::new(self.teller(link.id));
            link.listen(Arc::downgrade(&listener));
            (link.id, (link, listener))
        };
        self.held.lock().links.take_up(name.clone(), env::now(), start).0.clone()
    }

    fn teller(&self, id: CacheId) -> impl Fn(&Arc<str>) + Send + Sync + use<> {
        let audience = self.audience.get().cloned();
        move |news| audience.iter().for_each(|audience| audience.state_changed(id, news.clone()))
    }

    /// The id of the question, and its answer if that is known.
    pub fn known_kind(&self, cluster: ClusterId, api_version: &str, name: &str) -> (CacheId, Option<Kind>) {
        self.with_sought(cluster, api_version, name, |Sought { id, found, .. }| {
            (*id, found.clone().filter(|(_, at)| env::now() - *at < KIND_LIFE).map(|(kind, _)| kind))
        })
    }

    /// The looks go on, since they are what wakes those who found it missing.
    pub fn found(&self, connection: &Connection, api_version: &str, kind: &Kind) {
        self.with_sought(connection.id, api_version, kind.name(), |it| it.found = Some((kind.clone(), env::now())));
        nudge_watches_of(connection, kind);
    }

    /// Looks for the kind until it is there, and then wakes those who asked.
    pub fn look_out_for(&self, connection: &Arc<Connection>, api_version: &str, name: &str) {
        self.with_sought(connection.id, api_version, name, |sought| {
            sought.found = None;
            if sought.looking.as_ref().is_some_and(|(ended, _)| !ended.is_cancelled()) {
                return;
            }
            let first = sought.misses;
            sought.misses = first.saturating_add(1);
            let (ended, tell) = (CancellationToken::new(), self.teller(sought.id));
            sought.looking = Some((ended.clone(), ended.clone().drop_guard()));
            let (cluster, api_version, name) = (connection.clone(), api_version.to_owned(), name.to_owned());
            connection.background.spawn(ended.clone(), async move {
                for earlier in first..=u32::MAX {
                    env::sleep(LOOKS.delay(earlier, &mut env::random())).await;
                    if let Ok(kind) = discover(&cluster.transport, &api_version, &name).await {
                        nudge_watches_of(&cluster, &kind);
                        ended.cancel();
                        return tell(&format!("the kind {kind:?} has appeared").into());
                    }
                }
            });
        });
    }

    fn with_sought<R>(&self, cluster: ClusterId, version: &str, name: &str, visit: impl FnOnce(&mut Sought) -> R) -> R {
        let start = || {
            let id = CacheId(env::next_id());
            (id, Sought { id, found: None, misses: 0, looking: None })
        };
        visit(self.held.lock().kinds.take_up((cluster, version.into(), name.into()), env::now(), start))
    }

    pub fn watch_of_cache(&self, id: CacheId) -> Option<Watched> {
        self.held.lock().watches.values().find(|watched| watched.cache.id == id).cloned()
    }

    pub fn is_empty(&self) -> bool {
        let Held { watches, links, kinds } = &*self.held.lock();
        watches.is_empty() && links.is_empty() && kinds.is_empty()
    }

    /// Stops what no primary has long depended on. One whose question waits in the inbox is woken.
    pub fn sweep(&self, is_depended_on: impl Fn(CacheId) -> bool + Copy) {
        let (mut held, now) = (self.held.lock(), env::now());
        let (watches, links, kinds) = (
            held.watches.sweep(now, is_depended_on),
            held.links.sweep(now, is_depended_on),
            held.kinds.sweep(now, is_depended_on),
        );
        drop(held);
        let ids = watches.iter().map(|it| it.0).chain(links.iter().map(|it| it.0)).chain(kinds.iter().map(|it| it.0));
        ids.for_each(|id| self.teller(id)(&"a watch or a link has stopped".into()));
    }

    pub fn stop_all(&self) {
        let _stopped = std::mem::take(&mut *self.held.lock());
    }
}

fn watch_key(connection: &Connection, watch: &CheckedWatch) -> WatchKey {
    let indexes = watch.indexes.iter().map(|index| index.id).collect();
    (connection.id, connection.account.clone(), watch.spec.clone(), indexes, watch.optional)
}

/// Those that failed while it was missing would otherwise sit out their backoff.
fn nudge_watches_of(connection: &Connection, kind: &Kind) {
    for feed in connection.feeds().iter().filter(|feed| feed.spec.kind.same_endpoint(kind)) {
        feed.update(|mirror| mirror.health.nudge());
    }
}
