use super::{
    detach::detach,
    macros::opaque_debug,
    patch::{Body, Patch},
    permission::Permission,
    scope::Scope,
    target::{Choices, Target},
};
use crate::model::{Call, Error, Key, Kind, Object, Result, Version};
use evenkeel_core::{
    object::Record,
    write::{Edit, Intent, PatchBody, Preconditions, QuantityPaths, StatusCall, to_json, to_sparse_json},
};
use serde::Serialize;
use serde_json::Value;
use std::sync::Arc;

/// A write that returns the stored object. Await it.
///
/// In a run, a write is first sent on condition of the version that the run or its cache knows, or of the absence. That
/// proves the change the run's own, so it does not wake the run's primary. A create has no condition, and nor has a
/// write to an object that neither knows. A run's writes to one object are sent one after the other, and subscribe to it.
///
/// After a conflict, `apply`, `patch` and `set_status` are sent again, and the primary runs once more. But they fail
/// with [`Conflict`](crate::ErrorKind::Conflict) if what they rest on has changed since the run read it: an absence, or
/// a list that a patch replaces or counts in.
///
/// A request that certainly had no effect is repeated, and so is one that is safe to repeat. Any other lost response
/// is [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
#[must_use = "nothing happens until this is awaited"]
pub struct Write<K> {
    scope: Scope,
    key: Key,
    operation: Result<Operation>,
    choices: Choices,
    /// The result of an edit that makes no difference.
    unchanged: Option<Arc<K>>,
}

enum Operation {
    Create(Value),
    Apply(Value, QuantityPaths),
    SetStatus(Value, StatusCall),
    Edit(Edit),
    Replace(Value),
    Patch(PatchBody),
}

impl<K: Object> Write<K> {
    fn new(scope: Scope, key: Key, operation: Result<Operation>) -> Self {
        Self { scope, key, operation, choices: Choices::default(), unchanged: None }
    }

    pub(crate) fn patch(scope: Scope, key: Key, patch: Patch) -> Self {
        let operation = patch.0.map(|body| match body {
            Body::Apply(object) => Operation::Apply(object, QuantityPaths::none()),
            Body::Patch(body) => Operation::Patch(body),
        });
        Self::new(scope, key, operation)
    }

    pub(crate) fn set_status(scope: Scope, key: Key, status: &impl Serialize, call: StatusCall) -> Self {
        let body = |status: Value| Value::Object([("status".to_owned(), status)].into_iter().collect());
        Self::new(scope, key, to_sparse_json(status).map(|status| Operation::SetStatus(body(status), call)))
            .status()
            .force(true)
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.choices.kind = Some(kind.clone());
        self
    }

    /// Has the server check the write and store nothing. No cache hears of it.
    pub fn dry_run(mut self) -> Self {
        self.choices.options.dry_run = true;
        self
    }

    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) if the object has changed since this run read it, or, outside
    /// a run, since the cache did. The run's own writes are no such change.
    ///
    /// A write whose body holds a `resourceVersion` is always locked to that version. With no version to go by, it fails
    /// with [`Misuse`](crate::ErrorKind::Misuse). A create is never locked.
    pub fn locked(mut self) -> Self {
        self.choices.options.locked = true;
        self
    }

    /// Writes under this field manager.
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.choices.manager = Some(name.into());
        self
    }

    /// Whether an apply takes over fields that other managers own, or fails with
    /// [`FieldConflict`](crate::ErrorKind::FieldConflict). Off by default, but on for `set_status`.
    pub fn force(mut self, force: bool) -> Self {
        self.choices.options.force = force;
        self
    }

    /// Writes the `status` subresource. A create cannot.
    pub fn status(self) -> Self {
        self.subresource("status")
    }

    /// Writes a subresource that takes and returns the object itself, such as a Pod's `resize`. Such an apply is never
    /// skipped. For a subresource with a body of its own, see [`Subresource`](crate::Subresource).
    pub fn subresource(mut self, name: &str) -> Self {
        self.choices.options.status = name == "status";
        self.choices.options.other_subresource = (name != "status").then(|| name.into());
        self
    }

    fn start(self) -> Result<Call<Arc<K>>> {
        let Self { scope, key, operation, mut choices, unchanged } = self;
        let operation = operation?;
        choices.options.is_partial = matches!(operation, Operation::SetStatus(_, StatusCall::Part));
        match choices.options.subresource() {
            Some("scale") => return Err(Error::misuse(format!("the scale of {key} is another kind; use `scale`"))),
            Some("eviction") => return Err(Error::misuse(format!("an eviction of {key} is no patch; use `evict`"))),
            _ => {}
        }
        let target = match &operation {
            Operation::Create(_) => target_of_create::<K>(scope, &key, choices)?,
            Operation::Replace(_) => Target::checked::<K>(scope, key, choices, Permission::Replace)?,
            _ => Target::checked::<K>(scope, key, choices, Permission::Patch)?,
        };
        if matches!(operation, Operation::Replace(_)) && K::metadata_api() {
            let (kind, key) = (&target.kind, &target.key);
            return Err(Error::misuse(format!(
                "replacing {kind} {key} with its metadata would erase the rest; use `edit`"
            )));
        }
        if let Some(seen) = unchanged {
            return Ok(Call::new(async move { target.writer().edit_nothing().await.map(|()| seen) }));
        }
        Ok(detach(target, async move |target| {
            let record = operation.make(&target).await?;
            target.decode_result(&record)
        }))
    }
}

