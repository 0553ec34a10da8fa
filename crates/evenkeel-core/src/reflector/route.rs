use super::mirror::Mirror;
use crate::model::Freshness;

/// Who answers a read of a cached kind in one namespace.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The mirror, which asks the server if it must.
    Through,
    /// The server, because the mirror has not loaded. The mirror must not go back behind that answer.
    Ahead,
    /// The same for a run. The mirror takes the answer in as well, or no step would come if the first list lacked it.
    AheadAndInto,
    /// The server, because nothing can be proven from the mirror.
    Around,
}

/// What a route depends on, of the one who reads.
#[derive(Clone, Copy)]
pub struct Asker {
    /// It takes a kind that does not exist for an empty one.
    pub is_optional: bool,
    pub is_live_until_synced: bool,
    pub is_run: bool,
}

impl Route {
    /// `None` if nobody may answer.
    pub fn of(mirror: &Mirror, freshness: &Freshness, asker: Asker) -> Option<Self> {
        match mirror.has_loaded(asker.is_optional) {
            true if mirror.store.is_distrusted() => Some(Self::Around),
            true => Some(Self::Through),
            false if *freshness == Freshness::Cached && !asker.is_live_until_synced => None,
            false => Some(if asker.is_run { Self::AheadAndInto } else { Self::Ahead }),
        }
    }
}
