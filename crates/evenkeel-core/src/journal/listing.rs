use super::seen::Look;
use crate::{model::Address, object::Record};
use std::sync::Arc;

/// The records that a list has shown. A long one is kept whole, and searched only for the objects that the run touches.
pub(super) struct Listing {
    /// The address of any of them.
    pub place: Address,
    /// Sorted by key.
    pub records: Arc<Vec<Arc<Record>>>,
    pub look: Look,
}

impl Listing {
    pub fn find(&self, address: &Address) -> Option<&Arc<Record>> {
        let records = self.place.is_beside(address).then_some(&self.records)?;
        records.binary_search_by(|record| record.key.cmp(address.key())).ok().map(|at| &records[at])
    }
}
