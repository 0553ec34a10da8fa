use super::rebuild::Additions;
use crate::model::Version;

/// The last apply of each manager and subresource to one object, and its last scale. It holds no Secret's value.
#[derive(Default)]
pub struct Notes {
    applies: Vec<(u64, Applied)>,
    pub(super) scaled: Option<Box<Scaled>>,
}

/// The count of replicas that a custom resource had at one version.
#[derive(PartialEq)]
pub(super) struct Scaled {
    pub replicas: i32,
    pub version: Version,
    pub restores: u64,
}

#[derive(Clone)]
pub(super) struct Applied {
    pub intent: u64,
    /// A version at which the object was as that apply left it.
    pub version: Version,
    /// How many restores came before it. The next may give that version to another state.
    pub restores: u64,
    /// Our fields and their values, as the server left them. `None` if `managedFields` did not say.
    pub owned: Option<u64>,
    /// Only where the cache lacks bodies.
    pub additions: Option<Additions>,
    /// Whether the last run set this status in several calls.
    pub in_parts: bool,
}

impl Notes {
    pub(super) fn get(&mut self, slot: u64) -> Option<&mut Applied> {
        self.applies.iter_mut().find(|(known, _)| *known == slot).map(|(_, applied)| applied)
    }

    pub(super) fn set(&mut self, slot: u64, applied: Applied) {
        self.applies.retain(|(known, _)| *known != slot);
        self.applies.reserve_exact(1);
        self.applies.push((slot, applied));
    }
}
