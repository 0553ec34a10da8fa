use crate::model::{ClusterId, Error, ErrorKind, Key, Result};
use parking_lot::Mutex;
use std::time::Instant;

/// Lets runs start and writes leave only while this process holds one Lease. It is compared with the clock each time,
/// so it holds even if the process was paused and nothing else has noticed yet.
pub struct Fence {
    /// Where the Lease is. The writes that it guards may go anywhere.
    pub cluster: ClusterId,
    pub lease: Key,
    /// It guards only the primaries of this one.
    pub bucket: Option<usize>,
    open_until: Mutex<Option<Instant>>,
}

impl Fence {
    /// It starts closed.
    pub fn new(cluster: ClusterId, lease: Key) -> Self {
        Self { cluster, lease, bucket: None, open_until: Mutex::new(None) }
    }

    pub fn of_bucket(self, bucket: usize) -> Self {
        Self { bucket: Some(bucket), ..self }
    }

    pub fn open_until(&self, deadline: Instant) {
        *self.open_until.lock() = Some(deadline);
    }

    pub fn close(&self) {
        *self.open_until.lock() = None;
    }

    pub fn is_open(&self, now: Instant) -> bool {
        self.open_until.lock().is_some_and(|deadline| now < deadline)
    }

    pub fn check(&self, now: Instant) -> Result<()> {
        if self.is_open(now) {
            return Ok(());
        }
        let part = self.bucket.map(|bucket| format!("bucket {bucket} of ")).unwrap_or_default();
        let message =
            format!("this process does not hold {part}the Lease {}; its successor will do the work", self.lease);
        Err(Error::new(ErrorKind::NotLeader, message))
    }
}
