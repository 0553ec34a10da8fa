//! What the cluster holds: its kinds, and its objects with their history.

pub mod catalog;
pub mod deletion;
pub mod kind;
pub mod rules;
pub mod store;

use std::collections::BTreeMap;

use self::catalog::Catalog;
use self::store::Store;

pub const ADMINISTRATORS: &str = "system:masters";

#[derive(Default)]
pub struct State {
    pub store: Store,
    pub catalog: Catalog,
    /// By bearer token.
    pub users: BTreeMap<String, User>,
    /// How often the server has started again. A watch lasts for one life.
    pub restarts: u64,
    /// The revision at which the server last started. Its watch cache has nothing older.
    pub started: u64,
    /// The revision at which the watch cache is stuck, if it is.
    pub lag: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    /// The ServiceAccount that must still exist, and its UID.
    pub account: Option<(store::Place, String)>,
}

impl State {
    /// The newest revision that the watch cache has.
    pub fn cached_revision(&self) -> u64 {
        self.lag.map_or(self.store.revision(), |lag| lag.min(self.store.revision()))
    }
}

impl User {
    pub fn is_administrator(&self) -> bool {
        self.groups.iter().any(|group| group == ADMINISTRATORS)
    }
}