/// The name may be empty. It is then generated, or the kind is a review, which has none.
fn target_of_create<K: Object>(scope: Scope, key: &Key, choices: Choices) -> Result<Target> {
    if choices.options.status {
        return Err(Error::misuse("a create cannot write the status subresource; create first, then write the status"));
    }
    if let Some(name) = choices.options.subresource() {
        return Err(Error::misuse(format!("this makes a whole object; use `subresource(key, {name:?}).create(body)`")));
    }
    let name = if key.name().is_empty() { "(unnamed)" } else { key.name() };
    let named = Key::from_parts(key.namespace().unwrap_or_default(), name);
    let target = Target::checked::<K>(scope, named, choices, Permission::Create)?;
    Ok(Target { key: Key::from_parts(target.key.namespace().unwrap_or_default(), key.name()), ..target })
}

impl Operation {
    async fn make(self, target: &Target) -> Result<Arc<Record>> {
        let (mut writer, Target { kind, key, options, .. }) = (target.writer(), target);
        let result = match self {
            Self::Create(object) => writer.create(object).await,
            Self::Apply(object, paths) if options.status => {
                writer.apply(Intent::of_status(object, paths, kind, key)?).await
            }
            Self::Apply(object, paths) => writer.apply(Intent::new(object, paths, kind, key)?).await,
            Self::SetStatus(object, call) => {
                writer.set_status(Intent::of_status(object, QuantityPaths::none(), kind, key)?, call).await
            }
            Self::Edit(edit) => writer.edit(edit).await,
            Self::Replace(object) => writer.replace(object).await,
            Self::Patch(body) => writer.patch(body).await,
        };
        writer.finish(result).await
    }
}

impl<K: Object + Serialize> Write<K> {
    pub(crate) fn create(scope: Scope, object: &K) -> Self {
        Self::new(scope, Key::of(object), to_json(object).map(Operation::Create))
    }

    pub(crate) fn apply(scope: Scope, object: K) -> Self {
        let (key, json) = (Key::of(&object), to_sparse_json(&object));
        Self::new(scope, key, json.map(|json| Operation::Apply(json, QuantityPaths::of(object))))
    }

    pub(crate) fn replace(scope: Scope, object: &K) -> Self {
        Self::new(scope, Key::of(object), to_json(object).map(Operation::Replace))
    }

    pub(crate) fn edit(scope: Scope, seen: &Arc<K>, change: impl FnOnce(&mut K)) -> Self
    where
        K: Clone,
    {
        let mut changed = K::clone(seen);
        change(&mut changed);
        let conditions = Preconditions { uid: seen.meta().uid.clone(), version: Version::of(&**seen) };
        let edit = to_sparse_json(&**seen)
            .and_then(|before| Ok(Edit { seen: conditions, before, after: to_sparse_json(&changed)? }));
        let unchanged = edit.as_ref().is_ok_and(|edit| edit.before == edit.after).then(|| seen.clone());
        Self { unchanged, ..Self::new(scope, Key::of(&**seen), edit.map(Operation::Edit)) }
    }
}

impl<K: Object> IntoFuture for Write<K> {
    type Output = Result<Arc<K>, Error>;
    type IntoFuture = Call<Arc<K>>;

    fn into_future(self) -> Self::IntoFuture {
        self.start().unwrap_or_else(|error| Call::ready(Err(error)))
    }
}

opaque_debug!(Write);
