use super::{
    detach::detach,
    macros::opaque_debug,
    run::{Permission, RunState},
    scope::Scope,
    target::{Choices, Target},
};
use crate::model::{Call, Error, Freshness, Key, Kind, Object, Result};
use evenkeel_core::write::{Child, Intent, QuantityPaths, to_sparse_json};
use serde::Serialize;
use serde_json::Value;
use std::{marker::PhantomData, sync::Arc};

/// A forced apply of a child that the run's primary controls. Await it.
///
/// It sends nothing if nothing would change. It is always conditional on the version that was checked, so it never
/// writes to an object that somebody else has come to control. A version or a UID in the child is ignored.
///
/// It fails with [`NotOwned`](crate::ErrorKind::NotOwned) for an object that the primary does not control, and with
/// [`Misuse`](crate::ErrorKind::Misuse) for a child that the garbage collector would mistreat or that the cache would
/// not show. Without `create_only`, it fails with [`Conflict`](crate::ErrorKind::Conflict) if this run has read that
/// there is no such object, and there now is.
#[must_use = "nothing happens until this is awaited"]
pub struct Own<K> {
    scope: Scope,
    run: Arc<RunState>,
    key: Key,
    child: Result<(Value, QuantityPaths)>,
    choices: Choices,
    adopt: bool,
    create_only: bool,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Own<K> {
    pub(crate) fn new(scope: Scope, run: Arc<RunState>, child: K) -> Self
    where
        K: Serialize,
    {
        let (key, choices) = (Key::of(&child), Choices::default());
        let child = to_sparse_json(&child).map(|json| (json, QuantityPaths::of(child)));
        Self { scope, run, key, child, choices, adopt: false, create_only: false, object: PhantomData }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.choices.kind = Some(kind.clone());
        self
    }

    /// Has the server check the write and store nothing. The child still counts as wanted for `prune`.
    pub fn dry_run(mut self) -> Self {
        self.choices.options.dry_run = true;
        self
    }

    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) if the child has changed since this run saw it.
    pub fn locked(mut self) -> Self {
        self.choices.options.locked = true;
        self
    }

    /// Takes over an object of this name that nobody controls.
    pub fn adopt(mut self) -> Self {
        self.adopt = true;
        self
    }

    /// Makes the child if it is missing, and otherwise returns it as it is. For a generated password, or a Job.
    ///
    /// With [`adopt`](Self::adopt), an object that nobody controls gains the owner reference and the child's labels,
    /// and keeps the rest.
    pub fn create_only(mut self) -> Self {
        self.create_only = true;
        self
    }

    fn start(self) -> Result<Call<Arc<K>>> {
        let Self { scope, run, key, child, mut choices, adopt, create_only, .. } = self;
        if key.name().is_empty() && child.as_ref().is_ok_and(|(it, _)| it["metadata"]["generateName"].is_string()) {
            return Err(Error::misuse(format!(
                "{} {} cannot own an object by `generateName`, since each run must find the same child again; \
                 give it a name, or make it with `create` and an owner reference",
                run.mandate.kind,
                run.key()
            )));
        }
        choices.options.force = true;
        let target = Target::checked::<K>(scope, key, choices, Permission::Own)?;
        let Target { scope, kind, key, .. } = &target;
        // First, so that `prune` spares a child whose `own` has failed for any reason.
        run.journal.try_to_own(scope.address(kind, key));
        let (child, quantities) = child?;
        if run.key().namespace().is_none_or(|own| key.namespace() == Some(own))
            && let Some(used) = scope.client.cache_of(kind)
        {
            scope.route(used, used.cache.covering_feed(key.namespace())?, &Freshness::Cached)?;
        }
        let child = Child {
            intent: Intent::new(child, quantities, kind, key)?,
            owner_kind: run.mandate.kind.clone(),
            owner_key: run.key().clone(),
            owner_uid: run.journal.primary_uid(),
            adopt,
            create_only,
        };
        Ok(detach(target, async move |target| {
            let writer = target.writer();
            let record = writer.finish(writer.own(child).await).await?;
            target.decode_result(&record)
        }))
    }
}

impl<K: Object> IntoFuture for Own<K> {
    type Output = Result<Arc<K>, Error>;
    type IntoFuture = Call<Arc<K>>;

    fn into_future(self) -> Self::IntoFuture {
        self.start().unwrap_or_else(|error| Call::ready(Err(error)))
    }
}

opaque_debug!(Own);
