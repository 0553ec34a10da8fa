//! Children: making them, keeping them as intended, and deleting those that are no longer wanted.

use super::{
    delete::Delete,
    intent::{Intent, Preconditions, metadata, to_json},
    journal::{Journal, Need},
    list::List,
    managed::applied_entry,
    opaque_debug,
    quantities::QuantityPaths,
    scope::Scope,
    writer::{WriteOptions, Writer, detach},
};
use crate::{
    cache::Record,
    model::{
        Call, Error, ErrorKind, Key, Kind, Object, Result, Version,
        upstream::kube::core::{DynamicObject, PartialObjectMeta},
    },
};
use serde::Serialize;
use serde_json::{Value, json};
use std::{marker::PhantomData, sync::Arc};

/// After this many conflicts in a row, the run is repeated instead.
const CONFLICTS: usize = 5;

/// A forced apply of a child that the run's primary controls. Await it.
///
/// It sends nothing if nothing would change. It is always conditional on the version that was checked, so it never
/// writes to an object that somebody else has come to control. It fails with [`NotOwned`](ErrorKind::NotOwned) for such
/// an object, and with [`Misuse`](ErrorKind::Misuse) for a child that the garbage collector would mistreat or that the
/// cache would not show.
#[must_use = "nothing happens until this is awaited"]
pub struct Own<K> {
    scope: Scope,
    run: Arc<Journal>,
    key: Key,
    child: Result<(Value, QuantityPaths)>,
    options: WriteOptions,
    adopt: bool,
    create_only: bool,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Own<K> {
    pub(crate) fn new(scope: Scope, run: Arc<Journal>, child: K) -> Self
    where
        K: Serialize,
    {
        let (key, options) = (Key::of(&child), WriteOptions { force: true, ..WriteOptions::default() });
        let child = to_json(&child).map(|json| (json, QuantityPaths::of(child)));
        Self { scope, run, key, child, options, adopt: false, create_only: false, object: PhantomData }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.options.kind = Some(kind.clone());
        self
    }

    /// Has the server check the write and store nothing. The child still counts as wanted for `prune`.
    pub fn dry_run(mut self) -> Self {
        self.options.dry_run = true;
        self
    }

    /// Fails with [`Conflict`](ErrorKind::Conflict) if the child has changed since this run saw it.
    pub fn locked(mut self) -> Self {
        self.options.locked = true;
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
        let Self { scope, run, key, child, options, adopt, create_only, .. } = self;
        let writer = Writer::new::<K>(scope.clone(), key, options, Need::Own)?;
        run.try_to_own(&writer.kind, &writer.key);
        let (child, quantities) = child?;
        let mut intent = Intent::new(child, quantities, (&writer.kind, &writer.key), false)?;
        let owning = Owning { writer, run, adopt, create_only, wants_body: !K::metadata_api() };
        owning.check_place(&intent)?;
        owning.add_owner_reference(&mut intent.object)?;
        Ok(detach(&scope, async move {
            let (record, Writer { scope, kind, .. }) = (owning.own(&intent).await?, &owning.writer);
            scope.decode(kind, &record)
        }))
    }
}

struct Owning {
    writer: Writer,
    run: Arc<Journal>,
    adopt: bool,
    create_only: bool,
    wants_body: bool,
}

impl Owning {
    fn refuse(&self, kind: ErrorKind, reason: impl std::fmt::Display) -> Error {
        let (owner, child) = (&self.run, &self.writer);
        Error::new(kind, format!("{} {} cannot own {} {}: {reason}", owner.kind, owner.key, child.kind, child.key))
    }

    fn check_place(&self, intent: &Intent) -> Result<()> {
        let Writer { scope, kind, key, .. } = &self.writer;
        if self.run.key.namespace().is_some() && self.run.key.namespace() != key.namespace() {
            let reason =
                "garbage collection needs a child in its owner's namespace; use `apply`, and a finalizer to delete it";
            return Err(self.refuse(ErrorKind::Misuse, reason));
        }
        let Some(cache) = scope.view.bound(kind).map(|bound| &bound.cache) else { return Ok(()) };
        cache.can_answer(key.namespace())?;
        let labels = &intent.object["metadata"]["labels"];
        if !cache.spec.labels.matches(|name| labels[name].as_str())
            || cache.spec.fields.matches(&intent.object) == Some(false)
        {
            let reason =
                format_args!("it would be outside the cache `{}`; make it match, or widen the `Watch`", cache.spec);
            return Err(self.refuse(ErrorKind::Misuse, reason));
        }
        Ok(())
    }

