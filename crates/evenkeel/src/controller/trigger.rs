//! Explicit reasons to run, and filters on the implicit ones.

use super::access::{Access, CheckedAccess};
use crate::{
    client::opaque_debug,
    cluster::decoder::Decoder,
    env::Happening,
    model::{Key, Kind, Object, Result, panic::contain, upstream::kube},
};
use evenkeel_core::{
    object::{Record, hot::Demand},
    store::Step,
};
use futures_util::{Stream, StreamExt, stream::BoxStream};
use std::{fmt, sync::Arc};

/// A reason to run beyond what a run reads and owns.
///
/// Most controllers need none: reading is subscribing. A key that names no cached primary is ignored.
#[must_use]
pub struct Trigger(pub(super) Origin);

pub(super) enum Origin {
    Kind(Result<CheckedAccess>, Arc<Mapper>),
    Stream(BoxStream<'static, Key>),
}

/// The keys that a step concerns. `None` if the user's code could not say.
pub(super) type Mapper = dyn Fn(&Decoder, &Step) -> Option<Vec<Key>> + Send + Sync;
type Map<T> = Box<dyn Fn(&T) -> Vec<Key> + Send + Sync>;
type Predicate<T> = Box<dyn Fn(Option<&T>, Option<&T>) -> bool + Send + Sync>;

/// A [`Trigger`] from the changes to a kind.
#[must_use]
pub struct Mapping<T> {
    access: Access<T>,
    map: Map<T>,
    when: Option<Predicate<T>>,
}

impl Trigger {
    /// Runs the primaries that `map` names, whenever an object of this kind changes. It also declares reading the kind.
    ///
    /// `map` sees the old state and the new, so when a reference moves, both ends run. A bare name takes the changed
    /// object's namespace. It must be quick. If the object does not decode, or `map` panics, every primary runs.
    pub fn on<T: Object, I: IntoIterator<Item = Key>>(map: impl Fn(&T) -> I + Send + Sync + 'static) -> Mapping<T> {
        Mapping { access: Access::read(), map: Box::new(move |object| map(object).into_iter().collect()), when: None }
    }

    /// Runs the primary of each key that the stream yields. It is polled while the controller runs, and may end.
    /// One that panics has ended. If the controller is sharded, each replica must get every key, and ignores those of others.
    pub fn stream(keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        Self(Origin::Stream(keys.boxed()))
    }
}

impl<T: Object> Mapping<T> {
    /// The kind, for a dynamic type.
    pub fn kind(mut self, kind: &Kind) -> Self {
        self.access = self.access.kind(kind);
        self
    }

    /// Only the changes for which `changed(before, after)` holds. `None` is an absence.
    pub fn when(mut self, changed: impl Fn(Option<&T>, Option<&T>) -> bool + Send + Sync + 'static) -> Self {
        self.when = Some(Box::new(changed));
        self
    }
}

impl<T: Object> From<Mapping<T>> for Trigger {
    fn from(Mapping { access, map, when }: Mapping<T>) -> Self {
        let mapper = move |decoder: &Decoder, step: &Step| {
            let read = |record: Option<&Arc<Record>>| {
                record.map(|record| decoder.read::<T>(record, Demand::Incidental)).transpose().ok()
            };
            let (before, after) = (read(step.before.as_ref())?, read(step.after.as_ref())?);
            guarded(decoder, "a trigger", &step.key, || {
                match when.as_ref().is_none_or(|when| when(before.as_deref(), after.as_deref())) {
                    true => before.iter().chain(&after).flat_map(|object| map(object)).collect(),
                    false => Vec::new(),
                }
            })
        };
        Self(Origin::Kind(access.check(), Arc::new(mapper)))
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trigger").finish_non_exhaustive()
    }
}

opaque_debug!(Mapping);

type Test = dyn Fn(&Decoder, &Arc<Record>, &Arc<Record>) -> Option<bool> + Send + Sync;

/// A `wake_when` without its type.
#[derive(Clone)]
pub(super) struct Filter {
    /// `None` for a dynamic type, which filters every kind.
    pub kind: Option<Kind>,
    pub needs_body: bool,
    test: Arc<Test>,
}

impl Filter {
    pub fn new<T: Object>(changed: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Self {
        let test = move |decoder: &Decoder, before: &Arc<Record>, after: &Arc<Record>| {
            let read = |state| decoder.read::<T>(state, Demand::Incidental).ok();
            let (old, new) = (read(before)?, read(after)?);
            guarded(decoder, "`wake_when`", &after.key, || changed(&old, &new))
        };
        Self { kind: Kind::resolve::<T>(None).ok(), needs_body: !T::metadata_api(), test: Arc::new(test) }
    }

    pub fn only_for(self, kind: &Kind) -> Self {
        Self { kind: Some(kind.clone()), ..self }
    }

    pub fn applies_to(&self, kind: &Kind) -> bool {
        self.kind.as_ref().is_none_or(|own| own.same_endpoint(kind))
    }

    /// Creation, deletion and its start always pass, and so does whatever the filter cannot judge.
    pub fn passes(&self, decoder: &Decoder, step: &Step) -> bool {
        match (&step.before, &step.after) {
            (Some(before), Some(after)) if before.terminating == after.terminating => {
                (self.test)(decoder, before, after).unwrap_or(true)
            }
            _ => true,
        }
    }
}

fn guarded<T>(decoder: &Decoder, code: &str, key: &Key, function: impl FnOnce() -> T) -> Option<T> {
    let report = |message: &String| decoder.telemetry.emit(Happening::Panic { code, object: Some(key), message });
    contain(function).inspect_err(report).ok()
}

/// A filter for [`Controller::wake_when`](crate::Controller::wake_when) that passes changes to the spec.
///
/// Every change to a kind that has no `metadata.generation`, such as a Service or a Secret, passes too.
pub fn generation_changed<T: kube::Resource>(before: &T, after: &T) -> bool {
    after.meta().generation.is_none() || before.meta().generation != after.meta().generation
}
