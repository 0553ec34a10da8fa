//! The feeds of one kind, read as one.

use super::{decoder::Decoder, feed::Feed, shared_feed::SharedFeed};
use crate::model::{CacheId, CacheSpec, Error, ErrorKind, Key, Kind, Result};
use evenkeel_core::object::Record;
use std::sync::Arc;

/// Readers whose specs are equal share one. Caches whose namespaces overlap share the feeds of those.
pub(crate) struct Cache {
    pub id: CacheId,
    pub spec: CacheSpec,
    pub decoder: Arc<Decoder>,
    /// Sorted by namespace.
    pub(super) feeds: Vec<Arc<SharedFeed>>,
}

impl Cache {
    #[inline]
    pub fn kind(&self) -> &Kind {
        &self.spec.kind
    }

    /// The feed of one namespace, or all of them.
    #[inline]
    fn slice(&self, namespace: Option<&str>) -> &[Arc<SharedFeed>] {
        if self.spec.namespaces.is_none() || namespace.is_none() {
            return &self.feeds;
        }
        self.feeds.binary_search_by(|feed| feed.spec.namespace().cmp(&namespace)).map_or(&[], |at| &self.feeds[at..=at])
    }

    /// The feeds that a list in this namespace, or in all, reads.
    pub fn feeds(&self, namespace: Option<&str>) -> impl Iterator<Item = &Feed> {
        self.slice(namespace).iter().map(|feed| &***feed)
    }

    /// The feed of an object in this namespace, if the cache covers that.
    #[inline]
    pub fn feed(&self, namespace: Option<&str>) -> Option<&Feed> {
        self.slice(namespace).first().map(|feed| &***feed)
    }

    pub fn covering_feed(&self, namespace: Option<&str>) -> Result<&Feed> {
        self.feed(namespace).ok_or_else(|| {
            let message = format!(
                "the cache `{}` does not cover the namespace {}; add that namespace, or read with `Freshness::Latest`",
                self.spec,
                namespace.unwrap_or_default()
            );
            Error::new(ErrorKind::NotCached, message)
        })
    }

    /// What it shows, doubts aside.
    pub fn shown(&self, key: &Key) -> Option<Arc<Record>> {
        self.feed(key.namespace())?.shown(key)
    }
}