    fn add_owner_reference(&self, child: &mut Value) -> Result<()> {
        let (owner, uid) = (&self.run, self.run.primary_uid());
        let mut references = child["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        references.retain(|reference| reference["uid"] != uid);
        if references.iter().any(|reference| reference["controller"] == true) {
            return Err(self.refuse(ErrorKind::Misuse, "it names another controller; leave out its `ownerReferences`"));
        }
        references.push(json!({
            "apiVersion": owner.kind.api_version(),
            "kind": owner.kind.name(),
            "name": owner.key.name(),
            "uid": uid,
            "controller": true,
            "blockOwnerDeletion": true,
        }));
        metadata(child).and_then(|meta| meta.insert("ownerReferences".into(), references.into()));
        Ok(())
    }

    /// Whether the primary controls it. `false` means that it may be adopted.
    fn controls(&self, child: &Record) -> Result<bool> {
        match child.controller() {
            Some(owner) if owner.uid == self.run.primary_uid() => Ok(true),
            Some(owner) if owner.is_a(&self.run.kind) && owner.name == self.run.key.name() => Err(self.refuse(
                ErrorKind::NotOwned,
                "an earlier object of this name controls it; wait for it to be collected",
            )),
            Some(owner) => Err(self.refuse(
                ErrorKind::NotOwned,
                format_args!("{} {} controls it; choose another name", owner.kind, owner.name),
            )),
            None if self.adopt => Ok(false),
            None => Err(self.refuse(
                ErrorKind::NotOwned,
                "it exists, and nobody controls it; delete it, or take it with `.adopt()`",
            )),
        }
    }

    async fn own(&self, intent: &Intent) -> Result<Arc<Record>> {
        let writer = &self.writer;
        writer.subscribe();
        let mut current = if writer.options.locked { writer.basis().await? } else { writer.cached().await? };
        let mut conflicts = 0;
        loop {
            let result = match &current {
                // No object has version 1, and a missing one ignores the condition. So this can only create.
                None => {
                    writer
                        .send_apply(intent, &Preconditions { uid: None, version: Some(Version::numbered(1)) }, None)
                        .await
                }
                Some(child) if self.create_only => self.keep(child, intent).await,
                Some(child) => {
                    self.controls(child)?;
                    match writer.skip(intent, child, self.wants_body).await? {
                        Some(unchanged) => Ok(unchanged),
                        None => writer.send_apply(intent, &Preconditions::of(child), Some(child)).await,
                    }
                }
            };
            conflicts += 1;
            match result {
                Err(error) if error.is(ErrorKind::Conflict) && !writer.options.locked && conflicts < CONFLICTS => {
                    current = writer.live().await?;
                }
                result => return writer.catch_up_after(result).await,
            }
        }
    }

    /// Leaves an existing child's content alone, and only sees to it that it is ours and that the cache shows it.
    async fn keep(&self, child: &Arc<Record>, intent: &Intent) -> Result<Arc<Record>> {
        let Writer { kind, key, .. } = &self.writer;
        let (ours, cache) = (self.controls(child)?, self.writer.cache());
        if ours && cache.is_none_or(|cache| child.matches(&cache.spec.labels)) {
            let gone = || Error::new(ErrorKind::Conflict, format!("{kind} {key} went while it was being read"));
            let child = match cache.filter(|cache| cache.spec.metadata_only && self.wants_body) {
                Some(cache) => cache.body(key).await?.filter(|body| body.uid() == child.uid()).ok_or_else(gone)?,
                None => child.clone(),
            };
            self.run.saw(kind, key, Some(&child));
            return Ok(child);
        }
        let before = to_json(&child.decode::<PartialObjectMeta>(kind)?)?;
        let (stored, wanted) = (&before["metadata"], &intent.object["metadata"]);
        let mut references = stored["ownerReferences"].as_array().cloned().unwrap_or_default();
        references.retain(|reference| reference["uid"] != self.run.primary_uid());
        references.extend(wanted["ownerReferences"].as_array().and_then(|wanted| wanted.last()).cloned());
        let patch =
            json!({"metadata": {"ownerReferences": references, "labels": wanted.get("labels").unwrap_or(&json!({}))}});
        self.writer.merge_locked(&patch, child).await
    }
}

impl<K: Object> IntoFuture for Own<K> {
    type Output = Result<Arc<K>, Error>;
    type IntoFuture = Call<Arc<K>>;

    fn into_future(self) -> Self::IntoFuture {
        self.start().unwrap_or_else(|error| Call::ready(Err(error)))
    }
}

/// A deletion of the children of one kind that this run did not try to `own`. Await it, after every `own` of the kind.
///
/// It takes only children that the primary controls and that this controller applied. It returns their keys.
#[must_use = "nothing happens until this is awaited"]
pub struct Prune<K> {
    scope: Scope,
    run: Arc<Journal>,
    kind: Option<Kind>,
    dry_run: bool,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Prune<K> {
    pub(crate) fn new(scope: Scope, run: Arc<Journal>) -> Self {
        Self { scope, run, kind: None, dry_run: false, object: PhantomData }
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

    async fn prune(self) -> Result<Vec<Key>> {
        let kind = self.scope.target::<K>(self.kind.as_ref(), Some(Need::Own))?.kind.into_owned();
        let (_, children) = List::<PartialObjectMeta>::new(self.scope.clone()).kind(&kind).owned().records().await?;
        let mut pruned = Vec::new();
        for child in children.iter().filter(|child| !child.terminating && !self.run.tried_to_own(&kind, &child.key)) {
            let meta = to_json(&child.decode_with_managed_fields::<PartialObjectMeta>(&kind)?)?;
            if applied_entry(&meta, &self.scope.view.manager, false).is_none() {
                continue;
            }
            let delete = Delete::<DynamicObject>::new(self.scope.clone(), child.key.clone()).kind(&kind).only(child);
            if self.dry_run { delete.dry_run() } else { delete }.await?;
            pruned.push(child.key.clone());
        }
        Ok(pruned)
    }
}

impl<K: Object> IntoFuture for Prune<K> {
    type Output = Result<Vec<Key>, Error>;
    type IntoFuture = Call<Vec<Key>>;

    fn into_future(self) -> Self::IntoFuture {
        Call::new(self.prune())
    }
}

opaque_debug!(Own, Prune);
