//! Putting a finalizer on a primary, and taking it off.

use super::{basis::Basis, host::Host, patch::PatchBody, writer::Writer};
use crate::{
    model::{ErrorKind, Result, upstream::kube_core::PartialObjectMeta},
    object::Record,
};
use serde_json::json;
use std::sync::Arc;

/// How often the removal of a finalizer meets a conflict before the whole cleanup is repeated.
const RELEASE_RESENDS: usize = 5;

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
                Err(error) if error.is_stale() && conflicts < RELEASE_RESENDS => conflicts += 1,
                Err(error) if !error.is(ErrorKind::NotFound) => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    pub(super) fn finalizers_but(&self, ours: &str, primary: &Record) -> Result<Vec<String>> {
        let finalizers = primary.decode_object::<PartialObjectMeta>(self.kind)?.metadata.finalizers;
        Ok(finalizers.into_iter().flatten().filter(|other| other != ours).collect())
    }

    /// On condition of the version that the list was read at, so nobody else's entry is lost or brought back.
    async fn set_finalizers(&self, finalizers: Vec<String>, primary: Arc<Record>) -> Result<Arc<Record>> {
        let patch = PatchBody::Merge(json!({"metadata": {"finalizers": finalizers}}));
        self.send_patch(&patch, &Basis::of(primary)).await
    }
}

/// What a run is to do with its primary.
pub enum Duty<'a> {
    Reconcile,
    /// Put this finalizer on it, and then reconcile.
    Hold(&'a str),
    CleanUp(&'a str),
    /// It is terminating, and not held by us.
    Nothing,
}

impl<'a> Duty<'a> {
    /// `has` says whether the primary has a finalizer.
    pub fn of(primary: &Record, finalizer: Option<&'a str>, has: impl FnOnce(&str) -> bool) -> Self {
        match (primary.terminating, finalizer.map(|name| (name, has(name)))) {
            (true, Some((name, true))) => Self::CleanUp(name),
            (true, _) => Self::Nothing,
            (false, Some((name, false))) => Self::Hold(name),
            (false, _) => Self::Reconcile,
        }
    }
}
