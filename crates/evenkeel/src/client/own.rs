use super::{
    detach::detach,
    macros::opaque_debug,
    on_demand::{Need, Watching},
    permission::Permission,
    run::{Mandate, RunState},
    scope::Scope,
    target::{Choices, Target},
};
use crate::model::{Call, Error, ErrorKind, Freshness, Key, Kind, Object, Result};
use evenkeel_core::write::{Child, ChildScope, Intent, Propagation, QuantityPaths, can_refer, to_sparse_json};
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
///
/// The child that it returns may be on its way out, which [`is_terminating`](crate::is_terminating) tells. The primary runs
/// again when it has gone.
#[must_use = "nothing happens until this is awaited"]
pub struct Own<K> {
    scope: Scope,
    run: Arc<RunState>,
    key: Key,
    child: Result<(Value, QuantityPaths)>,
    choices: Choices,
    adopt: bool,
    create_only: bool,
    recreate: Option<Propagation>,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Own<K> {
    pub(crate) fn new(scope: Scope, run: Arc<RunState>, child: K) -> Self
    where
        K: Serialize,
    {
        let (key, choices) = (Key::of(&child), Choices::default());
        let child = to_sparse_json(&child).map(|json| (json, QuantityPaths::of(child)));
        Self { scope, run, key, child, choices, adopt: false, create_only: false, recreate: None, object: PhantomData }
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

    /// Deletes the child and makes it anew if the server refuses the change because a field is immutable.
    ///
    /// A dry run must first prove that the new object would be accepted. If it would not, the call fails and the old one
    /// stays. It also stays if the new one would be no different. While the old one is terminating, the call returns that, and the primary runs again when it has gone.
    ///
    /// With [`Propagation::Orphan`], a StatefulSet's Pods go on running, and the new one adopts them.
    pub fn recreate_if_immutable(mut self, propagation: Propagation) -> Self {
        self.recreate = Some(propagation);
        self
    }

    fn target(&self) -> Result<(Kind, Key)> {
        let kind = Kind::resolve::<K>(self.choices.kind.as_ref())?;
        kind.locate(self.key.clone(), self.scope.namespace()).map(|key| (kind, key))
    }

    fn note_of_failure(&self) -> impl FnOnce() + Send + use<K> {
        let (run, target) = (self.run.clone(), self.target());
        move || target.into_iter().for_each(|(kind, key)| run.visits.lock().intentions.failed_to_own(&kind, &key))
    }

    fn start(self) -> Result<Call<Arc<K>>> {
        let Self { scope, run, key, child, mut choices, adopt, create_only, recreate, .. } = self;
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
        let place = place_of_child(scope, &run, kind, key)?;
        if let Some(place) = &place {
            let visits = &mut *run.visits.lock();
            let is_declared = scope.venue.is_none() && is_declared_child(&run, kind, key);
            if visits.intentions.tried(place) && !is_declared {
                // At home, the watch of one namespace may not show them all.
                let client = if scope.venue.is_some() { &scope.client } else { &run.home };
                visits.owned.push((kind.clone(), client.clone(), scope.venue.clone()));
            }
        }
        let (child, quantities) = child?;
        if create_only && recreate.is_some() {
            let fault =
                format!("`create_only` never changes {kind} {key}, so `recreate_if_immutable` means nothing; keep one");
            return Err(Error::misuse(fault));
        }
        let Mandate { controller, grants, .. } = &*run.mandate;
        if recreate.is_some()
            && scope.venue.is_none()
            && grants.check_name(controller, kind, &Permission::Create, key).is_err()
        {
            return Err(Error::misuse(format!(
                "the dry run of `recreate_if_immutable` needs the right to create any name; add \
                 `.uses(Access::<{kind}>::create())` to the controller {controller:?}"
            )));
        }
        let by_label = place.as_ref().is_some_and(|place| !place.by_reference);
        if let Some(used) = scope.client.cache_of(kind).filter(|_| by_label || can_refer(key, run.key())) {
            let feed = used.cache.covering_feed(key).map_err(|error| scope.placed(scope.not_covered(error)))?;
            scope.route(used, feed, &Freshness::Cached)?;
        }
        let mut child = Child {
            intent: Intent::new(child, quantities, kind, key)?,
            owner_kind: run.mandate.kind.clone(),
            owner_key: run.key().clone(),
            owner_uid: run.journal.primary_uid(),
            adopt,
            create_only,
            by_label,
            is_remote: scope.cluster_name().is_some(),
            recreate,
        };
        target.writer().prepare(&mut child)?;
        Ok(detach(target, async move |target| {
            if let Some(place) = place.filter(|_| !target.options.dry_run) {
                record_on_primary(run.clone(), place).await?;
            }
            let writer = target.writer();
            let record = writer.finish(writer.own(child).await).await?;
            run.journal.owns(&record);
            target.decode_result(&record)
        }))
    }
}

/// Whether a declared cache shows it, so that `prune_all` finds it there.
fn is_declared_child(run: &RunState, kind: &Kind, key: &Key) -> bool {
    run.mandate.grants.declares(kind, &Permission::Own)
        && run.home.cache_of(kind).is_some_and(|used| used.cache.spec.covers(key.namespace()))
}

/// What the primary must record before it has such a child. `None` for one that the declarations alone lead to.
fn place_of_child(scope: &Scope, run: &RunState, kind: &Kind, key: &Key) -> Result<Option<ChildScope>> {
    let Mandate { controller, owns_elsewhere, .. } = &*run.mandate;
    if let Some(venue) = &scope.venue {
        let undeclared = || {
            let message =
                format!("the controller {controller:?} may not own {kind} {key} there; add `.owns_remotely()`");
            scope.placed(Error::new(ErrorKind::Undeclared, message))
        };
        let watched = scope.client.cache_of(kind).map(|used| used.cache.spec.namespaces.as_deref().cloned());
        let place = ChildScope::new(kind, watched.unwrap_or_else(|| venue.namespaces.clone()), None);
        return owns_elsewhere.then(|| Some(place.at(venue.destination.clone()))).ok_or_else(undeclared);
    }
    let any_kind = run.home.any_kind.as_ref().map(|any_kind| any_kind.allowed.clone());
    if can_refer(key, run.key()) {
        let own_namespace = || run.key().namespace().map(|name| [name.into()].into());
        let undeclared = any_kind.filter(|_| !is_declared_child(run, kind, key));
        return Ok(
            undeclared.map(|allowed| ChildScope::new(kind, own_namespace().or(allowed), None).held_by_reference())
        );
    }
    let declared = run.home.by_label.iter().find(|place| place.kind().same_endpoint(kind) && place.covers(key));
    Ok(declared.cloned().or_else(|| any_kind.map(|allowed| ChildScope::new(kind, allowed, None))))
}

/// Has the primary record the place, once in a run.
async fn record_on_primary(run: Arc<RunState>, place: ChildScope) -> Result<()> {
    let is_recorded =
        |run: &RunState, place: &ChildScope| run.visits.lock().recorded.iter().any(|it| it.includes(place));
    if is_recorded(&run, &place) {
        return Ok(());
    }
    let primary = Target::of_primary(&run);
    let record = async move |primary: Target| {
        // Calls that began together all get here.
        if is_recorded(&run, &place) {
            return Ok(());
        }
        let recorded = primary.writer().record_child_scope(&run.journal.primary_uid(), &place).await?;
        run.visits.lock().recorded = recorded;
        Ok(())
    };
    detach(primary, record).await
}

impl<K: Object> Watching for Own<K> {
    fn scope(&mut self) -> &mut Scope {
        &mut self.scope
    }

    /// It also notes the attempt, so that pruning spares the child whatever becomes of the watch.
    fn need(&self) -> Result<Option<Need>> {
        let Self { scope, run, .. } = self;
        // The call itself names the fault.
        let Ok((kind, key)) = self.target() else { return Ok(None) };
        run.journal.try_to_own(scope.address(&kind, &key));
        Ok(Some(Need { namespace: key.namespace().map(Into::into), kind, permission: Permission::Own }))
    }
}

impl<K: Object> IntoFuture for Own<K> {
    type Output = Result<Arc<K>, Error>;
    type IntoFuture = Call<Arc<K>>;

    fn into_future(self) -> Self::IntoFuture {
        let note_failure = self.run.mandate.owns_elsewhere.then(|| self.note_of_failure());
        let call = self.when_ready(|own| own.start().unwrap_or_else(|error| Call::ready(Err(error))));
        match note_failure {
            Some(note) => Call::new(async { call.await.inspect_err(|_| note()) }),
            None => call,
        }
    }
}

opaque_debug!(Own);
