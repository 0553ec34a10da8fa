//! One object that evenkeel keeps on its own account: a Lease, a Secret, a CRD or a webhook configuration.
//!
//! Every request names the object, so RBAC can be limited to that name. None is repeated by default: each caller has
//! its own idea of patience.

use super::{scope::Scope, state::ClientState, target::Target};
use crate::{
    cluster::{Connection, waiter::Waiter, watch::CheckedWatch},
    model::{CacheSpec, Key, Kind, Object, Result, Version},
    wire::transport::Repeat,
};
use evenkeel_core::{
    object::Record,
    write::{Host, Intent, PatchBody, Preconditions},
};
use serde_json::{Value, json};
use std::{ops::Deref, sync::Arc};

#[derive(Clone)]
pub(crate) struct Named(Arc<Target>);

impl Named {
    pub fn new(connection: &Arc<Connection>, manager: &str, kind: Kind, key: Key) -> Self {
        Self::with_repeat(connection, manager, kind, key, Repeat::Never)
    }

    pub fn with_repeat(connection: &Arc<Connection>, manager: &str, kind: Kind, key: Key, repeat: Repeat) -> Self {
        let scope = Scope::of(Arc::new(ClientState::new(connection, manager.into())));
        let mut target = Target::new(scope, kind, key);
        (target.options.force, target.repeat) = (true, Some(repeat));
        Self(Arc::new(target))
    }

    pub async fn get(&self) -> Result<Option<Value>> {
        self.live(&self.key).await?.map(|record| self.whole(&record)).transpose()
    }

    pub async fn get_as<K: Object>(&self) -> Result<Option<K>> {
        self.live(&self.key).await?.map(|record| record.decode_object(&self.kind)).transpose()
    }

    /// Fails with a conflict if the object exists. A POST would need the right to create any name.
    pub async fn create(&self, object: Value) -> Result<Value> {
        self.apply_under(Preconditions::absence(), object).await
    }

    /// On condition of the version of `seen`.
    pub async fn apply_over(&self, seen: &Value, object: Value) -> Result<Value> {
        self.apply_under(Preconditions::take_from(&mut json!({"metadata": seen["metadata"]})), object).await
    }

    async fn apply_under(&self, conditions: Preconditions, object: Value) -> Result<Value> {
        let intent = Intent::verbatim(object, conditions, &self.kind, &self.key)?;
        self.whole(&*self.writer().apply(intent).await?)
    }

    /// A merge patch, on condition of the version of `seen`.
    pub async fn patch(&self, seen: &Value, patch: Value) -> Result<Value> {
        self.patch_over(Version::parse(seen["metadata"]["resourceVersion"].as_str().unwrap_or_default()), patch).await
    }

    pub async fn patch_over(&self, version: Version, patch: Value) -> Result<Value> {
        let patch = Preconditions { uid: None, version: Some(version) }.put_in(patch);
        self.whole(&*self.writer().patch(PatchBody::Merge(patch)).await?)
    }

    fn whole(&self, record: &Record) -> Result<Value> {
        record.decode_with_managed_fields(&self.kind)
    }

    /// Starts a watch of the object's metadata, which lasts as long as the waiter.
    pub fn watch(&self) -> Result<Waiter> {
        self.watch_as(true)
    }

    pub fn watch_whole(&self) -> Result<Waiter> {
        self.watch_as(false)
    }

    fn watch_as(&self, metadata_only: bool) -> Result<Waiter> {
        let spec = CacheSpec { metadata_only, ..CacheSpec::everything(self.kind.clone()) }.of_one(&self.key);
        let connection = &self.scope.client.connection;
        let (cache, _) = connection.use_cache(&CheckedWatch::implied(spec), None);
        let waiter = Waiter::new(cache.clone(), self.key.clone());
        connection.start(&cache);
        waiter
    }
}

impl Deref for Named {
    type Target = Target;

    fn deref(&self) -> &Target {
        &self.0
    }
}
