use crate::{
    election::Fence,
    model::{
        ClusterId, Key,
        shard::{BUCKETS, Buckets},
    },
};
use std::{sync::Arc, time::Instant};

/// Those of one replica. They all run out together.
pub struct Fences {
    /// Open while it is among the replicas.
    pub member: Arc<Fence>,
    /// For what one replica does for all.
    pub leader: Arc<Fence>,
    pub buckets: Vec<Arc<Fence>>,
}

impl Fences {
    pub fn new(cluster: ClusterId, lease: &Key) -> Self {
        let fence = || Arc::new(Fence::new(cluster, lease.clone()));
        let buckets =
            (0..BUCKETS).map(|bucket| Arc::new(Fence::new(cluster, lease.clone()).of_bucket(bucket))).collect();
        Self { member: fence(), leader: fence(), buckets }
    }

    pub(super) fn open(&self, buckets: Buckets, until: Instant) {
        buckets.iter().for_each(|bucket| self.buckets[bucket].open_until(until));
    }

    pub(super) fn close(&self, buckets: Buckets) {
        buckets.iter().for_each(|bucket| self.buckets[bucket].close());
    }

    pub fn close_all(&self) {
        self.member.close();
        self.leader.close();
        self.close(Buckets::ALL);
    }
}
