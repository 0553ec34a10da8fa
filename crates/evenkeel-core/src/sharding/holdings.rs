//! The way of a bucket through one replica: it arrives, is served, drains, and is handed over.

use super::table::Handed;
use crate::{election::Positions, model::shard::Buckets};

#[derive(Default)]
pub(super) struct Holdings {
    /// The caches have yet to catch up for these. Each batch has a number, since a bucket may go and come again meanwhile.
    arriving: Vec<(u64, Buckets)>,
    arrivals: u64,
    pub serving: Buckets,
    /// No run starts in these, and some may be under way.
    pub draining: Buckets,
    /// Those of them whose fences have been closed.
    pub closed: Buckets,
    /// They have drained, and the table does not show that yet.
    pub handed: Option<Handed>,
}

impl Holdings {
    pub fn all(&self) -> Buckets {
        self.kept() | self.draining
    }

    /// Those for which it may write.
    pub fn fenced(&self) -> Buckets {
        (self.serving | self.draining) - self.closed
    }

    fn kept(&self) -> Buckets {
        self.arriving.iter().fold(self.serving, |kept, (_, batch)| kept | *batch)
    }

    /// Returns the number of the batch.
    pub fn arrive(&mut self, buckets: Buckets) -> u64 {
        self.arrivals += 1;
        self.arriving.push((self.arrivals, buckets));
        self.arrivals
    }

    pub fn caught_up(&mut self, batch: u64) {
        for (_, buckets) in self.arriving.extract_if(.., |(number, _)| *number == batch) {
            self.serving = self.serving | buckets;
        }
    }

    /// Lets go of all but so many. Those that have not begun go first, and at once.
    pub fn keep(&mut self, count: usize) {
        let mut surplus = self.kept().len().saturating_sub(count);
        for (_, batch) in &mut self.arriving {
            let dropped = batch.lowest(surplus);
            (*batch, surplus) = (*batch - dropped, surplus - dropped.len());
        }
        let leaving = self.serving.lowest(surplus);
        (self.serving, self.draining) = (self.serving - leaving, self.draining | leaving);
    }

    /// The table has them still, until the next write.
    pub fn drained(&mut self, buckets: Buckets, watches: Positions) {
        (self.draining, self.closed) = (self.draining - buckets, self.closed - buckets);
        self.handed = Some(Handed::join(self.handed.take(), Handed { buckets, watches }));
    }

    /// The word on a bucket holds only until somebody has had it since. `listed` are those that the table still gives us.
    pub fn forget_handed_but(&mut self, listed: Buckets) {
        self.handed.iter_mut().for_each(|handed| handed.buckets = handed.buckets & listed);
        self.handed.take_if(|handed| handed.buckets.is_empty());
    }
}
