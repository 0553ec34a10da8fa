//! Which requests wait for which, and how many may be in flight.

use crate::model::digest;

/// How often in a row a request is sent again at once, when the server has turned it away unread.
pub const RESENDS: u32 = 10;

/// On whose behalf a request is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sender {
    #[default]
    Program,
    Cache,
    /// The API server waits for it, maybe in the middle of one of this process's own writes.
    Webhook,
    Lease,
    /// It asks whether another cluster is there or who a scraper is, so no queue may delay it.
    Probe,
}

/// A request waits only for those of its own lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Apart from writes, since a write may be waiting for a read by some server of the program's own.
    Reads,
    Writes,
    /// Apart from the others, whose runtime may be blocked.
    Caches,
}

/// The most requests in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width {
    pub lane: usize,
    /// Fewer, so that a resource whose server or webhook hangs does not hold up the others.
    pub resource: usize,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Reads, Self::Writes, Self::Caches];

    /// `None` for a request that never waits.
    pub fn of(sender: Sender, is_read: bool) -> Option<Self> {
        match sender {
            Sender::Program if is_read => Some(Self::Reads),
            Sender::Program => Some(Self::Writes),
            Sender::Cache => Some(Self::Caches),
            Sender::Webhook | Sender::Lease | Sender::Probe => None,
        }
    }

    /// Unless requests share connections, each one in flight takes a descriptor.
    pub fn width(self, shares_connections: bool) -> Width {
        let lane = match (self, shares_connections) {
            (Self::Caches, false) => 8,
            (Self::Caches, true) => 32,
            (Self::Reads, false) => 16,
            (Self::Writes, false) => 20,
            (Self::Reads | Self::Writes, true) => 128,
        };
        Width { lane, resource: lane * 3 / 4 }
    }
}

/// Is the same for the paths of one group's resource, in any version and namespace.
pub fn resource_of(path: &str) -> u64 {
    let mut parts = path.split('/').skip(1);
    let group = if parts.next() == Some("apis") { parts.next() } else { None };
    let (first, third) = (parts.nth(1), parts.nth(1));
    digest((group, if first == Some("namespaces") { third.or(first) } else { first }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_its_group_and_its_plural() {
        let resources = [
            &["/api/v1/pods", "/api/v1/namespaces/a/pods", "/api/v1/namespaces/b/pods/c/status"][..],
            &["/api/v1/namespaces", "/api/v1/namespaces/pods"],
            &["/apis/a/v1/pods/b", "/apis/a/v2/namespaces/c/pods"],
            &["/apis/a/v1/jobs"],
            &["", "/", "/version"],
        ];
        for (at, paths) in resources.iter().enumerate() {
            for path in *paths {
                assert_eq!(resources.iter().position(|paths| resource_of(paths[0]) == resource_of(path)), Some(at));
            }
        }
    }
}
