//! Putting a finalizer on a primary, and taking it off once everybody who shares it has cleaned up.

use super::{basis::Basis, host::Host, patch::PatchBody, writer::Writer};
use crate::{
    model::{CacheSpec, ErrorKind, HashMap, HashSet, Result, upstream::kube_core::PartialObjectMeta},
    object::Record,
};
use serde_json::json;
use std::sync::Arc;

/// How often the removal of a finalizer meets a conflict before the whole cleanup is repeated.
const CONFLICTS: usize = 5;

impl<H: Host> Writer<'_, H> {
    /// Returns the primary with the finalizer on it.
    pub async fn hold(&self, finalizer: &str, primary: Arc<Record>) -> Result<Arc<Record>> {
        let mut finalizers = self.finalizers_but(finalizer, &primary)?;
        finalizers.push(finalizer.into());
        self.finish(self.set_finalizers(finalizers, primary).await).await
    }

    /// A primary that has gone, or has been replaced, counts as released.
    pub async fn release(&self, finalizer: &str, uid: &str) -> Result<()> {
        let mut conflicts = 0;
        loop {
            let cached = self.host.cached(&self.key).await?;
            let Some(primary) = cached.record().filter(|primary| primary.uid() == uid) else { return Ok(()) };
            let result = self.set_finalizers(self.finalizers_but(finalizer, primary)?, primary.clone()).await;
            match self.finish(result).await {
                Err(error) if error.is_stale() && conflicts < CONFLICTS => conflicts += 1,
                Err(error) if !error.is(ErrorKind::NotFound) => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    fn finalizers_but(&self, ours: &str, primary: &Record) -> Result<Vec<String>> {
        let finalizers = primary.decode_object::<PartialObjectMeta>(self.kind)?.metadata.finalizers;
        Ok(finalizers.into_iter().flatten().filter(|other| other != ours).collect())
    }

    /// On condition of the version that the list was read at, so nobody else's entry is lost or brought back.
    async fn set_finalizers(&self, finalizers: Vec<String>, primary: Arc<Record>) -> Result<Arc<Record>> {
        let patch = PatchBody::Merge(json!({"metadata": {"finalizers": finalizers}}));
        self.send_patch(&patch, &Basis::of(primary)).await
    }
}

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
