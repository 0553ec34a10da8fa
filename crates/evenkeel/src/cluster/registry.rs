//! Which caches and feeds exist in one cluster. It holds nothing alive, and no feed is locked or dropped under it.

use super::{cache::Cache, shared_feed::SharedFeed};
use crate::model::{CacheSpec, HashMap, Key, Kind, digest};
use std::sync::{Arc, Weak};

#[derive(Default)]
pub(super) struct Registry {
    /// In the order of their making.
    caches: Vec<Entry<Cache>>,
    /// By [`place`], so that a write finds its feeds without a scan.
    feeds: HashMap<u64, Vec<Entry<SharedFeed>>>,
}

struct Entry<T> {
    /// Whom it impersonates.
    account: Option<Key>,
    spec: CacheSpec,
    held: Weak<T>,
}

fn place(kind: &Kind, namespace: Option<&str>) -> u64 {
    digest((kind.group(), kind.plural(), namespace))
}

fn find<T>(known: &[Entry<T>], account: Option<&Key>, spec: &CacheSpec) -> Option<Arc<T>> {
    let mut equal = known.iter().filter(|entry| entry.account.as_ref() == account && entry.spec == *spec);
    equal.find_map(|entry| entry.held.upgrade())
}

impl Registry {
    pub fn forget_the_dead(&mut self) {
        self.caches.retain(|cache| cache.held.strong_count() > 0);
        self.feeds.retain(|_, feeds| {
            feeds.retain(|feed| feed.held.strong_count() > 0);
            !feeds.is_empty()
        });
    }

    pub fn cache(&self, account: Option<&Key>, spec: &CacheSpec) -> Option<Arc<Cache>> {
        find(&self.caches, account, spec)
    }

    pub fn add_cache(&mut self, account: Option<&Key>, cache: &Arc<Cache>) {
        self.caches.push(Entry { account: account.cloned(), spec: cache.spec.clone(), held: Arc::downgrade(cache) });
    }

    pub fn caches(&self, account: Option<&Key>) -> Vec<Arc<Cache>> {
        let own = self.caches.iter().filter(|cache| cache.account.as_ref() == account);
        own.filter_map(|cache| cache.held.upgrade()).collect()
    }

    /// The feed of this spec, made if there is none.
    pub fn feed(
        &mut self,
        account: Option<&Key>,
        spec: CacheSpec,
        make: impl FnOnce(CacheSpec) -> SharedFeed,
    ) -> Arc<SharedFeed> {
        let known = self.feeds.entry(place(&spec.kind, spec.namespace())).or_default();
        find(known, account, &spec).unwrap_or_else(|| {
            let feed = Arc::new(make(spec.clone()));
            known.reserve_exact(1);
            known.push(Entry { account: account.cloned(), spec, held: Arc::downgrade(&feed) });
            feed
        })
    }

    pub fn feeds(&self) -> Vec<Arc<SharedFeed>> {
        self.feeds.values().flatten().filter_map(|feed| feed.held.upgrade()).collect()
    }

    pub fn feeds_of(&self, kind: &Kind, namespace: Option<&str>) -> Vec<Arc<SharedFeed>> {
        let places = [None].into_iter().chain(namespace.map(Some)).map(|namespace| place(kind, namespace));
        let feeds = places.filter_map(|place| self.feeds.get(&place)).flatten();
        let concerned = feeds.filter(|feed| feed.spec.kind.same_resource(kind) && feed.spec.covers(namespace));
        concerned.filter_map(|feed| feed.held.upgrade()).collect()
    }
}
