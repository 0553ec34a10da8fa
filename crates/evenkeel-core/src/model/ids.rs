//! Identities within one process. Their numbers come from one counter, and are never reused.

use super::{Key, Kind, digest};

/// One connection to one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClusterId(pub u64);

/// One cache, from when its first reader comes until its last has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheId(pub u64);

/// One watch, from when it starts until it stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FeedId(pub u64);

/// One run of one primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunId(pub u64);

/// Where an object is stored, whichever API version it is read at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    cluster: ClusterId,
    resource: u64,
    key: Key,
}

impl Address {
    pub fn new(cluster: ClusterId, kind: &Kind, key: &Key) -> Self {
        Self { cluster, resource: digest((kind.group(), kind.plural())), key: key.clone() }
    }

    pub fn with_key(&self, key: &Key) -> Self {
        Self { cluster: self.cluster, resource: self.resource, key: key.clone() }
    }

    pub fn is_beside(&self, other: &Self) -> bool {
        (self.cluster, self.resource) == (other.cluster, other.resource)
    }

    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    pub fn key(&self) -> &Key {
        &self.key
    }
}
