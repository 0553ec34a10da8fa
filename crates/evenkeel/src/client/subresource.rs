//! The builders for subresources that do not answer with their object.

use super::{
    detach::detach,
    macros::opaque_debug,
    permission::Permission,
    scope::Scope,
    target::{Choices, Target},
};
use crate::{
    env,
    model::{Call, Error, ErrorKind, Key, Kind, Object, Result, kind::type_name, upstream::api::core::v1::Pod},
};
use evenkeel_core::write::{Eviction, to_sparse_json};
use serde::{Serialize, de::DeserializeOwned};
use std::{marker::PhantomData, time::Duration};

/// No watch need tell when a budget allows more, so a run that it has refused is repeated after this long.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(10);

fn choices_for(subresource: &str) -> Choices {
    let mut choices = Choices::default();
    choices.options.other_subresource = Some(subresource.into());
    choices
}

/// An eviction of one Pod, which honours its disruption budget. Await it.
///
/// It takes only that very Pod, never a successor. Once it has been accepted, every read shows the Pod terminating or
/// gone, however far the watch lags. After [`Eviction::Blocked`], the primary runs again within 10 s.
///
/// A controller declares it by [`Access::evict`](crate::Access::evict).
#[must_use = "nothing happens until this is awaited"]
pub struct Evict {
    scope: Scope,
    key: Key,
    uid: Result<String>,
    choices: Choices,
}

impl Evict {
    pub(crate) fn new<K: Object>(scope: Scope, pod: &K) -> Self {
        let (key, may_be_a_pod) = (Key::of(pod), Kind::resolve::<K>(None).ok().is_none_or(|kind| kind.is_core("pods")));
        let uid = pod.meta().uid.clone().filter(|uid| may_be_a_pod && !uid.is_empty());
        let uid =
            uid.ok_or_else(|| Error::misuse(format!("cannot evict {key}; give a Pod as it was read, with its UID")));
        Self { scope, key, uid, choices: choices_for("eviction") }
    }

    /// Asks whether the budget would allow it, and evicts nothing.
    pub fn dry_run(mut self) -> Self {
        self.choices.options.dry_run = true;
        self
    }

    fn start(self) -> Result<Call<Eviction>> {
        let Self { scope, key, uid, choices } = self;
        let target = Target::checked::<Pod>(scope, key, choices, Permission::Create)?;
        let uid = uid?;
        Ok(detach(target, async move |target| {
            let eviction = target.writer().evict(uid).await?;
            if let (Some(run), Eviction::Blocked { .. }) = (&target.scope.run, &eviction) {
                run.journal.report(|report| report.wake_by(env::now() + AFTER_A_REFUSAL));
            }
            Ok(eviction)
        }))
    }
}

impl IntoFuture for Evict {
    type Output = Result<Eviction, Error>;
    type IntoFuture = Call<Eviction>;

    fn into_future(self) -> Self::IntoFuture {
        self.start().unwrap_or_else(|error| Call::ready(Err(error)))
    }
}

impl std::fmt::Debug for Evict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Evict").field("key", &self.key).finish_non_exhaustive()
    }
}

/// A change to an object's count of replicas, through its `scale` subresource. Await it.
///
/// It has the conditions of any other [`Write`](crate::Write), and every later read reflects it. In a run, nothing is
/// sent for a built-in kind whose cached object has that count, or for a cached custom resource that has not changed
/// since this process gave it that count. If you `own` the object too, leave its replicas out,
/// or give the present count if it may be made anew, since a new one would get the default.
///
/// A controller declares it by [`Access::scale`](crate::Access::scale).
#[must_use = "nothing happens until this is awaited"]
pub struct Scale<K> {
    scope: Scope,
    key: Key,
    replicas: i32,
    choices: Choices,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Scale<K> {
    pub(crate) fn new(scope: Scope, key: Key, replicas: i32) -> Self {
        Self { scope, key, replicas, choices: choices_for("scale"), object: PhantomData }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.choices.kind = Some(kind.clone());
        self
    }

    /// Has the server check the change and store nothing.
    pub fn dry_run(mut self) -> Self {
        self.choices.options.dry_run = true;
        self
    }

    /// As [`Write::locked`](crate::Write::locked).
    pub fn locked(mut self) -> Self {
        self.choices.options.locked = true;
        self
    }
}

impl<K: Object> IntoFuture for Scale<K> {
    type Output = Result<(), Error>;
    type IntoFuture = Call<()>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { scope, key, replicas, choices, .. } = self;
        match Target::checked::<K>(scope, key, choices, Permission::Patch) {
            Ok(target) => detach(target, async move |target| target.writer().scale(replicas).await),
            Err(error) => Call::ready(Err(error)),
        }
    }
}

/// A subresource that takes a body of its own, such as a ServiceAccount's `token` or a Pod's `binding`.
///
/// A controller declares it by [`Access::subresource`](crate::Access::subresource), with the verb `create`. For one
/// that takes and returns the object itself, use [`Write::subresource`](crate::Write::subresource).
#[must_use = "nothing happens until `create` is awaited"]
pub struct Subresource<K> {
    scope: Scope,
    key: Key,
    choices: Choices,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Subresource<K> {
    pub(crate) fn new(scope: Scope, key: Key, name: &str) -> Self {
        Self { scope, key, choices: choices_for(name), object: PhantomData }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.choices.kind = Some(kind.clone());
        self
    }

    /// Has the server check the request and store nothing.
    pub fn dry_run(mut self) -> Self {
        self.choices.options.dry_run = true;
        self
    }

    /// Sends `body`, and decodes the answer as an `R`. `serde_json::Value` takes any.
    ///
    /// Every later read reflects what it has done to the object. It has no condition, so a lost response is
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), except that a request for a token is repeated. No log or error
    /// shows the answer.
    pub fn create<R: DeserializeOwned + Send + 'static>(self, body: impl Serialize) -> Call<R> {
        let Self { scope, key, choices, .. } = self;
        let start = || {
            let (target, body) =
                (Target::checked::<K>(scope, key, choices, Permission::Create)?, to_sparse_json(&body)?);
            Ok(detach(target, async move |target| {
                let answer = target.writer().post(body).await?;
                // serde would quote the value that it refuses.
                serde_json::from_slice(&answer).map_err(|_| {
                    let (Target { kind, key, .. }, name) = (&target, type_name::<R>());
                    let message =
                        format!("the write to {kind} {key} succeeded, but its answer is no `{name}`; mend the type");
                    Error::new(ErrorKind::Undecodable, message)
                })
            }))
        };
        start().unwrap_or_else(|error| Call::ready(Err(error)))
    }
}

opaque_debug!(Scale, Subresource);
