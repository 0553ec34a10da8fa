//! What an admission webhook is given, and what it answers.

use super::question::Question;
use crate::{
    client::{Client, opaque_debug},
    model::{
        Error, Kind, Object, Result, error::clip, kind::type_name, panic::contain, rebase::rebase,
        upstream::api::authentication::v1::UserInfo,
    },
};
use base64::{Engine, engine::general_purpose::STANDARD};
use evenkeel_core::{object::decode::json_fault, write::to_sparse_json};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use std::fmt;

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
    user: UserInfo,
    dry_run: bool,
    client: Client,
}

impl<K: Object> Review<K> {
    /// The error is the reason to deny the request.
    pub(super) fn new(question: Question, kind: &Kind, client: Client) -> Result<Self, String> {
        let Question { operation, user_info: user, object, old_object, dry_run, .. } = question;
        let operations = [Operation::Create, Operation::Update, Operation::Delete];
        let operation = operations.into_iter().find(|known| known.name() == operation);
        let operation = operation.ok_or("this webhook takes only CREATE, UPDATE and DELETE")?;
        let before = old_object.as_ref().and_then(|raw| contain(|| serde_json::from_str(raw.get())).ok()?.ok());
        let raw = object.or(old_object).ok_or("the request holds no object")?;
        let object = serde_json::from_str(raw.get()).map_err(|_| {
            let fault = clip(json_fault::<K>(raw.get().as_bytes(), kind), 500);
            format!("this {kind} does not decode as `{}`: {fault}", type_name::<K>())
        })?;
        Ok(Self { object, before, raw, operation, user, dry_run: dry_run.unwrap_or(false), client })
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
        Verdict { patch: self.patch(&changed), ..Verdict::allow() }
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

opaque_debug!(Review);

/// An admission webhook's answer.
#[must_use]
pub struct Verdict {
    denial: Option<String>,
    warnings: Vec<String>,
    patch: Result<Option<Vec<u8>>>,
}

impl Verdict {
    /// Lets the request through as it is.
    pub fn allow() -> Self {
        Self { denial: None, warnings: Vec::new(), patch: Ok(None) }
    }

    /// Refuses the request. Its sender sees `reason`.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self { denial: Some(reason.into()), ..Self::allow() }
    }

    /// Adds a warning, which kubectl prints. Control characters become spaces.
    pub fn warn(mut self, warning: impl Into<String>) -> Self {
        // The server drops a warning that could not be a header.
        self.warnings.push(warning.into().replace(char::is_control, " "));
        self
    }

    /// Whether it lets the request through: it is no denial, and no [edit](Review::edit) that could not be made.
    pub fn is_allowed(&self) -> bool {
        self.denial.is_none() && self.patch.is_ok()
    }

    /// The reason, if it is a denial.
    pub fn denial(&self) -> Option<&str> {
        self.denial.as_deref()
    }

    /// The warnings, in order and as they are sent.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The JSON patch of an edit that changes something.
    pub(super) fn patch(&self) -> Result<Option<Vec<u8>>> {
        self.patch.clone()
    }

    /// The reverse of [`into_response`](Self::into_response).
    pub(super) fn from_response(response: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            denial: (response["allowed"] != true).then(|| text(&response["status"]["message"])),
            warnings: response["warnings"].as_array().into_iter().flatten().map(text).collect(),
            patch: Ok(response["patch"].as_str().and_then(|patch| STANDARD.decode(patch).ok())),
        }
    }

    /// The `response` of an AdmissionReview.
    pub(super) fn into_response(self, uid: &str, may_mutate: bool) -> Result<Value> {
        let mut response = json!({"uid": uid, "allowed": self.denial.is_none(), "warnings": self.warnings});
        if let Some(reason) = self.denial {
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": reason});
        }
        if let Some(patch) = self.patch? {
            if !may_mutate {
                return Err(Error::misuse("a validating webhook cannot edit; declare it with `Admission::mutate`"));
            }
            (response["patchType"], response["patch"]) = ("JSONPatch".into(), STANDARD.encode(patch).into());
        }
        Ok(response)
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verdict")
            .field("denial", &self.denial)
            .field("warnings", &self.warnings)
            .finish_non_exhaustive()
    }
}
