use super::{
    delete::Delete,
    macros::opaque_debug,
    on_demand::{Need, Watching},
    permission::Permission,
    run::RunState,
    scope::Scope,
    selection::Selection,
};
use crate::model::{Call, Error, Key, Kind, Object, Result, Shape, upstream::kube::core::DynamicObject};
use evenkeel_core::{journal::Aspect, write::is_unwanted};
use std::{marker::PhantomData, sync::Arc};

/// A deletion of the children of one kind that this run did not try to `own`. Await it, after every `own` of the kind.
///
/// It takes only children that the primary controls, that this controller has applied or owned, and that its cache
/// shows. It skips those that are terminating, and stops with [`Conflict`](crate::ErrorKind::Conflict) at one that has
/// changed since the cache showed it. It returns their keys.
#[must_use = "nothing happens until this is awaited"]
pub struct Prune<K> {
    scope: Scope,
    run: Arc<RunState>,
    kind: Option<Kind>,
    dry_run: bool,
    any_manager: bool,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Prune<K> {
    pub(crate) fn new(scope: Scope, run: Arc<RunState>) -> Self {
        Self { scope, run, kind: None, dry_run: false, any_manager: false, object: PhantomData }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.kind = Some(kind.clone());
        self
    }

    /// Returns the keys, and deletes nothing.
    pub fn dry_run(mut self) -> Self {
        self.dry_run = true;
        self
    }

    /// Takes every unwanted object of the kind that the primary controls, whoever made it and however: by `create`, or
    /// by the operator that this one replaces. That includes the children of another controller of the same primary.
    pub fn any_manager(mut self) -> Self {
        self.any_manager = true;
        self
    }

    async fn prune(self) -> Result<Vec<Key>> {
        let Self { scope, run, .. } = &self;
        let resolved = scope.resolve::<K>(self.kind.as_ref(), &Permission::Own)?;
        let kind = &*resolved.kind;
        let children = Selection { owned: true, ..Selection::default() }
            .find(scope, &resolved, Shape::Metadata, |_| Aspect::Whole)
            .await?;
        let mut pruned = Vec::new();
        let manager = (!self.any_manager).then_some(scope.client.manager.as_str());
        for child in children.records.iter() {
            let address = scope.address(kind, &child.key);
            if !is_unwanted(child, kind, &address, &run.journal, manager)? {
                continue;
            }
            run.journal.met(address, Some(child));
            let delete = Delete::<DynamicObject>::new(scope.clone(), child.key.clone()).kind(kind).only(child);
            if self.dry_run { delete.dry_run() } else { delete }.await?;
            pruned.push(child.key.clone());
        }
        Ok(pruned)
    }
}

impl<K: Object> Watching for Prune<K> {
    fn scope(&mut self) -> &mut Scope {
        &mut self.scope
    }

    fn need(&self) -> Result<Option<Need>> {
        let kind = Kind::resolve::<K>(self.kind.as_ref())?;
        let namespace = self.scope.namespace().filter(|_| !self.scope.owns_by_label(&kind)).map(Into::into);
        Ok(Some(Need { kind, namespace, permission: Permission::Own }))
    }
}

impl<K: Object> IntoFuture for Prune<K> {
    type Output = Result<Vec<Key>, Error>;
    type IntoFuture = Call<Vec<Key>>;

    fn into_future(self) -> Self::IntoFuture {
        self.when_ready(|prune| Call::new(prune.prune()))
    }
}

opaque_debug!(Prune);
