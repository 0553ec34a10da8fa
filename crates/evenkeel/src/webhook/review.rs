//! What an admission webhook is given.

use super::{question::Question, verdict::Verdict};
use crate::{
    client::{Client, opaque_debug},
    model::{
        Error, Kind, Object, Result, error::clip, kind::type_name, panic::contain, rebase::rebase,
        upstream::api::authentication::v1::UserInfo,
    },
};
use evenkeel_core::{object::decode::json_fault, write::to_sparse_json};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

/// What a request does to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A creation, by any verb.
    Create,
    /// A change, by any verb.
    Update,
    /// A deletion.
    Delete,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// One request that an [`Admission`](crate::Admission) webhook is asked about.
pub struct Review<K> {
    object: K,
    before: Option<K>,
    raw: Box<RawValue>,
    operation: Operation,
    subresource: Option<String>,
    user: UserInfo,
    dry_run: bool,
    client: Client,
}

impl<K: DeserializeOwned> Review<K> {
    /// The error is the reason to deny the request.
    pub(super) fn new(question: Question, kind: &Kind, client: Client) -> Result<Self, String> {
        let Question { operation, user_info: user, object, old_object, dry_run, sub_resource: subresource, .. } =
            question;
        let operations = [Operation::Create, Operation::Update, Operation::Delete];
        let operation = operations.into_iter().find(|known| known.name() == operation);
        let operation = operation.ok_or("this webhook takes only CREATE, UPDATE and DELETE")?;
        let before = old_object.as_ref().and_then(|raw| contain(|| serde_json::from_str(raw.get())).ok()?.ok());
        let raw = object.or(old_object).ok_or("the request holds no object")?;
        let object = serde_json::from_str(raw.get()).map_err(|_| {
            let fault = clip(json_fault::<K>(raw.get().as_bytes(), kind), 500);
            let part = subresource.as_ref().map(|name| format!("'s {name}")).unwrap_or_default();
            format!("this {kind}{part} does not decode as `{}`: {fault}", type_name::<K>())
        })?;
        Ok(Self { object, before, raw, operation, subresource, user, dry_run: dry_run.unwrap_or(false), client })
    }

    /// The new state. For a deletion, the object being deleted.
    pub fn object(&self) -> &K {
        &self.object
    }

    /// The stored state. `None` for a creation, and for a stored object that does not decode, so that it can be mended.
    pub fn before(&self) -> Option<&K> {
        self.before.as_ref()
    }

    /// What the request does.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// Who asks.
    pub fn user(&self) -> &UserInfo {
        &self.user
    }

    /// Whether nothing will be stored. The handler must then have no side effects.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// The operator's client. It reads live until its caches have synced: a webhook never waits for them.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Allows the request with the difference that `change` makes. Fields that `K` lacks are kept, inside lists too.
    /// A field that becomes `None` is removed, and a `null` in a map or in free-form JSON is set.
    ///
    /// Only a mutating webhook may return this.
    pub fn edit(&self, change: impl FnOnce(&mut K)) -> Verdict
    where
        K: Serialize + Clone,
    {
        let mut changed = self.object.clone();
        change(&mut changed);
        Verdict::edit(self.patch(&changed))
    }

    /// The JSON patch from the request's object to `changed`, if they differ.
    fn patch(&self, changed: &K) -> Result<Option<Vec<u8>>>
    where
        K: Serialize,
    {
        let unwritable = |error| Error::invalid(format!("the edit cannot be written as JSON: {error}"));
        let whole: Value = serde_json::from_str(self.raw.get()).map_err(unwritable)?;
        let edited = rebase(&whole, &to_sparse_json(&self.object)?, &to_sparse_json(changed)?)
            .map_err(|unsure| Error::invalid(format!("the edit is refused: {unsure}")))?;
        let operations = json_patch::diff(&whole, &edited);
        (!operations.is_empty()).then(|| serde_json::to_vec(&operations)).transpose().map_err(unwritable)
    }
}

impl<K: Object> Review<K> {
    /// The subresource that is written, such as `status`, for a handler that serves several webhooks. `None` for the
    /// object itself.
    pub fn subresource(&self) -> Option<&str> {
        self.subresource.as_deref()
    }
}

opaque_debug!(Review);
