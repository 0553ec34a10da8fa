use crate::{
    model::{Key, Version},
    object::Record,
};
use std::sync::Arc;

/// A change in what readers see. A new UID is two steps: a deletion and a creation.
#[derive(Clone, Debug)]
pub struct Step {
    pub key: Key,
    pub before: Option<Arc<Record>>,
    pub after: Option<Arc<Record>>,
    /// The version of the write that made the step, if that is known.
    pub version: Option<Version>,
    pub relisted: bool,
}

impl Step {
    pub fn states(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.before.iter().chain(&self.after)
    }

    /// Whether the object has changed with no later version to show for it.
    pub(super) fn goes_back(&self) -> bool {
        let number = |state: &Option<Arc<Record>>| state.as_ref()?.version.number();
        number(&self.before).zip(number(&self.after)).is_some_and(|(before, after)| after <= before)
    }
}

/// Appends the steps from one state of a key to the next.
pub(super) fn push_steps(
    key: &Key,
    before: Option<Arc<Record>>,
    after: Option<Arc<Record>>,
    version: Option<Version>,
    steps: &mut Vec<Step>,
) {
    let mut push =
        |before, after, version| steps.push(Step { key: key.clone(), before, after, version, relisted: false });
    match (before, after) {
        (None, None) => {}
        (Some(before), Some(after)) if before.same_version(&after) => match before.differs_from(&after) {
            // A restore has given the version to another state.
            Some(true) => push(Some(before), Some(after), None),
            _ => after.inherit(&before),
        },
        (Some(before), Some(after)) if before.uid() != after.uid() => {
            push(Some(before), None, None);
            push(None, Some(after), version);
        }
        (before, after) => push(before, after, version),
    }
}
