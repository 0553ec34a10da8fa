use crate::{
    model::{Kind, upstream::kube_core::PartialObjectMeta},
    object::Record,
};

/// What has become of a primary while its run was under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PrimaryChange {
    /// It has a new `metadata.generation` or, if its kind has none, any change.
    Edited,
    /// It has begun to terminate, or has left the cache.
    Going,
}

/// From the state that a run was given to the one that the cache shows.
pub fn primary_change(given: &Record, shown: Option<&Record>, kind: &Kind) -> Option<PrimaryChange> {
    let generation = |state: &Record| state.decode_object::<PartialObjectMeta>(kind).ok()?.metadata.generation;
    match shown.filter(|shown| shown.uid() == given.uid()) {
        None => Some(PrimaryChange::Going),
        Some(shown) if shown.terminating && !given.terminating => Some(PrimaryChange::Going),
        Some(shown) if shown.version == given.version => None,
        Some(shown) if generation(shown).is_some_and(|now| Some(now) == generation(given)) => None,
        Some(_) => Some(PrimaryChange::Edited),
    }
}
