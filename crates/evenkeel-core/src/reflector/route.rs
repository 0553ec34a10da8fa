use super::mirror::Mirror;
use crate::model::Freshness;

/// Who answers a read of a cached kind in one namespace.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The mirror, which asks the server if it must.
    Through,
    /// The server, because the mirror has not loaded. The mirror must not go back behind that answer.
    Ahead,
    /// The server, because nothing can be proven from the mirror.
    Around,
}

impl Route {
    /// `None` if nobody may answer. `optional` and `live_until_synced` are the reader's own settings.
    pub fn of(mirror: &Mirror, freshness: &Freshness, optional: bool, live_until_synced: bool) -> Option<Self> {
        match mirror.has_loaded(optional) {
            true if mirror.store.is_distrusted() => Some(Self::Around),
            true => Some(Self::Through),
            false => (*freshness != Freshness::Cached || live_until_synced).then_some(Self::Ahead),
        }
    }
}
