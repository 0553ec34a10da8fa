use super::{
    detach::detach,
    macros::opaque_debug,
    permission::Permission,
    scope::Scope,
    target::{Choices, Target},
};
use crate::model::{Call, Error, Key, Kind, Object, Result};
use evenkeel_core::{
    object::Record,
    write::{Deleted, Preconditions, Propagation},
};
use std::{marker::PhantomData, time::Duration};

/// A deletion. Await it.
#[must_use = "nothing happens until this is awaited"]
pub struct Delete<K> {
    scope: Scope,
    key: Key,
    choices: Choices,
    stated: Preconditions,
    propagation: Propagation,
    object: PhantomData<fn() -> K>,
}

impl<K: Object> Delete<K> {
    pub(crate) fn new(scope: Scope, key: Key) -> Self {
        let (choices, stated) = Default::default();
        Self { scope, key, choices, stated, propagation: Propagation::Background, object: PhantomData }
    }

    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.choices.kind = Some(kind.clone());
        self
    }

    /// Has the server check the deletion and delete nothing.
    pub fn dry_run(mut self) -> Self {
        self.choices.options.dry_run = true;
        self
    }

    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) if the object of this name has another UID.
    pub fn uid(mut self, uid: impl Into<String>) -> Self {
        self.stated.uid = Some(uid.into());
        self
    }

    /// What becomes of its children.
    pub fn propagation(mut self, propagation: Propagation) -> Self {
        self.propagation = propagation;
        self
    }

    /// How long a Pod has to stop, in place of its own `terminationGracePeriodSeconds`, rounded up to whole seconds.
    ///
    /// Zero removes the Pod from the API at once, while its containers may still be running.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.choices.options.grace_seconds =
            Some(period.as_nanos().div_ceil(1_000_000_000).min(i32::MAX as u128) as u64);
        self
    }

    /// Only this very version: at another, the object may be somebody else's.
    pub(super) fn only(mut self, record: &Record) -> Self {
        self.stated = Preconditions::of(record);
        self
    }
}

impl<K: Object> IntoFuture for Delete<K> {
    type Output = Result<Deleted, Error>;
    type IntoFuture = Call<Deleted>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { scope, key, choices, stated, propagation, .. } = self;
        match Target::checked::<K>(scope, key, choices, Permission::Delete) {
            Ok(target) => detach(target, async move |target| target.writer().delete(stated, propagation).await),
            Err(error) => Call::ready(Err(error)),
        }
    }
}

opaque_debug!(Delete);
