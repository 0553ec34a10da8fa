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
    /// Sorted by namespace. Those with none serve every namespace that has no feed of its own.
    pub(super) feeds: Vec<Arc<SharedFeed>>,
    /// It has taken the place and the id of one with other namespaces.
    pub(super) has_followed: bool,
}

impl Cache {
    #[inline]
    pub fn kind(&self) -> &Kind {
        &self.spec.kind
    }

    #[inline]
    fn slice(&self, namespace: Option<&str>) -> &[Arc<SharedFeed>] {
        if namespace.is_none() || (self.spec.namespaces.is_none() && self.spec.alternatives.is_empty()) {
            return &self.feeds;
        }
        let of = |namespace| {
            let start = self.feeds.partition_point(|feed| feed.spec.namespace() < namespace);
            let rest = &self.feeds[start..];
            &rest[..rest.partition_point(|feed| feed.spec.namespace() == namespace)]
        };
        Some(of(namespace)).filter(|own| !own.is_empty()).unwrap_or_else(|| of(None))
    }

    /// The feeds that a list in this namespace, or in all, reads.
    pub fn feeds(&self, namespace: Option<&str>) -> impl Iterator<Item = &Feed> {
        self.slice(namespace).iter().map(|feed| &***feed)
    }

    /// The one feed that can hold this object, if the cache covers it.
    #[inline]
    pub fn feed(&self, key: &Key) -> Option<&Feed> {
        match self.slice(key.namespace()) {
            [only] => Some(only),
            // They differ in their names. Any other name is outside the selectors of each.
            several => several.iter().find(|feed| feed.spec.fields.admit(key)).or(several.first()).map(|feed| &***feed),
        }
    }

    pub fn covering_feed(&self, key: &Key) -> Result<&Feed> {
        self.feed(key).ok_or_else(|| self.not_covering(key.namespace()))
    }

    pub fn check_covers(&self, namespace: Option<&str>) -> Result<()> {
        self.spec.covers(namespace).then_some(()).ok_or_else(|| self.not_covering(namespace))
    }

    fn not_covering(&self, namespace: Option<&str>) -> Error {
        let message = format!(
            "the cache `{}` does not cover the namespace {}; add that namespace, or read with `Freshness::Latest`",
            self.spec,
            namespace.unwrap_or_default()
        );
        Error::new(ErrorKind::NotCached, message)
    }

    /// What it shows, doubts aside.
    pub fn shown(&self, key: &Key) -> Option<Arc<Record>> {
        self.feed(key)?.shown(key)
    }
}
