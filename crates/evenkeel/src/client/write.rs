use super::{
    create,
    intent::{Intent, to_json},
    journal::Need,
    opaque_debug,
    patch::{Body, Patch},
    quantities::QuantityPaths,
    scope::Scope,
    writer::{WriteOptions, Writer, detach},
};
use crate::model::{Call, Error, Key, Kind, Object, Result};
use serde::Serialize;
use serde_json::Value;
use std::sync::Arc;

/// A write that returns the stored object. Await it.
///
/// In a run, a write is first sent on condition of the UID and version that the run knows. That proves the change
/// the run's own, so it does not wake the run's primary. After a conflict, `apply`, `patch` and `set_status` are sent
/// again on condition of the UID alone, and the primary runs once more. For a status that costs a live read, since the
/// server does not check the UID there.
///
/// A request that certainly had no effect is repeated, and so is one that is safe to repeat. Any other lost response
/// is [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
#[must_use = "nothing happens until this is awaited"]
pub struct Write<K> {
    scope: Scope,
    key: Key,
    verb: Result<Verb<K>>,
    options: WriteOptions,
}

enum Verb<K> {
    Create(Value),
    Apply(Value, QuantityPaths),
    Edit { seen: Arc<K>, before: Value, after: Value },
    Replace(Value),
    Patch(Body),
}

impl<K: Object> Write<K> {
    fn new(scope: Scope, key: Key, verb: Result<Verb<K>>) -> Self {
        Self { scope, key, verb, options: WriteOptions::default() }
    }

    pub(crate) fn patch(scope: Scope, key: Key, patch: Patch) -> Self {
        let verb = patch.0.map(|body| match body {
            Body::Apply(object) => Verb::Apply(object, QuantityPaths::none()),
            other => Verb::Patch(other),
        });
        Self::new(scope, key, verb)
    }

    pub(crate) fn internal(mut self) -> Self {
        self.options.internal = true;
        self
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.options.kind = Some(kind.clone());
        self
    }

    /// Has the server check the write and store nothing. No cache hears of it.
    pub fn dry_run(mut self) -> Self {
        self.options.dry_run = true;
        self
    }

    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) if the object has changed since this run saw it, or, outside
    /// a run, since the cache did. A write whose body holds a `resourceVersion` is always locked to that version.
    pub fn locked(mut self) -> Self {
        self.options.locked = true;
        self
    }

    /// Writes under this field manager.
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.options.manager = Some(name.into());
        self
    }

    /// Whether an apply takes over fields that other managers own, or fails with
    /// [`FieldConflict`](crate::ErrorKind::FieldConflict). Off by default, but on for `set_status`.
    pub fn force(mut self, force: bool) -> Self {
        self.options.force = force;
        self
    }

    /// Writes the `status` subresource. A create cannot.
    pub fn status(mut self) -> Self {
        self.options.status = true;
        self
    }

    async fn run(self) -> Result<Arc<K>> {
        let Self { scope, key, verb, options } = self;
        let verb = verb?;
        let mut writer = match verb {
            Verb::Create(_) => create::writer::<K>(scope, &key, options)?,
            Verb::Replace(_) => Writer::new::<K>(scope, key, options, Need::Replace)?,
            _ => Writer::new::<K>(scope, key, options, Need::Write)?,
        };
        if !matches!(verb, Verb::Create(_)) {
            writer.subscribe();
        }
        let result = match verb {
            Verb::Create(object) => writer.create(object).await,
            Verb::Apply(object, quantities) => {
                let intent = Intent::new(object, quantities, (&writer.kind, &writer.key), writer.options.status)?;
                writer.apply(&intent, !K::metadata_api()).await
            }
            Verb::Edit { seen, before, after } if before == after => return Ok(seen),
            Verb::Edit { seen, before, after } => writer.edit(seen.meta(), &before, &after).await,
            Verb::Replace(_) if K::metadata_api() => {
                let (kind, key) = (&writer.kind, &writer.key);
                Err(Error::misuse(format!("replacing {kind} {key} with its metadata would erase the rest; use `edit`")))
            }
            Verb::Replace(object) => writer.replace(object).await,
            Verb::Patch(body) => writer.patch(body).await,
        };
        let record = writer.catch_up_after(result).await?;
        writer.scope.decode(&writer.kind, &record).map_err(|error| error.during("the write succeeded"))
    }
}

impl<K: Object + Serialize> Write<K> {
    pub(crate) fn create(scope: Scope, object: &K) -> Self {
        Self::new(scope, Key::of(object), to_json(object).map(Verb::Create))
    }

    pub(crate) fn apply(scope: Scope, object: K) -> Self {
        let (key, json) = (Key::of(&object), to_json(&object));
        Self::new(scope, key, json.map(|json| Verb::Apply(json, QuantityPaths::of(object))))
    }

    pub(crate) fn replace(scope: Scope, object: &K) -> Self {
        Self::new(scope, Key::of(object), to_json(object).map(Verb::Replace))
    }

    pub(crate) fn edit(scope: Scope, seen: &Arc<K>, change: impl FnOnce(&mut K)) -> Self
    where
        K: Clone,
    {
        let mut changed = K::clone(seen);
        change(&mut changed);
        let verb = to_json(&**seen)
            .and_then(|before| Ok(Verb::Edit { seen: seen.clone(), before, after: to_json(&changed)? }));
        Self::new(scope, Key::of(&**seen), verb)
    }
}

impl<K: Object> IntoFuture for Write<K> {
    type Output = Result<Arc<K>, Error>;
    type IntoFuture = Call<Arc<K>>;

    fn into_future(self) -> Self::IntoFuture {
        detach(&self.scope.clone(), self.run())
    }
}

opaque_debug!(Write);
