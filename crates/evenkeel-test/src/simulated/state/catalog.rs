//! The kinds that the server serves.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::kind::Kind;
use crate::simulated::schema::builtin::TABLE;

/// The versions of each resource.
type Kinds = BTreeMap<String, Vec<Arc<Kind>>>;

static BUILTIN: LazyLock<Kinds> = LazyLock::new(|| {
    let mut kinds = Kinds::new();
    for kind in TABLE.kinds.iter().map(Kind::builtin) {
        kinds.entry(kind.resource.clone()).or_default().push(Arc::new(kind));
    }
    kinds
});

#[derive(Clone, Default)]
pub struct Catalog {
    pub custom: Kinds,
}

impl Catalog {
    /// Served or not, with the preferred one first for a built-in kind.
    pub fn versions(&self, resource: &str) -> &[Arc<Kind>] {
        BUILTIN.get(resource).or_else(|| self.custom.get(resource)).map_or(&[], Vec::as_slice)
    }

    pub fn find(&self, resource: &str, version: &str) -> Option<&Arc<Kind>> {
        self.versions(resource).iter().find(|kind| kind.version() == version && is_served(kind))
    }

    pub fn served(&self) -> impl Iterator<Item = &Arc<Kind>> {
        BUILTIN.values().chain(self.custom.values()).flatten().filter(|kind| is_served(kind))
    }

    /// The kind that an owner reference names.
    pub fn named(&self, api_version: &str, name: &str) -> Option<&Arc<Kind>> {
        // An owner is mostly a custom resource.
        let all = self.custom.values().chain(BUILTIN.values()).flatten();
        all.filter(|kind| is_served(kind)).find(|kind| kind.name == name && kind.api_version == api_version)
    }

    /// The version in which an object of `resource` is stored.
    pub fn stored_as(&self, resource: &str, api_version: &str) -> Option<Arc<Kind>> {
        let versions = self.versions(resource);
        versions.iter().find(|kind| kind.api_version == api_version).or(versions.first()).cloned()
    }
}

fn is_served(kind: &Kind) -> bool {
    kind.stored || kind.custom.is_none()
}
