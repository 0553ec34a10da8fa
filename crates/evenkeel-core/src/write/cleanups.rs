use crate::{
    model::{CacheSpec, HashMap, HashSet},
    object::Record,
};
use std::sync::Arc;

/// The cleanups of the controllers that hold one resource by one finalizer.
#[derive(Default)]
pub struct Cleanups {
    /// By controller, its cache of primaries and the UIDs that it has cleaned up.
    controllers: HashMap<Arc<str>, (CacheSpec, HashSet<String>)>,
}

impl Cleanups {
    pub fn join(&mut self, controller: Arc<str>, primaries: CacheSpec) {
        self.controllers.insert(controller, (primaries, HashSet::default()));
    }

    /// Its cache has other namespaces now.
    pub fn follow(&mut self, controller: &str, primaries: &CacheSpec) {
        self.controllers.get_mut(controller).into_iter().for_each(|(spec, _)| spec.clone_from(primaries));
    }

    pub fn leave(&mut self, controller: &str) {
        self.controllers.remove(controller);
    }

    /// Notes that one has finished, and says whether all have that the primary is within reach of. `shows` says
    /// whether a controller's cache may show it, where the selectors alone cannot tell.
    pub fn finish(&mut self, controller: &str, primary: &Record, shows: impl Fn(&CacheSpec) -> bool) -> bool {
        if let Some((_, finished)) = self.controllers.get_mut(controller) {
            finished.insert(primary.uid().into());
        }
        self.controllers.values().all(|(spec, finished)| {
            let is_in_reach =
                || spec.covers(primary.key.namespace()) && primary.is_selected_by(spec).unwrap_or_else(|| shows(spec));
            finished.contains(primary.uid()) || !is_in_reach()
        })
    }

    /// A cleanup begins again, or its primary has left the controller's cache.
    pub fn forget(&mut self, controller: &str, uid: &str) {
        if let Some((_, finished)) = self.controllers.get_mut(controller) {
            finished.remove(uid);
        }
    }
}
